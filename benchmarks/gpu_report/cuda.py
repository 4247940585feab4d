"""The GPU report's cases: each kernel, tier and workload, beside the device's own limits."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, product
from typing import Any

import numpy as np
import torch

import refgame as rg
from refgame._pixels import DTYPES

from ..peers import installed
from ..peers.nvjpeg import decode_and_resize
from ..timing.limits import fill_limit
from ..timing.measure import Figure, duration, race, rate, speedup
from ..timing.workload import (
    BATCH_SIZE,
    CROP_AND_FLIP,
    ENDLESS,
    IMAGENET_PIXELS,
    PIXELS,
    POOL,
    SIZE,
    WITH_JITTER,
    Setting,
    Trainer,
    check_pixels,
    large_photos,
    play_epoch,
    wait_a_tick,
    warmed,
)
from .steps import TARGET

_MOST_MICROSECONDS, _LEAST_SHARE_OF_FILL = 100, 0.7
# Games a batch, and candidates a game. `None` is a shared pool.
_FEATURE_GAMES = ((32, 2), (1024, None), (128, 20), (256, 256))


def run_case(name: str, setting: Setting) -> Iterator[Figure]:
    module, _, function = name.rpartition(".")
    yield from getattr(importlib.import_module(f"{__package__}.{module}"), function)(setting)


def sketch_64(setting: Setting) -> Iterator[Figure]:
    catalog = setting.open()
    print(f"  the kernel is {setting.loader(catalog).stats.kernel}")
    warmed(setting, catalog)

    def batches_of(size: int) -> list[Figure]:
        loader = setting.loader(catalog, batch_size=size, games=ENDLESS)
        cached = _cached_tensor(loader, (3, SIZE, SIZE), torch.uint8)
        return _beside_limits(setting, f"batches of {size:,}", loader, cached)

    time, *_ = figures = batches_of(4 if setting.small else BATCH_SIZE)
    yield from figures
    is_met = time.median <= _MOST_MICROSECONDS
    _judge(setting, f"batches of 64 take at most {_MOST_MICROSECONDS} µs", is_met, time)
    _, share, _ = figures = batches_of(8 if setting.small else 1024)
    yield from figures
    is_met = share.median >= _LEAST_SHARE_OF_FILL
    _judge(setting, f"batches of 1,024 reach {_LEAST_SHARE_OF_FILL:.0%} of fill_", is_met, share)


def kernels(setting: Setting) -> Iterator[Figure]:
    """The kernel that copies rows is timed by `feature_games`."""
    normalised = replace(PIXELS, max_value=1, mean=(0.5, 0.4, 0.3), std=(0.2, 0.3, 0.4))
    kinds = {str(dtype).removeprefix("torch."): replace(PIXELS, dtype=dtype) for dtype in DTYPES}
    kinds |= {
        "normalised bfloat16": replace(normalised, dtype=torch.bfloat16),
        "normalised, channels last": replace(normalised, channels_last=True),
        "crop and flip": replace(PIXELS, augment=CROP_AND_FLIP),
        "crop, flip and jitter": replace(PIXELS, augment=WITH_JITTER),
        "crop, flip, jitter and blur": replace(PIXELS, augment=replace(WITH_JITTER, blur=0.5)),
    }
    catalog = setting.open()
    for name, pixels in kinds.items():
        warmed(setting, catalog, pixels=pixels)
        # A batch of 64 times Python, and a large one the kernel.
        for size in (4,) if setting.small else (BATCH_SIZE, 512):
            loader = setting.loader(catalog, pixels=pixels, batch_size=size, games=ENDLESS)
            label = f"{name}, {size} games, by {loader.stats.kernel}"
            yield from _beside_limits(setting, label, loader)


def tiers(setting: Setting) -> Iterator[Figure]:
    catalog, cache = setting.open(), setting.scratch / "tiers-cache"
    warmed(setting, setting.open(cache_dir=cache))
    wait_a_tick()
    # The budget holds for each tier, so what the GPU has no room for fits in RAM.
    over_half = int(0.6 * len(catalog) * 3 * SIZE * SIZE)
    catalogs = {
        "all rows on the device": catalog,
        "60% on the device, and RAM under it": setting.open(memory=over_half),
        "all rows on disk": setting.open(memory=0, cache_dir=cache),
        "decoding every batch": setting.open(memory=0),
    }
    for name, tiered in catalogs.items():
        warmed(setting, tiered)
        loader = setting.loader(tiered, games=ENDLESS)
        ours, before = Trainer(iter(loader)), loader.stats.decoded
        ours()
        times = race({"ours": ours, "fill_": fill_limit(ours.batch)}, setting.rounds)
        check_pixels(ours.batch, setting.root, tiered)
        yield duration(name, times["ours"], "µs")
        yield speedup(f"{name} / fill_", times["ours"], times["fill_"])
        # These show that the rows came from the tier that is named.
        yield Figure("  kept on the device", [loader.stats.kept_bytes / 1e6], "MB")
        yield Figure("  decoded while timed", [loader.stats.decoded - before], "images")


def imagenet_128(setting: Setting) -> Iterator[Figure]:
    catalog = setting.open(large_photos(setting))
    options = {"game": POOL, "pixels": IMAGENET_PIXELS, "batch_size": 8 if setting.small else 128}
    warmed(setting, catalog, **options)
    loader = setting.loader(catalog, games=ENDLESS, **options)
    print("  the cached tensor neither crops nor normalises")
    cached = _cached_tensor(loader, IMAGENET_PIXELS.shape, torch.uint8)
    yield from _beside_limits(setting, "imagenet-128", loader, cached)


def packed(setting: Setting) -> Iterator[Figure]:
    """With `memory=0` and a disk cache, each batch's rows cross to the device."""
    cache = setting.scratch / "packed-cache"
    places = {"on the device": {}, "from disk": {"memory": 0, "cache_dir": cache}}
    workloads: dict[str, Any] = {"sketch-64": (setting.root, {"pixels": PIXELS})}
    pool = {"game": POOL, "pixels": IMAGENET_PIXELS, "batch_size": 8 if setting.small else 128}
    workloads["imagenet-128"] = (large_photos(setting), pool)
    for (workload, (root, options)), place in product(workloads.items(), places):
        name, contenders = f"{workload} {place}", {}
        for kind in ("exact", "packed"):
            chosen = options | {"pixels": replace(options["pixels"], packed=kind == "packed")}
            catalog = setting.open(root, **places[place])
            warmed(setting, catalog, **chosen)
            wait_a_tick()
            contenders[kind] = _checked(setting, setting.loader(catalog, games=ENDLESS, **chosen))
        times = race(contenders, setting.rounds, seconds=0.01 if setting.small else 0.1)
        yield duration(f"{name}, packed", times["packed"], "µs")
        yield speedup(f"{name}, packed / exact", times["packed"], times["exact"])


