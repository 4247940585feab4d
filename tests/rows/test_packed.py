import hashlib
import io
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from PIL import Image

import refgame as rg
from refgame._images.packed import pack, unpack
from refgame._kernels.cpu import packed as cpu_code
from refgame._runtime.stamps import wait_a_tick
from support.helpers import as_tensor, assert_same_batches
from support.kernels import EVERYTHING


def noise(height, width, seed=0):
    """Noise, hard edges between pure colours, and a gentle slope."""
    chance = np.random.default_rng(seed)
    levels = chance.integers(0, 256, (3, 3, height, width))
    levels[1] = 255 * (levels[1, :, :1] > 127)
    levels[2] = levels[2] // 32 + np.arange(width) % 200
    return torch.from_numpy(levels.astype(np.uint8))


def through_a_catalog(images, device="cpu", **options):
    catalog = rg.Catalog.from_arrays(images, channels_first=True)
    pixels = rg.Pixels(images.shape[2:], dtype=torch.uint8, packed=True, **options)
    return catalog.load(pixels, device=device).cpu()


def read_by_the_manual(row, width, y, x):
    """One pixel, by the words of _images/packed.py's docstring alone."""
    tiles = -(-width // 8)
    band = row[y // 8 * 48 * tiles :]
    code = band[y % 8 // 2 * 8 * tiles + x] >> 4 * (y % 2) & 15
    luma = band[32 * tiles + x // 4] + (code * band[34 * tiles + x // 4] + 7) // 15
    chromas = []
    for start in (36 * tiles, 42 * tiles):
        code = band[start + x // 2] >> 2 * (y % 8 // 2) & 3
        low, span = (band[start + at * tiles + x // 8] for at in (4, 5))
        chromas.append(2 * low - 256 + (2 * code * span + 1) // 3)
    green = luma - sum(chromas) // 4
    return [min(max(level, 0), 255) for level in (green + chromas[0], green, green + chromas[1])]


def test_any_bytes_unpack_as_the_manual_says():
    row = np.random.default_rng(0).integers(0, 256, 2 * 3 * 48, np.uint8)
    image = unpack(torch.from_numpy(row[None]), 13, 21)[0]
    for y, x in itertools.product(range(13), range(21)):
        assert image[:, y, x].tolist() == read_by_the_manual(row.tolist(), 21, y, x)


def test_the_bytes_are_pinned():
    levels = (torch.arange(3 * 19 * 27) ** 2 // 7 % 256).to(torch.uint8).view(1, 3, 19, 27)
    rows = pack(torch.cat([levels, levels // 9]))
    assert rows.shape == (2, 3 * 24 * 32 // 4)
    assert hashlib.sha256(rows.numpy().tobytes()).hexdigest()[:16] == "237608abf6b210a5"


@pytest.mark.parametrize("size", [(8, 8), (16, 72), (24, 64)])
def test_the_cpu_packs_the_references_bits(size):
    for seed in range(20):
        for image, expected in zip(images := noise(*size, seed), pack(images), strict=True):
            row = torch.zeros_like(expected)
            cpu_code.compile_packer(*size)(image.data_ptr(), row.data_ptr())
            assert torch.equal(row, expected)


@settings(max_examples=8)
@given(st.integers(1, 30), st.integers(1, 80))
def test_any_size_gives_the_references_pixels(height, width):
    images = noise(height, width)
    assert torch.equal(through_a_catalog(images), unpack(pack(images), height, width))


def test_flat_colours_and_two_tone_drawings_lose_nothing():
    colors = torch.cartesian_prod(*[torch.tensor([0, 1, 2, 77, 128, 253, 254, 255])] * 3)
    flat = colors.to(torch.uint8)[:, :, None, None].expand(-1, -1, 8, 8)
    drawing = (noise(8, 8)[:, :1] > 200).to(torch.uint8).expand(-1, 3, -1, -1) * 255
    for images in (flat, drawing):
        assert torch.equal(unpack(pack(images), 8, 8), images)


def test_grey_stays_grey():
    red, green, blue = through_a_catalog(noise(16, 16)[:, :1]).unbind(1)
    assert torch.equal(red, green)
    assert torch.equal(blue, green)


def test_photos_lose_less_than_in_a_jpeg_of_quality_90(demo_root):
    catalog = rg.Catalog.open(demo_root, per_class=1)
    exact = catalog.load(rg.Pixels(224, dtype=torch.uint8), catalog.items("photo"), device="cpu")
    jpegs = []
    for image in exact:
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(
            file := io.BytesIO(), "JPEG", quality=90
        )
        jpegs.append(as_tensor(Image.open(file)))
    ours, theirs = (
        (other.float() - exact).abs().mean()
        for other in (through_a_catalog(exact), torch.stack(jpegs))
    )
    assert ours < theirs


@pytest.mark.parametrize(
    "options",
    [
        {"size": (21, 35), "color": "gray", "dtype": torch.bfloat16},
        {"size": (21, 35), "color": "bgr", "mean": 0.4, "std": 0.2, "channels_last": True},
        {"size": 16, "augment": EVERYTHING},
    ],
)
def test_every_option_acts_on_the_unpacked_image(paired_root, catalog, options, device):
    exact = catalog.load(rg.Pixels((21, 35), dtype=torch.uint8), device="cpu")
    table = {"views": catalog.views, "instances": catalog.instances}
    unpacked = rg.Catalog.from_arrays(unpack(pack(exact), 21, 35), catalog.labels, **table)

    def loader(catalog, packed):
        pixels = rg.Pixels(**options, packed=packed)
        return rg.GameLoader(catalog, rg.Game(), 8, pixels=pixels, device=device, decoder="opencv")

    for decoded, memory in ((60, None), (0, None), (0, 0)):
        ours = loader(rg.Catalog.open(paired_root, memory=memory), packed=True)
        assert_same_batches(ours, loader(unpacked, packed=False))
        assert ours.stats.decoded == decoded
        wait_a_tick()


def test_rows_stay_packed_in_memory_and_on_disk(paired_root, cache_dir):
    pixels = rg.Pixels(32, packed=True)
    list(loader := rg.GameLoader(rg.Catalog.open(paired_root), rg.Game(), 8, pixels=pixels))
    (rows,) = cache_dir.glob("*.rows")
    assert loader.stats.kept_bytes == rows.stat().st_size == 60 * 3 * 32 * 32 // 4
    assert '255-255-255,packed=1"' in rows.with_suffix(".json").read_text()


def test_without_a_compiler_plain_torch_packs(monkeypatch):
    monkeypatch.setattr(cpu_code, "compile_packer", None)
    with pytest.warns(rg.RefgameWarning, match="packing with plain torch"):
        assert torch.equal(through_a_catalog(noise(9, 9)), unpack(pack(noise(9, 9)), 9, 9))
