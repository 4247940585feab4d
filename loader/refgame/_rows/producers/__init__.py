"""Producers make rows."""
