"""Finds the ways to win games without a message."""
