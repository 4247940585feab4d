"""Turns encoded bytes into resized uint8 rows."""