def feature_games(setting: Setting) -> Iterator[Figure]:
    shape = (2048, 16) if setting.small else (16_384, 2048)
    catalog = rg.Catalog.from_arrays(np.random.default_rng(0).random(shape, np.float32))
    for size, candidates in _FEATURE_GAMES:
        game = rg.Game(candidates, distractors="any") if candidates else POOL
        options = {"game": game, "batch_size": size, "pixels": rg.Pixels()}
        warmed(setting, catalog, **options)
        loader = setting.loader(catalog, games=ENDLESS, **options)
        name = f"B = {size}, K = {candidates}" if candidates else f"a pool of {size:,}"
        cached = _cached_tensor(loader, shape[1:], torch.float32)
        yield from _beside_limits(setting, name, loader, cached)


def decoding(setting: Setting) -> Iterator[Figure]:
    items = 16 if setting.small else 4000
    root = replace(setting, root=large_photos(setting)).enlarged(items)

    def opened(decoder: str) -> rg.GameLoader:
        # Nothing is kept, so each epoch decodes anew, with a decoder that has been set up.
        pixels = rg.Pixels(SIZE, dtype=torch.uint8)
        loader = setting.loader(
            setting.open(root, memory=0), game=POOL, pixels=pixels, decoder=decoder
        )
        play_epoch(loader)
        assert (loader.stats.decoder, loader.stats.fallbacks) == (decoder, 0)
        return loader

    reference = opened("opencv")
    expected = reference.batch(0)

    def check(senders: torch.Tensor) -> None:
        assert (senders.float() - expected.sender).abs().mean() < 2, "the pixels are wrong"

    contenders: dict[str, Callable[[], object]] = {"OpenCV": partial(play_epoch, reference)}
    if installed("nvidia.dali"):
        loader = opened("dali")
        contenders["DALI"] = partial(play_epoch, loader)
        check(loader.batch(0).sender)
    else:
        print("  skipped DALI: it is not installed")
    paths = [str(root / key) for key in reference.catalog.keys]
    senders = [paths[item] for item in expected.info["sender_index"].tolist()]
    try:
        check(decode_and_resize(senders, SIZE, setting.device))
    except (ImportError, RuntimeError) as error:  # Missing, or built for another torch.
        print(f"  skipped nvJPEG, which needs a working torchvision: {error}")
    else:
        peer = "nvJPEG" if setting.device.type == "cuda" else "libjpeg"
        contenders[f"torchvision's {peer}"] = partial(
            decode_and_resize, paths, SIZE, setting.device
        )
    times = race(contenders, min(setting.rounds, 3), seconds=0)
    ours = "DALI" if "DALI" in times else "OpenCV"
    for name, seconds in times.items():
        yield rate(name, seconds, items, "images/s")
        if name != ours:
            yield speedup(f"{ours} / {name}", times[ours], seconds)


