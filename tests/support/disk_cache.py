"""A loader that fills the disk cache."""

import refgame as rg
from refgame._runtime.stamps import wait_a_tick
from support.helpers import assert_opencv_pixels

PIXELS = rg.Pixels.opencv(32)
ROW = 3 * 32 * 32


def play(root, device="cpu", pixels=PIXELS, decoder="auto", **options):
    """One run's checked epoch."""
    catalog = rg.Catalog.open(root, **options)
    loader = rg.GameLoader(catalog, rg.Game(), 8, pixels=pixels, decoder=decoder, device=device)
    for batch in loader:
        if pixels == PIXELS:
            assert_opencv_pixels(batch, root, catalog)
    wait_a_tick()
    return loader.stats
