"""imagenet-128 with packed rows: its speed, a first epoch, and what is lost."""

import io
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import refgame as rg

from .headlines import IMAGENET
from .measure import Figure, race, race_prefetchers, rate, speedup
from .peers import installed
from .peers.roster import FFCV_JPEG, PeerTrainer, at_hand
from .peers.script import Script
from .workload import IMAGENET_PIXELS, POOL, Setting, imagenet_links, large_photos, warmed

_ITEMS, _COLD_ITEMS, _POOL_SIZE = IMAGENET.items, 768, 128
_ROW_BYTES = 3 * 256 * 256
PACKED = replace(IMAGENET_PIXELS, packed=True)
_BYTES = rg.Pixels(224, dtype=torch.uint8)


def run(setting: Setting) -> Iterator[Figure]:
    yield from losses(setting)
    yield from first_epochs(setting)
    root, options = imagenet_links(setting, _ITEMS), {"game": POOL, "batch_size": _POOL_SIZE}
    whole, quarter = (setting.open(root, memory=_ITEMS * _ROW_BYTES // n) for n in (1, 4))
    trainers = {
        "unpacked": warmed(setting, whole, pixels=IMAGENET_PIXELS, **options),
        "packed": warmed(setting, quarter, pixels=PACKED, **options),
    }
    script = Script.of(root, setting.loader(whole, pixels=IMAGENET_PIXELS, **options))
    peers = {peer.name: PeerTrainer(peer, script, setting.scratch) for peer in at_hand([FFCV_JPEG])}
    times = race_prefetchers({**trainers, **peers}, min(setting.rounds, 5), calls=12)
    for peer in peers.values():
        peer.check()

    exact, packed = (
        setting.loader(catalog, pixels=pixels, **options)
        for catalog, pixels in ((whole, IMAGENET_PIXELS), (quarter, PACKED))
    )
    assert (exact.batch(0).sender - packed.batch(0).sender).abs().mean() < 0.08
    assert packed.stats.decoded == _ITEMS, "the packed rows did not fit"
    for name, seconds in times.items():
        yield rate(name, seconds, _POOL_SIZE)
    for other in [name for name in times if name != "packed"]:
        yield speedup(
            f"packed, in a quarter of the memory / {other}", times["packed"], times[other]
        )


def first_epochs(setting: Setting) -> Iterator[Figure]:
    root = imagenet_links(setting, _COLD_ITEMS)

    def epoch(pixels: rg.Pixels) -> None:
        with setting.loader(setting.open(root), game=POOL, batch_size=128, pixels=pixels) as loader:
            for _ in loader:
                pass

    epochs = {"unpacked": partial(epoch, IMAGENET_PIXELS), "packed": partial(epoch, PACKED)}
    times = race(epochs, setting.rounds, seconds=0)
    yield speedup("a first epoch, packed / unpacked", times["packed"], times["unpacked"])


def losses(setting: Setting) -> Iterator[Figure]:
    """At 224 px, on up to 200 images of each kind."""
    kinds: dict[str, tuple[Path, str]] = {"photos": (large_photos(setting), "photo")}
    if len(setting.open().items("sketch")):
        kinds["sketches"] = (setting.root, "sketch")
    for name, (root, view) in kinds.items():
        catalog = setting.open(root)
        items = catalog.items("photo" if view == "photo" else "sketch")
        items = items[:: -(-len(items) // 200)]
        exact, packed = (
            catalog.load(replace(_BYTES, packed=packed), items, device="cpu")
            for packed in (False, True)
        )
        for kind, images in (("packed", packed), ("JPEG of quality 90", _as_jpegs(exact))):
            error = (images.float() - exact).abs().mean().item()
            yield Figure(f"mean error on {name}, {kind}", [error], "levels")
        if installed("timm"):
            yield Figure(
                f"ResNet-18 on {name}: 1,000 x the mean cosine", [1000 * _cosine(exact, packed)], ""
            )


def _as_jpegs(images: torch.Tensor) -> torch.Tensor:
    again = []
    for image in images.permute(0, 2, 3, 1).numpy():
        Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=90)
        again.append(np.asarray(Image.open(file)))
    return torch.from_numpy(np.stack(again)).permute(0, 3, 1, 2)


@torch.no_grad()
def _cosine(exact: torch.Tensor, packed: torch.Tensor) -> float:
    model = import_module("timm").create_model("resnet18.a1_in1k", True, num_classes=0).eval()
    mean, std = (torch.tensor(v).view(3, 1, 1) for v in (PACKED.mean, PACKED.std))
    features = (
        torch.cat([model((some / 255 - mean) / std) for some in torch.split(images, 25)])
        for images in (exact, packed)
    )
    return torch.cosine_similarity(next(features), next(features)).mean().item()
