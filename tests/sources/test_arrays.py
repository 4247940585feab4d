import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import refgame as rg
from support.helpers import as_tensor, assert_same_batches

LABELS = np.arange(40) % 5
IMAGES = np.random.default_rng(0).integers(0, 256, (40, 12, 10, 3), np.uint8)


def assert_rows(loader, expected, tolerance=0):
    for sender, _, candidates, info in loader:
        for got, items in ((sender, info["sender_index"]), (candidates, info["candidate_index"])):
            torch.testing.assert_close(got.cpu(), expected[items.cpu()], rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("memory", "step"), [(None, 1), (None, 2), ("50kB", 2)])
def test_vectors_keep_their_values(dtype, memory, step, device):
    vectors = torch.linspace(-1e4, 1e4, 40 * 2048, dtype=torch.float64).view(40, -1).to(dtype)
    catalog = rg.Catalog.from_arrays(vectors := vectors[:, ::step], LABELS, memory=memory)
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
        (np.full((40, 3), "a"), LABELS, "must hold numbers; got <U1"),
        (np.ones((0, 3)), [], "a row for each item"),
        (IMAGES[:, :3], LABELS, "could be first or last"),
        (IMAGES[..., :2], LABELS, "1 or 3 channels"),
        (IMAGES, LABELS[1:], r"labels must have shape \[40\]"),
        (IMAGES, LABELS / 2, "whole numbers or names"),
    ],
)
def test_unclear_arrays_are_refused(data, labels, message):
    with pytest.raises(rg.OptionError, match=message):
        rg.Catalog.from_arrays(data, labels)


@pytest.mark.parametrize("shape", [(), (3,), (5, 4), (2, 3, 2, 2)])
@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int16, torch.int64, torch.bfloat16, torch.complex128]
)
def test_rows_have_any_shape_and_number_type(shape, dtype, device):
    data = torch.randint(0, 3, (40, *shape), generator=torch.Generator().manual_seed(0)).to(dtype)
    catalog = rg.Catalog.from_arrays(data, LABELS, images=False)
    assert_rows(rg.GameLoader(catalog, rg.Game(), 4, device=device, games=50), data)


def test_arrays_can_keep_a_catalogs_views_instances_and_keys(catalog):
    pixels = rg.Pixels(8, dtype=torch.uint8)
    names = [catalog.classes[label] for label in catalog.labels]
    for views, instances in (
        (catalog.views, catalog.instances),
        (["photo", "sketch"] * 30, [key[7:10] for key in catalog.keys]),
    ):
        data = catalog.load(pixels)
        same = rg.Catalog.from_arrays(
            data, names, views=views, instances=instances, keys=catalog.keys
        )
        loaders = [
            rg.GameLoader(one.split(instances=2)[1], rg.Game(), 5, pixels=pixels)
            for one in (catalog, same)
        ]
        assert loaders[0].state_dict() == loaders[1].state_dict()
        assert_same_batches(*loaders)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": ["photo", "drawing"]}, "'photo' or 'sketch', or 0 or 1; got 'drawing'"),
        ({"instances": [1]}, r"instances must have shape \[2\]"),
        ({"instances": [1, np.nan]}, "none missing"),
        ({"keys": ["a", "a"]}, "'a' stand more than once"),
        ({"images": True}, "images must be uint8"),
    ],
)
def test_unclear_options_are_refused(options, message):
    with pytest.raises(rg.OptionError, match=message):
        rg.Catalog.from_arrays(np.ones((2, 3)), **options)


@pytest.mark.parametrize("keys", [["b", "a", "c"], [102, 101, 103]])
def test_labels_and_columns_go_by_their_keys(keys):
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame({"kind": [0, 1, 2], "legs": [2, 4, 6]}, index=keys).sort_index()
    catalog = rg.Catalog.from_arrays(np.ones((3, 2)), table.kind, keys=keys)
    columns = catalog.with_columns(both=table, legs=table.legs).columns
    assert catalog.labels.tolist() == [0, 1, 2]
    assert columns["legs"].tolist() == columns["both"][:, 1].tolist() == [2, 4, 6]


def test_a_shuffled_table_without_keys_goes_by_position():
    table = pytest.importorskip("pandas").DataFrame({"kind": [0, 1, 2]}, index=[2, 0, 1])
    catalog = rg.Catalog.from_arrays(table, table.kind).with_columns(kind=table.kind)
    assert catalog.labels.tolist() == catalog.columns["kind"].tolist() == [0, 1, 2]


def test_images_of_zeros_and_ones_are_not_silently_black():
    shapes = IMAGES[..., 0] // 128
    with pytest.warns(rg.RefgameWarning, match=r"only 0 and 1.*astype\(bool\)"):
        rg.Catalog.from_arrays(shapes)
    got = rg.Catalog.from_arrays(shapes.astype(bool)).load(rg.Pixels((12, 10)), device="cpu")
    assert torch.equal(got, torch.from_numpy(shapes)[:, None].expand(-1, 3, -1, -1).float())


def test_images_of_zeros_and_ones_are_refused_where_they_would_be_black(tmp_path):
    shapes = IMAGES[..., 0] // 128
    np.save(tmp_path / "shapes.npy", shapes)
    with pytest.warns(rg.RefgameWarning, match="only 0 and 1"):
        catalogs = rg.Catalog.from_arrays(shapes), rg.Catalog.open(tmp_path / "shapes.npy")
    for catalog in catalogs:
        with pytest.raises(rg.OptionError, match=r"all but black.*max_value=255"):
            rg.GameLoader(catalog, rg.Game(2, distractors="any"), 2)
        with pytest.raises(rg.OptionError, match="all but black"):
            catalog.load(rg.Pixels(mean=0.45, std=0.22))
        for keeping in ({"max_value": 255}, {"std": 1 / 255}, {"dtype": torch.uint8}):
            got = catalog.load(rg.Pixels((12, 10), **keeping), device="cpu")
            assert torch.allclose(got[:, 0].float(), torch.from_numpy(shapes).float())


def test_an_hdf5_data_set_is_read_as_needed(tmp_path):
    h5py = pytest.importorskip("h5py")
    tokens = np.random.default_rng(0).random((40, 5, 6), np.float32)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        # Far larger than any memory, though the file holds only what is written.
        file.create_dataset("huge", (100_000, 1 << 20), "f4", chunks=(1, 1 << 20))[7] = 1
        file.update(tokens=tokens, shapes=IMAGES[..., 0] // 128, names=list("abcde") * 8)
    with h5py.File(tmp_path / "a.h5") as file:
        assert rg.Catalog.from_arrays(file["huge"]).load(items=[7, 8]).mean(1).tolist() == [1, 0]
        catalog = rg.Catalog.from_arrays(file["tokens"], file["names"])
        assert catalog.classes == list("abcde")
        assert_rows(rg.GameLoader(catalog, rg.Game(), 4), torch.from_numpy(tokens))
        shapes = pickle.dumps(rg.Catalog.from_arrays(file["shapes"].astype(bool)))
        with pytest.raises(rg.OptionError, match=r"one of the HDF5 file's data sets: .*'tokens'"):
            rg.Catalog.from_arrays(file)
    assert pickle.loads(shapes).load(rg.Pixels((12, 10))).unique().tolist() == [0, 1]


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
