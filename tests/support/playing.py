"""Small loaders, and the games that they play."""

import refgame as rg

PIXELS = rg.Pixels(8, augment=rg.Augment(crop=(0.3, 1), flip=0.5, brightness=0.3))


def make(catalog, batch_size=4, game=None, **options):
    options = {"pixels": PIXELS, "games": 22, "device": "cpu", **options}
    return rg.GameLoader(catalog, game or rg.Game(3), batch_size, **options)


def games_of(batch):
    """Each real game, by its sender, its target and their augmented pixels."""
    pooled = batch.candidates.dim() == 4
    return [
        [
            int(batch.info["sender_index"][game]),
            batch.sender[game].sum().item(),
            target.sum().item(),
        ]
        for game in batch.info["valid"].nonzero().flatten().tolist()
        for target in [(batch.candidates if pooled else batch.candidates[game])[batch.target[game]]]
    ]
