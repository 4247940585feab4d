"""Joins the parts: epochs, ranks, prefetch and resume."""
