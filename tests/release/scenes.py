"""What the recorder and the tests both set up, so that they differ only in the refgame they run."""

import random
from pathlib import Path

import cv2
import numpy as np
import PIL
import torch

import refgame as rg
from refgame import samplers, train

HERE = Path(__file__).parent
DATA = HERE / "data"
SIDE = 8
"""Of the files and of the rows, so that no library's resizing shapes a pixel."""
ITEMS = 24

RULES = {
    "game": rg.Game(3, match="class"),
    "sampler": samplers.AbsentTarget(rg.Game(3), 0.5),
}
FIXED = {
    "absent": samplers.AbsentTarget(rg.Game(3), 0.5),
    "also_correct": rg.Game(4, match="class", distractors="any"),
}

SERVED = (f"toy={DATA}", f"--pixels={SIDE}", f"--pixels=opencv:{SIDE}")
_TOY = "/v1/datasets/toy"
ROW_FORMAT = f"size={SIDE}x{SIDE}&resample=antialias&fit=stretch&background=255-255-255"
REQUESTS = {
    "healthz.json": ("/healthz", None),
    "readyz.json": ("/readyz", None),
    "datasets.json": ("/v1/datasets", None),
    "dataset.json": (_TOY, None),
    "catalog.safetensors": (f"{_TOY}/catalog", None),
    "batch.safetensors": (f"{_TOY}/batches/1?batch_size=2&candidates=3&seed=5&epoch=1", None),
    "pool.safetensors": (
        f"{_TOY}/batches/0?batch_size=2&distractors=batch&resample=linear&dtype=float32",
        None,
    ),
    "images.safetensors": (f"{_TOY}/images?{ROW_FORMAT}", f'{{"items": {list(range(ITEMS))}}}'),
    "preview.png": (f"{_TOY}/preview.png?candidates=2", None),
    "unknown.json": ("/v1/datasets/other", None),
    "invalid.json": (f"{_TOY}/batches/0?batch_size=0", None),
    "page.html": ("/", None),
    "openapi.json": ("/openapi.json", None),
    "metrics.txt": ("/metrics", None),
}


def libraries():
    """The versions that cache entries and fingerprints depend on."""
    torch_version = torch.__version__.partition("+")[0]
    return {"opencv": cv2.__version__, "pillow": PIL.__version__, "torch": torch_version}


def make_loader(catalog, rules=RULES["game"]):
    pixels = rg.Pixels(SIDE, dtype=torch.uint8)
    return rg.GameLoader(catalog, rules, 4, pixels=pixels, device="cpu", seed=7)


def games_of(batches):
    return [
        {name: value.tolist() for name, value in {"target": batch.target, **batch.info}.items()}
        for batch in batches
    ]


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
