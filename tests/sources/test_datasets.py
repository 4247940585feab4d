"""`Catalog.from_dataset`, on plain objects, Hugging Face's data sets and torchvision's."""

import importlib.util
import io
import pickle
import random
import struct
import sys
import time
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset, TensorDataset

import refgame as rg
from support.helpers import as_tensor, picture, write_images

NAMES = ["boat", "cat", "dog"]
KEYS = [f"{name}/{i:02}.png" for name in NAMES for i in range(14)]
LABELS = [NAMES.index(key.split("/")[0]) for key in KEYS]
PIXELS = rg.Pixels(24)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("folders"), KEYS)


@pytest.fixture(scope="module")
def expected(root):
    return rg.Catalog.open(root, cache_dir=None).load(PIXELS)


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    return pytest.importorskip("datasets")


@pytest.fixture
def vision(monkeypatch):
    """torchvision where it is installed, and otherwise a stand-in under its name."""
    if importlib.util.find_spec("torchvision"):
        return importlib.import_module("torchvision")
    file = importlib.util.find_spec("support.torchvision_stand_in").origin
    spec = importlib.util.spec_from_file_location("torchvision.datasets", file)
    stand_in = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(stand_in)
    monkeypatch.setitem(sys.modules, spec.name, stand_in)
    return SimpleNamespace(datasets=stand_in, transforms=stand_in)


class Own:
    """Follows torchvision's conventions, and counts its reads."""

    def __init__(self, transform=None, target_transform=None, **attributes):
        self.transform, self.target_transform, self.reads = transform, target_transform, 0
        self.truth = list(LABELS)
        vars(self).update(attributes)

    def __len__(self):
        return len(KEYS)

    def __getitem__(self, i):
        self.reads += 1
        image, label = picture(KEYS[i]), self.truth[i]
        image = self.transform(image) if self.transform else image
        return image, self.target_transform(label) if self.target_transform else label


def class_of_each(catalog):
    return [catalog.classes[label] for label in catalog.labels]


def from_disk(catalog):
    loader = rg.GameLoader(catalog, rg.Game(2), len(catalog), pixels=PIXELS)
    loader.batch(0)
    return loader.stats.from_disk


FORMS = {
    "loaded": lambda path: Image.open(io.BytesIO(path.read_bytes())).copy(),
    "opened": Image.open,
    "array": lambda path: np.asarray(Image.open(path)),
    "planes": lambda path: np.asarray(Image.open(path)).transpose(2, 0, 1),
    "integers": lambda path: np.asarray(Image.open(path)).astype(np.int64),
    "tensor": lambda path: as_tensor(Image.open(path)),
    "floats": lambda path: as_tensor(Image.open(path)) / 255,
    "bytes": lambda path: path.read_bytes(),
    "path": str,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("pack", [tuple, lambda pair: {"label": pair[1], "x": pair[0]}])
def test_each_form_gives_the_pixels_of_the_files(root, expected, form, pack):
    items = [pack((FORMS[form](root / key), key.split("/")[0])) for key in KEYS]
    catalog = rg.Catalog.from_dataset(items)
    assert (catalog.classes, catalog.labels.tolist()) == (NAMES, LABELS)
    assert torch.equal(catalog.load(PIXELS), expected)


def test_odd_pictures_look_as_their_files_do(tmp_path):
    colour, exif = picture("odd"), Image.Exif()
    exif[274] = 6
    clear = colour.copy()
    clear.putalpha(colour.getchannel(0))
    deep = Image.fromarray(np.asarray(colour)[..., 0] * np.uint16(200))
    for n, image in enumerate([*map(colour.convert, "1LP"), clear, clear.convert("LA"), deep]):
        image.save(tmp_path / f"{n}.png")
    colour.save(tmp_path / "turned.png", exif=exif)
    files = rg.Catalog.open(tmp_path)
    loaded = [Image.open(tmp_path / key) for key in files.keys]
    for image in loaded:
        image.load()
    for pixels in (PIXELS, rg.Pixels(24, background=255, fit="pad")):
        assert torch.equal(rg.Catalog.from_dataset(loaded).load(pixels), files.load(pixels))


def test_a_picture_that_may_have_been_turned_is_refused(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    picture("a").save(tmp_path / "a.png", exif=exif)
    upright = rg.Catalog.open(tmp_path).load(PIXELS)
    with Image.open(tmp_path / "a.png") as opened:
        turned, converted = opened.transpose(Image.Transpose.ROTATE_270), opened.convert("RGB")
    for image, way_out in ((turned, np.asarray), (converted, ImageOps.exif_transpose)):
        with pytest.raises(rg.DataError, match=r"EXIF.*exif_transpose.*np\.asarray"):
            rg.Catalog.from_dataset([image])
        assert torch.equal(rg.Catalog.from_dataset([image], image=way_out).load(PIXELS), upright)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, lambda image: image.astype(int)])
