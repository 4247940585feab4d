"""Packed rows: images in a quarter of the bytes. docs/packed.md gives the format."""
