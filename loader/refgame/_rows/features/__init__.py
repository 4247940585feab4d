"""Runs a frozen model once on each item, and keeps its features under a hash of the model."""
