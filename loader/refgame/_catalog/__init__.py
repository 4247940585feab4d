"""The public `Catalog`, which joins a table to the stores of its rows."""
