"""Games that are written down, and their files."""
