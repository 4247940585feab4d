"""A small data set that needs no download, and the loop that refgame replaces."""
