"""Scans a data set once into a table of items, and hands out their encoded bytes."""
