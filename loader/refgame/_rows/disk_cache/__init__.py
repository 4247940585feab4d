"""Keeps scans and decoded rows on disk between runs. docs/cache.md gives the format."""
