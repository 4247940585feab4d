"""Runs a frozen model once on each item, and makes sure that kept features are its own."""
