"""Suites that each measure something that the README or the manual claims."""