def _checked(setting: Setting, loader: rg.GameLoader) -> Trainer:
    ours = Trainer(iter(loader))
    ours()
    # A fast wrong answer does not count.
    options = {"game": loader.game, "pixels": loader.pixels, "batch_size": loader.batch_size}
    expected = setting.loader(loader.catalog, games=ENDLESS, device="cpu", **options).batch(0)
    # DALI may have decoded one of the two.
    tolerance = 0.05 if loader.stats.decoder == "dali" else 0
    for field in ("sender", "candidates"):
        got, right = getattr(ours.batch, field).cpu(), getattr(expected, field)
        assert torch.equal(got, right) or (got - right).abs().mean() < tolerance, f"wrong {field}"
    return ours


def _beside_limits(
    setting: Setting, name: str, loader: rg.GameLoader, cached: Trainer | None = None
) -> list[Figure]:
    """A warm loader's time for a batch, and then its speed over `fill_`'s and over `cached`'s."""
    ours = _checked(setting, loader)
    limits = {"fill_": fill_limit(ours.batch)}
    if cached:
        limits["a cached tensor"] = cached
    times = race({name: ours} | limits, setting.rounds, seconds=0.01 if setting.small else 0.1)
    ratios = (speedup(f"{name} / {limit}", times[name], times[limit]) for limit in limits)
    return [duration(name, times[name], "µs"), *ratios]


def _cached_tensor(loader: rg.GameLoader, shape: tuple[int, ...], dtype: torch.dtype) -> Trainer:
    """What users write by hand: all rows in one tensor on the device, indexed into a buffer.

    Its games are drawn and uploaded beforehand, so it pays nothing for them.
    """
    rows = torch.ones((len(loader.catalog), *shape), dtype=dtype, device=loader.device)
    infos = (loader.batch(step).info for step in range(4))
    steps = [torch.cat([i["sender_index"], i["candidate_index"].flatten()]) for i in infos]
    out = rows[steps[0]]

    def batches() -> Iterator[Any]:
        for items in cycle(steps):
            yield torch.index_select(rows, 0, items, out=out).float()

    return Trainer(batches())


def _judge(setting: Setting, target: str, is_met: bool, figure: Figure) -> None:
    verdict = f"{'met' if is_met else 'MISSED'}, with {figure.middle}"
    if setting.device.type != "cuda" or setting.small:
        verdict = "not judged, as this is a rehearsal"
    print(f"{TARGET}{target}: {verdict}")
