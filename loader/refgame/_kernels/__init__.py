"""Turns located rows into output tensors, in one pass."""
