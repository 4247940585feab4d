"""Suites that each show what an option gains and what it costs."""
