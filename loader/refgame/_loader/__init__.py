"""Epochs, ranks, prefetch and resume."""