def test_zeros_and_ones_are_not_silently_black(convert):
    items = [(convert(np.eye(24, dtype=np.uint8)), label) for label in range(3)]
    with pytest.raises(rg.DataError, match=r"only 0 and 1.*image > 0"):
        rg.Catalog.from_dataset(items)
    white = rg.Catalog.from_dataset(items, image=lambda item: item[0] > 0)
    assert torch.equal(white.load(PIXELS)[0, 0], torch.eye(24))


def test_fields_have_the_roles_and_options_of_a_manifest(root):
    views = ["photo", "sketch"] * 21
    rows = [
        {"path": str(root / key), "class_name": key[:3], "split": "ab"[i % 4 // 2], "size": i % 5}
        | {"instance": i // 2, "view": views[i]}
        for i, key in enumerate(KEYS)
    ]
    catalog = rg.Catalog.from_dataset(rows)
    assert class_of_each(catalog) == [key[:3] for key in KEYS]
    assert catalog.instances.tolist() == [i // 2 for i in range(42)]
    assert catalog.views.tolist() == [0, 1] * 21
    assert (list(catalog.splits), list(catalog.columns)) == (["a", "b"], ["size"])
    chosen = rg.Catalog.from_dataset({"all": rows}, image_column="path", class_column="size")
    assert (chosen.classes, list(chosen.splits)) == (list("01234"), ["all"])
    assert rg.Catalog.from_dataset(rows, class_column=False).classes == ["all"]


def test_a_name_beside_an_images_bytes_is_a_column(root, expected):
    rows = [{"path": key, "image": (root / key).read_bytes(), "cls": b"x"} for key in KEYS]
    catalog = rg.Catalog.from_dataset(rows)
    assert (catalog.classes, catalog.columns["path"].tolist()) == (["x"], KEYS)
    assert torch.equal(catalog.load(PIXELS), expected)


@pytest.mark.parametrize(
    ("attributes", "names"),
    [
        ({"class_to_idx": {"c": 0, "a": 1, "b": 2}}, "c a b"),
        ({"class_to_idx": {"c": 0, "a": 1, "b": 2}, "classes": list("abc")}, "c a b"),
        ({"class_to_idx": {"c": 0, "a": 1, "b": 2}, "classes": list("xyz")}, "x y z"),
        ({"class_to_idx": {"a": 0, "b": 1, "c": 2, "d": 0}, "classes": list("abcd")}, "a+d b c"),
        ({"class_to_idx": {"a": 2, "x": 0, "b": 1}, "classes": [("a", "x"), "b", "a"]}, "a b a(2)"),
    ],
)
def test_class_names_come_from_the_data_sets_own_mapping(attributes, names):
    catalog = rg.Catalog.from_dataset(Own(targets=LABELS, **attributes))
    assert [name.replace(" ", "") for name in class_of_each(catalog)[::14]] == names.split()


def test_listed_labels_spare_the_reading():
    long = Own(samples=KEYS, targets=torch.tensor(LABELS), classes=["z", "y", "x"])
    catalog = rg.Catalog.from_dataset(Subset(long, np.arange(5000) % len(KEYS)))
    assert catalog.classes == ["z", "y", "x"]
    assert catalog.labels.tolist() == np.resize(LABELS, 5000).tolist()
    assert long.reads < 100


def test_a_target_transform_counts_and_voids_the_names():
    own = Own(target_transform=lambda label: 2 - label, targets=LABELS, classes=NAMES)
    assert class_of_each(rg.Catalog.from_dataset(own)) == [str(2 - label) for label in LABELS]


def test_stale_targets_never_mislabel():
    with pytest.warns(rg.RefgameWarning, match="Own.targets disagrees"):
        catalog = rg.Catalog.from_dataset(Own(targets=LABELS[::-1], classes=NAMES))
    assert class_of_each(catalog) == list(map(str, LABELS))

    noisy = Own(targets=LABELS)
    noisy.truth[1] = 2
    with pytest.raises(rg.DataError, match=r"Own\[1\] has the label 2.*label="):
        rg.Catalog.from_dataset(noisy).load(PIXELS)
    assert rg.Catalog.from_dataset(noisy, label=lambda item: item[1]).labels[1] == 2


def test_subsets_and_concatenations_keep_their_order(expected):
    one, other = (Own(targets=LABELS, classes=NAMES) for _ in range(2))
    order = np.random.default_rng(0).permutation(52)
    whole = Subset(ConcatDataset([one, Subset(other, range(-10, 0))]), order.tolist())
    items = np.r_[:42, 32:42][order]
    catalog = rg.Catalog.from_dataset(whole)
    assert list(catalog.keys) == list(map(str, range(52)))
    assert catalog.labels.tolist() == [LABELS[i] for i in items]
    assert torch.equal(catalog.load(PIXELS), expected[items])


def test_data_sets_that_number_classes_differently_are_joined_by_name():
    parts = {
        "train": Own(targets=LABELS, classes=NAMES),
        "test": Own(classes=["cat", "dog", "elk"]),
    }
    with pytest.warns(rg.RefgameWarning, match="joined by name"):
        catalog = rg.Catalog.from_dataset(parts)
    assert catalog.classes == [*NAMES, "elk"]
    assert class_of_each(catalog.splits["test"])[::14] == ["cat", "dog", "elk"]


def test_other_fields_are_columns_or_are_named():
    items = [
        {"image": picture(k), "mask": picture(k), "label": n, "text": k, "box": torch.ones(4) * n}
        for k, n in zip(KEYS, LABELS, strict=True)
    ]
    with pytest.warns(rg.RefgameWarning, match="image= chooses: 'mask'"):
        catalog = rg.Catalog.from_dataset(Subset(items, [41, 0]))
    assert catalog.columns["text"].tolist() == [KEYS[41], KEYS[0]]
    assert catalog.columns["box"].tolist() == [[2] * 4, [0] * 4]
    with pytest.warns(rg.RefgameWarning, match=r"one class.*label="):
        captions = rg.Catalog.from_dataset([(picture(key), [key, "a"]) for key in KEYS])
    assert captions.columns["1"][0] == (KEYS[0], "a")


def test_one_thread_indexes_at_a_time(expected):
    buffer, inside = np.zeros((40, 48, 3), np.uint8), []

    def through_one_buffer(image):
        inside.append(image)
        buffer[:] = image
        time.sleep(0.001)
        assert inside == [image]
        inside.clear()
        return buffer

    catalog = rg.Catalog.from_dataset(Own(through_one_buffer), threads=4)
    assert torch.equal(catalog.load(PIXELS), expected)


@pytest.mark.parametrize(
    "coin",
    [lambda: torch.rand(1).item(), random.random, np.random.rand, np.random.default_rng(0).random],
)
def test_a_random_transform_is_refused_and_leaves_the_generators(coin):
    def states():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3][1]

    flipped = Own(lambda image: np.asarray(image)[:, :: 1 if coin() < 0.5 else -1])
    before = states()
    with pytest.raises(rg.OptionError, match=r"first random draw.*Augment"):
        rg.Catalog.from_dataset(flipped)
    assert states() == before


def test_a_rare_draw_gives_a_warning():
    with pytest.warns(rg.RefgameWarning, match="draws random numbers"):
        rg.Catalog.from_dataset(Own(lambda image: (random.random(), image)[1]))


def test_a_random_transform_that_spares_the_samples_is_refused_later():
    def noisy_if_second(image):
        noise = np.random.randint(0, 256, (40, 48, 3), np.uint8)
        return noise if image == picture(KEYS[1]) else image

    with pytest.warns(rg.RefgameWarning, match="draws random numbers"):
        catalog = rg.Catalog.from_dataset(Own(noisy_if_second), label=None)
    with pytest.raises(rg.OptionError, match=r"Own\[1\] differs.*Augment"):
        catalog.load(PIXELS, [1])


def test_the_cache_needs_a_name_and_notices_a_change(expected, cache_dir):
    rg.Catalog.from_dataset(Own()).load(PIXELS)
    assert not list(cache_dir.glob("*.rows"))
    rg.Catalog.from_dataset(Own(), name="own").load(PIXELS)
    own = Own()
    again = rg.Catalog.from_dataset(own, name="own")
    reads = own.reads
    assert torch.equal(pickle.loads(pickle.dumps(again)).load(PIXELS), expected)
    assert torch.equal(again.load(PIXELS), expected)
    assert own.reads == reads + len(KEYS)
    assert from_disk(again) == len(KEYS)
    changed = rg.Catalog.from_dataset(Own(lambda image: np.asarray(image)[..., ::-1]), name="own")
    assert torch.equal(changed.load(PIXELS), expected.flip(1))


def test_bad_items_are_named_or_left_out():
    class Holed(Own):
        def __getitem__(self, i):
            return Image.open(io.BytesIO(b"no")) if i == 0 else super().__getitem__(i)

    with pytest.raises(rg.ImageError, match=r"Holed\[0\].*on_error"):
        rg.Catalog.from_dataset(Holed())
    with pytest.warns(rg.RefgameWarning, match=r"left out.*'0'"):
        catalog = rg.Catalog.from_dataset(Holed(), on_error="skip")
    assert catalog.labels.tolist() == LABELS[1:]


class Stream(IterableDataset):
    def __iter__(self):
        return iter([])

    def __len__(self):
        return 3


@pytest.mark.parametrize(
    ("dataset", "options", "advice"),
    [
        (Own(lambda image: as_tensor(image) / 127.5 - 1), {}, "take Normalize out"),
        ([Image.new("I", (8, 8), -5)], {}, "from 0 to 65535"),
        (Stream(), {}, "streaming=True"),
        (iter([]), {}, "len and indexing"),
        (DataLoader([1]), {}, r"\.dataset"),
        ("data/", {}, "Catalog.open"),
        ([], {}, "no items"),
        (TensorDataset(torch.ones(4, 9), torch.ones(4)), {}, "from_arrays"),
        (TensorDataset(torch.ones(4, 9, 9, 9), torch.ones(4)), {}, "from_arrays"),
        (Own(), {"label": "label"}, "no column 'label'.*one of '1'"),
        (Own(), {"label": 1, "class_column": "1"}, "either label or class_column"),
        (Own(classes=["a", "b"]), {}, "labels '2', but the class names"),
        ([{"img": picture("a"), "labels": [0, 2]}], {}, "several values"),
        ([(picture("a"), f"a boat at pier {i}") for i in range(4)], {}, "different sentence"),
        (
            [{"img": picture("a"), "fine_label": 1, "coarse_label": 0}],
            {},
            "name one with class_column",
        ),
    ],
)
def test_a_refusal_points_the_way(dataset, options, advice):
    with pytest.raises(rg.RefgameError, match=advice):
        rg.Catalog.from_dataset(dataset, **options)


def hub_style(datasets, images):
    table = datasets.Dataset.from_dict({"image": images, "label": LABELS, "text": KEYS})
    table = table.cast_column("label", datasets.ClassLabel(names=NAMES[::-1]))
    return table.cast_column("image", datasets.Image())


@pytest.mark.parametrize("form", ["bytes", "path"])
def test_hugging_face_is_read_without_its_decoding(datasets, root, expected, form, monkeypatch):
    monkeypatch.setattr(datasets.Image, "decode_example", None)
    whole = hub_style(datasets, [FORMS[form](root / key) for key in KEYS])
    mixed = whole.shuffle(seed=0).select(range(30)).with_format("torch")
    catalog = rg.Catalog.from_dataset(datasets.DatasetDict(train=mixed, test=whole))
    items = [KEYS.index(key) for key in mixed["text"]]
    train = catalog.splits["train"]
    assert train.classes == NAMES[::-1]
    assert train.labels.tolist() == [LABELS[i] for i in items]
    assert train.columns["text"].tolist() == [KEYS[i] for i in items]
    assert torch.equal(catalog.load(PIXELS), torch.cat([expected[items], expected]))
    again = rg.Catalog.from_dataset(datasets.DatasetDict(train=mixed, test=whole))
    assert from_disk(again.splits["test"])


def test_hugging_faces_transforms_and_modes_count(datasets, root, expected):
    whole = hub_style(datasets, [str(root / key) for key in KEYS])
    swapped = whole.with_transform(
        lambda rows: {**rows, "image": [np.asarray(i)[..., ::-1] for i in rows["image"]]}
    )
    catalog = rg.Catalog.from_dataset(swapped)
    assert catalog.classes == NAMES[::-1]
    assert torch.equal(catalog.load(PIXELS), expected.flip(1))
    grey = rg.Catalog.from_dataset(whole.cast_column("image", datasets.Image("L"))).load(PIXELS)
    assert torch.equal(grey, grey.flip(1))
    with pytest.raises(rg.OptionError, match="streaming=True"):
        rg.Catalog.from_dataset(whole.to_iterable_dataset())


@pytest.mark.parametrize("is_typed", [False, True])
def test_hugging_faces_arrays_are_images(datasets, is_typed):
    images = np.stack([picture(key, (8, 8)) for key in KEYS[:4]])
    table = datasets.Dataset.from_dict({"image": images, "label": [0, 1] * 2})
    if is_typed:
        table = table.cast_column("image", datasets.Array3D((8, 8, 3), "uint8"))
    for dataset in (table, table.with_format("numpy"), table.with_format("torch")):
        got = rg.Catalog.from_dataset(dataset).load(PIXELS)
        assert torch.equal(got, rg.Catalog.from_arrays(images).load(PIXELS))


class Opening:
    """Knows its files by their names alone, as many users' classes do."""

    def __init__(self, root, read):
        self.root, self.read = root, read

    def __len__(self):
        return len(KEYS)

    def __getitem__(self, i):
        return self.read(self.root / KEYS[i]), LABELS[i]


def decoded_after_an_overwrite(root, dataset, **options):
    """The file is none of the items that are tried when a catalog is made."""

    def play(**more):
        catalog = rg.Catalog.from_dataset(dataset, **options, **more)
        loader = rg.GameLoader(catalog, rg.Game(2), len(catalog), pixels=PIXELS)
        return loader.batch(0).sender, loader.stats.decoded

    before, _ = play()
    picture("another").save(root / KEYS[1])
    after, decoded = play()
    assert not torch.equal(after, before)
    assert torch.equal(after, play(cache_dir=None)[0])
    return decoded


READERS = FORMS | {"opencv": lambda path: cv2.imread(str(path))}


@pytest.mark.parametrize("form", ["path", "bytes", "opened", "loaded", "opencv"])
def test_a_named_data_set_follows_its_files(tmp_path, form):
    root = write_images(tmp_path / "data", KEYS)
    assert decoded_after_an_overwrite(root, Opening(root, READERS[form]), name="own") == 1


def test_a_named_data_set_follows_its_arrays(expected):
    images = [np.array(picture(key)) for key in KEYS]
    rg.Catalog.from_dataset(images, name="own").load(PIXELS)
    images[1][:] = images[2]
    assert torch.equal(rg.Catalog.from_dataset(images, name="own").load(PIXELS)[1], expected[2])


def test_a_pickled_catalog_follows_its_files(tmp_path, expected):
    root = write_images(tmp_path / "data", KEYS)
    catalog = rg.Catalog.from_dataset(Opening(root, Image.open), name="own")
    catalog.load(PIXELS)
    picture(KEYS[2]).save(root / KEYS[1])
    assert torch.equal(pickle.loads(pickle.dumps(catalog)).load(PIXELS)[1], expected[2])


def test_an_image_that_changes_while_it_is_read_is_not_kept_as_the_old_one(expected):
    def swap_the_second_once(image):
        if image != picture(KEYS[1]):
            return image
        return picture(next(turns, KEYS[1]))

    turns = iter([KEYS[1], KEYS[2]])  # For its version, and then for its row.
    dataset = Own(swap_the_second_once)
    first = rg.Catalog.from_dataset(dataset, label=None, name="own").load(PIXELS)
    second = rg.Catalog.from_dataset(dataset, label=None, name="own").load(PIXELS)
    assert torch.equal(first[1], expected[2])
    assert torch.equal(second, expected)


def mirrored(image):
    return np.asarray(image)[:, ::-1]


@pytest.mark.parametrize("transform", [None, mirrored])
@pytest.mark.parametrize("wrap", [lambda whole: whole, lambda whole: Subset(whole, range(40))])
def test_an_image_folder_follows_its_files(vision, tmp_path, transform, wrap):
    root = write_images(tmp_path / "data", KEYS)
    folder = wrap(vision.datasets.ImageFolder(root, transform))
    assert decoded_after_an_overwrite(root, folder, name="own") == 1


def test_two_transforms_of_one_folder_keep_their_own_rows(vision, tmp_path):
    root = write_images(tmp_path / "data", KEYS)
    folders = [vision.datasets.ImageFolder(root, one) for one in (None, mirrored, np.asarray)]
    assert decoded_after_an_overwrite(root, ConcatDataset(folders), name="own") == 3


def test_a_transformed_folder_is_not_read_for_rows_that_are_kept(vision, root):
    seen = []
    folder = vision.datasets.ImageFolder(root, lambda image: seen.append(1) or mirrored(image))
    rg.Catalog.from_dataset(folder, name="own").load(PIXELS)
    again = rg.Catalog.from_dataset(folder, name="own")
    seen.clear()
    assert from_disk(again) == len(KEYS)
    assert not seen


@pytest.mark.parametrize("kind", ["plain", "texts", "grey", "transform", "function", "opening"])
def test_hugging_face_follows_its_files(datasets, tmp_path, kind):
    root = write_images(tmp_path / "data", KEYS)
    files = [str(root / key) for key in KEYS]
    whole = hub_style(datasets, files).remove_columns("text")
    names = datasets.Dataset.from_dict({"name": KEYS, "label": LABELS})

    def open_by_name(rows):
        return {"image": [Image.open(root / key) for key in rows["name"]], "label": rows["label"]}

    dataset = {
        "texts": datasets.Dataset.from_dict({"image": files, "label": LABELS}),
        "grey": whole.cast_column("image", datasets.Image("L")),
        "transform": whole.with_transform(lambda rows: rows),
        "opening": names.with_transform(open_by_name),
    }.get(kind, whole)
    options = {}
    if kind == "function":
        options = {"image": lambda item: mirrored(item["image"]), "name": "own"}
    assert decoded_after_an_overwrite(root, dataset, **options) == 1


def test_torchvisions_image_folder(vision, root, expected):
    for transform in (None, vision.transforms.ToTensor(), np.asarray):
        catalog = rg.Catalog.from_dataset(vision.datasets.ImageFolder(root, transform))
        assert (catalog.classes, catalog.labels.tolist()) == (NAMES, LABELS)
        assert torch.equal(catalog.load(PIXELS), expected)
    folder = vision.datasets.ImageFolder(root)
    swapped = rg.Catalog.from_dataset(folder, image=lambda item: np.asarray(item[0])[..., ::-1])
    assert torch.equal(swapped.load(PIXELS), expected.flip(1))
    folder.samples = folder.samples[::-2]  # Its `targets` stay as they were.
    catalog = rg.Catalog.from_dataset(folder)
    assert (list(catalog.keys), catalog.labels.tolist()) == (KEYS[::-2], LABELS[::-2])
    assert from_disk(catalog)
    with pytest.raises(rg.OptionError, match="random"):
        rg.Catalog.from_dataset(
            vision.datasets.ImageFolder(root, vision.transforms.RandomHorizontalFlip())
        )


def test_a_folders_pictures_are_the_same_with_a_transform(vision, tmp_path):
    clear, exif = picture("clear"), Image.Exif()
    clear.putalpha(clear.getchannel(0))
    exif[274] = 6
    (folder := tmp_path / "data/a").mkdir(parents=True)
    clear.save(folder / "clear.png")
    picture("turned").save(folder / "turned.png", exif=exif)
    picture("inks").convert("CMYK").save(folder / "inks.jpg")
    files = rg.Catalog.open(folder).load(PIXELS)
    for transform in (None, np.asarray, Image.Image.copy):
        dataset = vision.datasets.ImageFolder(folder.parent, transform)
        got = rg.Catalog.from_dataset(dataset).load(PIXELS)
        assert torch.equal(got[1:], files[1:])
        # Pillow resizes the transparent one where it is read as a file.
        torch.testing.assert_close(got[0], files[0], rtol=0, atol=1.01 / 255)
        assert dataset.loader.__name__ == "default_loader"


@pytest.mark.parametrize("transform", [None, mirrored])
def test_class_names_agree_with_the_folders(vision, root, transform):
    folder = vision.datasets.ImageFolder(root, transform)
    folder.samples = [(path, 12 - label) for path, label in folder.samples]
    folder.class_to_idx = {"boat": 12, "cat": 11, "dog": 10}
    assert class_of_each(rg.Catalog.from_dataset(folder))[::14] == NAMES
    folder.class_to_idx = {"boat": 10, "cat": 11, "dog": 12}
    with pytest.raises(rg.DataError, match="label 12 'dog', but its images lie in 'boat'"):
        rg.Catalog.from_dataset(folder)
    assert rg.Catalog.from_dataset(folder, label=lambda item: item[1]).classes == ["10", "11", "12"]


def test_torchvisions_mnist(vision, tmp_path):
    images = np.stack([np.asarray(picture(key, (28, 28)))[..., 0] for key in KEYS])
    raw = tmp_path / "MNIST/raw"
    raw.mkdir(parents=True)
    for split in ("train", "t10k"):
        head = struct.pack(">4I", 2051, *images.shape)
        (raw / f"{split}-images-idx3-ubyte").write_bytes(head + images.tobytes())
        head = struct.pack(">2I", 2049, len(KEYS))
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(head + bytes(LABELS))
    catalog = rg.Catalog.from_dataset(vision.datasets.MNIST(tmp_path))
    assert catalog.classes == ["0 - zero", "1 - one", "2 - two"]
    assert torch.equal(catalog.load(PIXELS), rg.Catalog.from_arrays(images).load(PIXELS))
