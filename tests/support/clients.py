"""Loaders on a service."""

import refgame as rg

PIXELS = rg.Pixels(32)
UNCACHED = {"memory": 0, "cache_dir": None}


def make(catalog, game=None, **options):
    options = {"pixels": PIXELS, "games": 40, "device": "cpu", **options}
    return rg.GameLoader(catalog, game or rg.Game(3), 8, **options)
