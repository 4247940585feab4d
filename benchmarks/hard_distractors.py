"""What receivers with no message win among hard distractors, and how hard those are.

python -m benchmarks.hard_distractors PATH...    It needs timm, and downloads the encoder.
"""

import argparse

import numpy as np
import timm

import refgame as rg
from refgame import samplers
from refgame._arrays import Floats, Ints

_GAMES, _SIZE = 50_000, 4
_NUMBERS = np.arange(_GAMES)


def blind_scores(shown: Ints, earlier: rg.Deal, units: Floats, photos: Ints) -> dict[str, Floats]:
    """Each receiver picks its highest score. Some have studied an `earlier` epoch's answers."""
    similarity, items = units @ units.T, len(units)
    among = similarity[shown[:, :, None], shown[:, None, :]]
    ranks = np.zeros((items, items), np.int64)
    ranks[np.ix_(photos, photos)] = (-similarity[np.ix_(photos, photos)]).argsort(1).argsort(1)
    hubness = ((ranks > 0) & (ranks < _SIZE)).sum(axis=0)
    answers = earlier.candidates[_NUMBERS, earlier.target]
    won, seen = (np.bincount(x.ravel(), minlength=items) for x in (answers, earlier.candidates))
    both = np.sort(np.concatenate([earlier.candidates, shown]))
    lineups = np.unique(both, axis=0, return_inverse=True)[1].ravel()
    won_in = np.zeros((lineups.max() + 1, items), np.int32)
    np.add.at(won_in, (lineups[:_GAMES], answers), 1)
    return {
        "the most central": among.sum(axis=2),
        "the least central": -among.sum(axis=2),
        "one of the closest pair": np.sort(among, axis=2)[:, :, -2],
        "the biggest hub": hubness[shown],
        "the smallest hub": -hubness[shown],
        "the most typical of the data": similarity[:, photos].mean(axis=1)[shown],
        "the one whose neighbours the others are": -ranks[shown[:, :, None], shown[:, None]].sum(2),
        "the one that was the target most often when shown": ((won + 1) / (seen + _SIZE))[shown],
        "the one that was the target most often in this line-up": won_in[
            lineups[_GAMES:, None], shown
        ],
    }


def measure(catalog: rg.Catalog, units: Floats, fair: bool | None) -> dict[str, str]:
    """With `fair=None`, distractors are random."""
    game, photos = rg.Game(_SIZE, distractors="any"), catalog.items("photo")
    earlier, (sender, shown, target, _) = (
        samplers.deal(game, catalog, 0, epoch, _NUMBERS, games=_GAMES)
        if fair is None
        else samplers.HardDistractors(game, units, fair=fair).deal(catalog, 0, epoch, _NUMBERS)
        for epoch in range(2)
    )
    scores = blind_scores(shown, earlier, units, photos)
    found = {
        f"Picks {name}": f"{np.mean(s.argmax(axis=1) == target):.1%}" for name, s in scores.items()
    }
    answers, similarity = shown[_NUMBERS, target], units @ units.T
    others = shown[shown != answers[:, None]].reshape(_GAMES, -1)
    labels = np.asarray(catalog.labels)
    found["Cosine of target and distractor"] = f"{similarity[answers[:, None], others].mean():.2f}"
    found["Distractors of the target's class"] = (
        f"{(labels[answers] == labels[others].T).mean():.0%}"
    )
    if len(catalog.items("sketch")):
        guesses = similarity[sender[:, None], shown].argmax(axis=1)
        found["Sees the sketch, and picks the closest"] = f"{np.mean(guesses == target):.1%}"
    times = np.bincount(answers, minlength=len(catalog))[photos] * len(photos) / _GAMES
    found["How often a photo is the target, over the mean"] = (
        f"{times.min():.1f} to {times.max():.1f}"
    )
    return found


def main(options: argparse.Namespace) -> None:
    model = timm.create_model(options.encoder, pretrained=True, num_classes=0)
    features = rg.Features(model, rg.Pixels.from_config(model.pretrained_cfg))
    for path in options.paths:
        catalog = rg.Catalog.open(path)
        units = catalog.load(features, device="cpu").double().numpy()
        units /= np.linalg.norm(units, axis=1, keepdims=True)
        columns = [measure(catalog, units, fair) for fair in (None, False, True)]
        print(f"\n| {path} | Random | `fair=False` | Default |\n| --- | --- | --- | --- |")
        for name in columns[0]:
            print(f"| {name} | {' | '.join(column[name] for column in columns)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="of at most a few thousand images")
    parser.add_argument("--encoder", default="resnet18.a1_in1k", help="timm's name for it")
    main(parser.parse_args())
