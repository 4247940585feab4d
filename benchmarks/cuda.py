"""On a GPU: warm batches against the device's `fill_`, and decoding against nvJPEG."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

import refgame as rg

from .augment import CROP_AND_FLIP
from .measure import Figure, duration, race, rate, speedup
from .peers import installed
from .workload import BATCH_SIZE, SIZE, Setting, check_pixels, fill_limit, warmed

_ITEMS = 10_000


def run(setting: Setting) -> Iterator[Figure]:
    if setting.device.type != "cuda":
        print("  skipped: there is no CUDA device")
        return
    yield from warm_batches(setting)
    yield from decoding(setting)


def warm_batches(setting: Setting) -> Iterator[Figure]:
    catalog = setting.open()
    print(f"  the kernel is {setting.loader(catalog).stats.kernel}")
    for batch_size in (BATCH_SIZE, 1024):
        for dtype in (torch.float32, torch.float16, torch.uint8):
            pixels = rg.Pixels.opencv(SIZE, dtype=dtype)
            ours = warmed(setting, catalog, batch_size=batch_size, pixels=pixels)
            ours()
            times = race({"ours": ours, "fill_": fill_limit(ours.batch)}, setting.rounds)
            check_pixels(ours.batch, setting.root, catalog)
            name = f"batches of {batch_size:,}, {str(dtype).removeprefix('torch.')}"
            yield duration(name, times["ours"], "µs")
            yield speedup(f"{name} / fill_", times["ours"], times["fill_"])
    cropping = warmed(setting, catalog, pixels=rg.Pixels.opencv(augment=CROP_AND_FLIP))
    yield duration("batches of 64, crop and flip", race({"": cropping}, setting.rounds)[""], "µs")


def decoding(setting: Setting) -> Iterator[Figure]:
    root = setting.enlarged(_ITEMS)

    def first_epoch(decoder: str) -> None:
        options = {"game": rg.Game(distractors="batch"), "pixels": rg.Pixels(dtype=torch.uint8)}
        with setting.loader(setting.open(root), decoder=decoder, **options) as loader:
            for _ in loader:
                pass

    contenders: dict[str, Callable[[], object]] = {
        f"refgame with {name}": partial(first_epoch, name) for name in ("opencv", "dali")
    }
    if not installed("nvidia.dali"):
        del contenders["refgame with dali"]
        print("  skipped DALI: it is not installed")
    paths = [root / key for key in setting.open(root).keys]
    if installed("torchvision") and all(path.suffix.lower() in (".jpg", ".jpeg") for path in paths):
        reference = setting.loader(
            setting.open(root),
            game=rg.Game(distractors="batch"),
            pixels=rg.Pixels(max_value=255),
            decoder="opencv",
        ).batch(0)
        got = _nvjpeg(
            [str(paths[item]) for item in reference.info["sender_index"].tolist()], setting.device
        )
        assert (got - reference.sender).abs().mean() < 2
        contenders["torchvision's nvJPEG"] = partial(_nvjpeg, list(map(str, paths)), setting.device)
    else:
        print("  skipped nvJPEG: it needs torchvision, and JPEG files")
    for name, seconds in race(contenders, min(setting.rounds, 3), seconds=0).items():
        yield rate(name, seconds, _ITEMS, "images/s")


def _nvjpeg(paths: list[str], device: torch.device) -> torch.Tensor:
    from torchvision.io import ImageReadMode, decode_jpeg, read_file

    resize = partial(
        torch.nn.functional.interpolate, size=(SIZE, SIZE), mode="bilinear", antialias=True
    )
    rows = []
    for start in range(0, len(paths), 256):
        files = [read_file(path) for path in paths[start : start + 256]]
        images = decode_jpeg(files, ImageReadMode.RGB, device)
        same_size = len({image.shape for image in images}) == 1
        groups = [torch.stack(images)] if same_size else [image[None] for image in images]
        rows += [resize(group.float()).round().byte() for group in groups]
    return torch.cat(rows)
