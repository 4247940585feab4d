import numpy as np
import pytest
import torch
from PIL import Image

import refgame as rg
from helpers import as_tensor

LABELS = np.arange(40) % 5
IMAGES = np.random.default_rng(0).integers(0, 256, (40, 12, 10, 3), np.uint8)


def assert_rows(loader, expected, tolerance=0):
    for sender, _, candidates, info in loader:
        for got, items in ((sender, info["sender_index"]), (candidates, info["candidate_index"])):
            torch.testing.assert_close(got.cpu(), expected[items.cpu()], rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("memory", [None, "50kB"])
def test_vectors_keep_their_values(dtype, memory, device):
    vectors = torch.linspace(-1e4, 1e4, 40 * 2048, dtype=torch.float64).view(40, -1).to(dtype)
    catalog = rg.Catalog.from_arrays(vectors, LABELS, memory=memory)
    assert_rows(rg.GameLoader(catalog, rg.Game(), 16, device=device), vectors)


@pytest.mark.parametrize("order", ["<f4", ">f4"])
def test_a_read_only_memory_map_serves(tmp_path, order):
    vectors = np.random.default_rng(0).random((7, 40), np.float32).T
    np.save(tmp_path / "vectors.npy", vectors.astype(order))
    catalog = rg.Catalog.from_arrays(np.load(tmp_path / "vectors.npy", mmap_mode="r"))
    assert_rows(rg.GameLoader(catalog, rg.Game(distractors="batch"), 16), torch.from_numpy(vectors))


@pytest.mark.parametrize("size", [(12, 10), (7, 16)])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda images: (images, images),
        lambda images: (torch.from_numpy(images).permute(0, 3, 1, 2).contiguous(), images),
        lambda images: (images[..., 0], images[..., 0]),
        lambda images: (images[:, None, :, :, 0], images[..., 0]),
    ],
)
def test_images_go_through_pixels(size, arrange, device):
    data, pictures = arrange(IMAGES)
    resized = (Image.fromarray(p).resize(size[::-1], Image.Resampling.BILINEAR) for p in pictures)
    expected = torch.stack([as_tensor(image) for image in resized]) / 255
    catalog = rg.Catalog.from_arrays(data, LABELS)
    loader = rg.GameLoader(catalog, rg.Game(), 16, pixels=rg.Pixels(size), device=device)
    assert_rows(loader, expected, tolerance=0 if size == (12, 10) else 1.01 / 255)


@pytest.mark.parametrize(
    ("labels", "classes", "numbers"),
    [
        ([10, 2, 10], ["2", "10"], [1, 0, 1]),
        (torch.tensor([1.0, 0, 1]), ["0", "1"], [1, 0, 1]),
        (["dog", "cat", "eel"], ["cat", "dog", "eel"], [1, 0, 2]),
    ],
)
def test_labels_become_classes(labels, classes, numbers):
    catalog = rg.Catalog.from_arrays(np.ones((3, 2)), labels)
    assert (catalog.classes, catalog.labels.tolist()) == (classes, numbers)


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        (IMAGES / 255, LABELS, "must be float vectors .* got float64"),
        (np.ones((40, 3), int), LABELS, "must be float vectors"),
        (np.ones((0, 3)), [], "must be float vectors"),
        (IMAGES[:, :3], LABELS, "could be first or last"),
        (IMAGES[..., :2], LABELS, "1 or 3 channels"),
        (IMAGES, LABELS[1:], r"labels must have shape \[40\]"),
        (IMAGES, LABELS / 2, "whole numbers or names"),
    ],
)
def test_unclear_arrays_are_refused(data, labels, message):
    with pytest.raises(rg.OptionError, match=message):
        rg.Catalog.from_arrays(data, labels)


def test_vectors_take_no_pixels():
    catalog = rg.Catalog.from_arrays(np.ones((40, 3)), LABELS)
    with pytest.raises(rg.OptionError, match="keep their values"):
        rg.GameLoader(catalog, rg.Game(), 4, pixels=rg.Pixels(mean=0.5))


@pytest.mark.parametrize("shape", [(5,), (3, 4, 4)])
def test_pairwise_cosines(shape):
    candidates = torch.from_numpy(np.random.default_rng(0).normal(0, 999, (2, 4, *shape))).half()
    candidates[1, 2] = 0
    flat = candidates.flatten(2).float()
    expected = torch.cosine_similarity(flat[:, :, None], flat[:, None], dim=-1)
    torch.testing.assert_close(rg.pairwise_cosine(candidates), expected)
    torch.testing.assert_close(rg.pairwise_cosine(candidates[0]), expected[0])
