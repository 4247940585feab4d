"""Tiers keep rows."""
