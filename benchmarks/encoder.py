"""The feature example's training steps, against running its frozen ResNet-18 in every step."""

import importlib
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import torch

import refgame as rg

from .measure import Figure, race, rate, speedup
from .resnet import resnet18
from .workload import ENDLESS, IMAGENET_PIXELS, Setting

_BATCH_SIZE, _GAME, _STEPS_ON_FEATURES = 32, rg.Game(4), 200
_PIXELS = rg.Pixels(224, mean=IMAGENET_PIXELS.mean, std=IMAGENET_PIXELS.std)


def run(setting: Setting) -> Iterator[Figure]:
    encoder, name = _encoder()
    encoder.to(setting.device).eval().requires_grad_(False)
    catalog, features = setting.open(per_class=1), rg.Features(encoder, _PIXELS)
    catalog.load(_PIXELS, device=setting.device)  # So that neither side decodes in a step.
    encoding = race({"once": lambda: catalog.load(features, device=setting.device)}, 1, 0)["once"]
    yield rate(f"{name}: encoding once", encoding, len(catalog), "images/s")

    options = {"game": _GAME, "batch_size": _BATCH_SIZE, "games": ENDLESS}
    cached, plain = (setting.loader(catalog, pixels=one, **options) for one in (features, _PIXELS))
    expected = encoder(plain.batch(0).sender)
    assert torch.cosine_similarity(cached.batch(0).sender, expected).min() > 0.999
    steps = {
        "ours": _training(cached, torch.nn.Identity(), _STEPS_ON_FEATURES),
        "theirs": _training(plain, encoder, 1),
    }
    times = race(steps, min(setting.rounds, 5), seconds=0)
    ours = [seconds / _STEPS_ON_FEATURES for seconds in times["ours"]]
    yield rate("on Features", ours, 1, "steps/s")
    yield rate("with the encoder in every step", times["theirs"], 1, "steps/s")
    yield speedup("on Features / with the encoder in every step", ours, times["theirs"])


def _encoder() -> tuple[torch.nn.Module, str]:
    if not find_spec("timm"):
        return resnet18(), "ResNet-18's layers"
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0), "timm's ResNet-18"


def _training(loader: rg.GameLoader, encoder: torch.nn.Module, steps: int) -> Callable[[], None]:
    example = importlib.import_module("examples.linear_agents")  # mypy knows it as a script.
    agents, batches = example.LinearAgents(512).to(loader.device), iter(loader)
    optimizer = torch.optim.Adam(agents.parameters())

    def train() -> None:
        for _ in range(steps):
            sketch, target, photos, _info = next(batches)
            seen = encoder(photos.flatten(0, 1)).unflatten(0, photos.shape[:2])
            loss = torch.nn.functional.cross_entropy(agents(encoder(sketch), seen), target)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()

    return train
