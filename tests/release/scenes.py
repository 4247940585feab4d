"""What the recorder and the tests both set up, so that they differ only in the refgame they run.

A scene may be added at any time. One that a release has recorded must stay as it is.
"""

import random
import shutil
from pathlib import Path

import cv2
import numpy as np
import PIL
import torch
import xxhash

import refgame as rg
from refgame import samplers, train

HERE = Path(__file__).parent
DATA = HERE / "data"
SIDE = 8
"""Of the files and of the rows, so that no library's resizing shapes a pixel."""
ITEMS = 24

GAME = rg.Game(3, match="class")
SPLITS = {"instances": {"instances": 0.3, "seed": 1}, "classes": {"classes": 1, "seed": 1}}
"""States are also saved on the first part of each of these."""
FIXED_VERSIONS = {"absent": 1, "also_correct": 1, "columns": 2, "odd_names": 2, "pools": 3}


def rules(catalog):
    """A `Game` and each sampler, for the states that are saved on the whole catalog."""
    anything = rg.Game(3, distractors="any")
    embeddings = np.sin(np.arange(ITEMS * 4.0) ** 2).reshape(ITEMS, 4)
    is_boat = catalog.labels == 0
    return {
        "game": GAME,
        "shared_pool": rg.Game(distractors="batch"),
        "weights": rg.Game(3, weights=np.arange(1.0, ITEMS + 1)),
        "fixed": rg.FixedGames.sample(catalog, GAME, 8),
        "sampler": samplers.AbsentTarget(rg.Game(3), 0.5),
        "across_splits": samplers.AcrossSplits(
            rg.Game(3), targets=catalog.select(~is_boat), distractors=catalog
        ),
        "hard": samplers.HardDistractors(anything, embeddings, nearest=4),
        "hard_and_fair": samplers.HardDistractors(anything, embeddings, fair=True),
        "mixed": samplers.MixedDistractors(rg.Game(3), 0.5),
        "pools": samplers.Pools(rg.Game(4)),
        "sender_sees_all": samplers.SenderSeesAll(rg.Game(3)),
        "several_targets": samplers.SeveralTargets(rg.Game(4, distractors="other_class"), 2),
    }


def fixed_games(catalog, name):
    match name:
        case "absent":
            game = samplers.AbsentTarget(rg.Game(3), 0.5)
        case "also_correct":
            game = rg.Game(4, match="class", distractors="any")
        case "odd_names":
            game = rg.Game(3)
        case "pools":
            pool = rg.Game(distractors="batch")
            return rg.FixedGames.sample(catalog, pool, 8, seed=1, games_per_pool=4)
        case "columns":
            columns = {"said": ["=1+1", "two\nlines", "007"], "place": [[1, 2], [3, 4], [5, 6]]}
            candidates = [[0, 2], [4, 6], [8, 10]]
            return rg.FixedGames.from_arrays(catalog, [1, 7, 9], candidates, [0, 1, 0], **columns)
    return rg.FixedGames.sample(catalog, game, 8, seed=1)


def catalog_of_fixed_games(name, scratch):
    if name != "odd_names":
        return rg.Catalog.open(DATA, cache_dir=None)
    # Each of these names is spelled in its own way in a file of games.
    for old, new in {"boat": "=boat", "car": "100% car", "key": "a;-key"}.items():
        shutil.copytree(DATA / old, scratch / new)
    return rg.Catalog.open(scratch, cache_dir=None)


def cached_forms():
    """Each has an entry of its own in the disk cache."""
    encoder = torch.nn.Sequential(torch.nn.MaxPool2d(4), torch.nn.PReLU(), torch.nn.Flatten())
    return {
        "exact": rg.Pixels(SIDE, dtype=torch.uint8),
        "packed": rg.Pixels(SIDE, dtype=torch.uint8, packed=True),
        "features": rg.Features(encoder, rg.Pixels(SIDE, max_value=255)),
    }


def digest(tensor):
    return xxhash.xxh3_64_hexdigest(tensor.numpy().tobytes())


def libraries():
    """The versions that cache entries and fingerprints depend on."""
    torch_version = torch.__version__.partition("+")[0]
    return {"opencv": cv2.__version__, "pillow": PIL.__version__, "torch": torch_version}


def make_loader(catalog, game=GAME):
    pixels = rg.Pixels(SIDE, dtype=torch.uint8)
    return rg.GameLoader(catalog, game, 4, pixels=pixels, device="cpu", seed=7)


def games_of(batches):
    games = []
    for batch in batches:
        fields = {"target": batch.target, **batch.info}
        games.append({name: np.asarray(value).tolist() for name, value in fields.items()})
    return games


def table_of(catalog):
    return {
        "keys": list(catalog.keys),
        "classes": catalog.classes,
        "labels": catalog.labels.tolist(),
        "instances": catalog.instances.tolist(),
        "sketches": catalog.items("sketch").tolist(),
    }


def hyperparameters():
    augment = rg.Augment(stored_size=12, crop=(0.5, 1), flip=0.5, hue=0.1)
    return {
        "augment": augment,
        "pixels": rg.Pixels(SIDE, mean=0.5, std=0.25, fit="pad", augment=augment),
        "opencv": rg.Pixels.opencv(SIDE, dtype=torch.float16),
        "game": rg.Game(3, sender="photo", match="class", draw="each_class"),
        "blur": rg.Augment(stored_size="original", crop=(0.5, 1), blur=0.5, sigma=(0.2, 1)),
        "packed": rg.Pixels(SIDE, fit="crop", resize=12, center="floor", packed=True),
        "weights": rg.Game(3, weights="prior"),
    }


def training_parts(catalog):
    model = torch.nn.Linear(2, 1)
    optimizer = train.make_optimizer(model, lr=0.1)
    schedule = train.Schedule(optimizer, warmup=4, decay=0.5)
    loader = make_loader(catalog)
    return {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": loader}


def train_a_step(model, optimizer, schedule, **_):
    optimizer.zero_grad()
    model(torch.tensor([1.0, -2.0])).square().sum().backward()
    optimizer.step()
    schedule.step()


def what_follows(parts):
    """How a run goes on, which shows every part of its checkpoint."""
    draws = [random.random(), np.random.random(), torch.rand(()).item()]
    train_a_step(**parts)
    weights = torch.nn.utils.parameters_to_vector(parts["model"].parameters()).tolist()
    numbers = [*draws, *weights, parts["optimizer"].param_groups[0]["lr"]]
    return {"numbers": numbers, "games": games_of(parts["loader"])}
