"""Turns rows and indices into output tensors, in one pass."""
