"""Fails when the checkout is slower than a recorded commit."""
