"""Keeps decoded rows within a budget, and fills what is missing."""
