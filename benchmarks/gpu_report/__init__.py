"""Checks and times a GPU in under 8 minutes, and saves a report to send in."""
