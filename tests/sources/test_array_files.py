"""Files of arrays through `Catalog.open`, the commands and the service."""

import pickle
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import load, save_file

import refgame as rg
from refgame._cli.main import main
from support.helpers import assert_same_batches, picture, write_images
from support.serving import service

KEYS = [f"{label}/{i}.png" for label in range(4) for i in range(5)]
LABELS = np.arange(20) // 5
IMAGES = np.stack([np.asarray(picture(key)) for key in KEYS])
FEATURES = np.random.default_rng(0).standard_normal((20, 3, 7), np.float32)
PIXELS = rg.Pixels(32)


def save(path, **arrays):
    tensors = {k: torch.as_tensor(v) for k, v in arrays.items() if path.suffix[1] in "ps"}
    if path.name == "packed.npz":
        np.savez_compressed(path, **arrays)
    elif path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.update(arrays)
    elif path.suffix == ".pt":
        torch.save(tensors, path, _use_new_zipfile_serialization=path.name != "old.pt")
        try:
            torch.load(path, weights_only=True)
        except pickle.UnpicklingError:
            with pytest.raises(rg.DataError, match=r"format from before torch 1\.6"):
                rg.Catalog.open(path)
            pytest.skip("this torch refuses its old format")
    elif path.suffix == ".safetensors":
        save_file(tensors, path)
    else:
        path.mkdir()
        for name, array in arrays.items():
            np.save(path / name, array)
    return path


NAMES = ["a.npz", "packed.npz", "a.h5", "a.pt", "old.pt", "a.safetensors", "a.folder"]


@pytest.mark.parametrize("name", NAMES)
def test_images_equal_their_files(tmp_path, name):
    files = rg.Catalog.open(write_images(tmp_path / "files", KEYS))
    catalog = rg.Catalog.open(save(tmp_path / name, x=IMAGES, y=LABELS, pose=FEATURES))
    assert (catalog.classes, catalog.labels.tolist()) == (files.classes, files.labels.tolist())
    assert torch.equal(catalog.load(PIXELS), files.load(PIXELS))
    assert np.array_equal(catalog.columns["pose"], FEATURES)


@pytest.mark.parametrize("name", NAMES)
def test_splits_are_joined_and_features_keep_their_values(tmp_path, name):
    train = {"x_train": FEATURES[:12], "y_train": LABELS[:12, None]}
    path = save(tmp_path / name, **train, test_x=FEATURES[12:], test_y=LABELS[12:, None])
    whole = pickle.loads(pickle.dumps(rg.Catalog.open(path)))
    for split, own in (("train", slice(12)), ("test", slice(12, None))):
        part = whole.splits[split]
        assert np.array_equal(part.load(), FEATURES[own])
        assert [int(part.classes[n]) for n in part.labels] == LABELS[own].tolist()
    order = [int(i) + 12 * (split == "test") for split, i in (k.split("/") for k in whole.keys)]
    assert np.array_equal(whole.load(), FEATURES[order])


@pytest.mark.parametrize("name", NAMES)
def test_a_cut_file_is_named(tmp_path, name):
    path = save(tmp_path / name, x=IMAGES)
    file = path / "x.npy" if path.is_dir() else path
    file.write_bytes(file.read_bytes()[:-3000])
    with pytest.raises(rg.DataError, match=f"cannot read .*{name}"):
        rg.Catalog.open(path)


def test_other_ways_to_store_an_array(tmp_path):
    odd = np.asfortranarray(FEATURES.astype(">f4"))
    assert np.array_equal(rg.Catalog.open(save(tmp_path / "a.npz", x=odd)).load(), FEATURES)
    short = torch.tensor(FEATURES).bfloat16()
    for name in ("a.pt", "a.safetensors"):
        assert torch.equal(rg.Catalog.open(save(tmp_path / name, x=short)).load(), short)
    torch.save((short, list("ab" * 10)), tmp_path / "pair.pt")
    pair = rg.Catalog.open(tmp_path / "pair.pt")
    assert (pair.classes, pair.labels.tolist()) == (["a", "b"], [0, 1] * 10)
    assert torch.equal(pair.load(), short)


def test_a_npy_file_finds_the_labels_beside_it(tmp_path):
    folder = save(tmp_path / "a.d", val_clip=FEATURES, val_labels=LABELS, train_labels=LABELS[::-1])
    assert rg.Catalog.open(folder / "val_clip.npy").labels.tolist() == LABELS.tolist()
    (folder / "val_labels.npy").rename(folder / "val_fine_labels.npy")
    with pytest.warns(rg.RefgameWarning, match=r"val_fine_labels.npy.*class_column"):
        assert len(rg.Catalog.open(folder / "val_clip.npy").classes) == 1
    chosen = rg.Catalog.open(folder / "val_clip.npy", class_column="val_fine_labels.npy")
    assert chosen.labels.tolist() == LABELS.tolist()


def test_options_choose_among_arrays(tmp_path):
    path = save(
        tmp_path / "a.h5", clip=FEATURES, dino=-FEATURES, fine_label=LABELS, top_label=-LABELS
    )
    with pytest.raises(rg.DataError, match="'clip', 'dino' with image_column"):
        rg.Catalog.open(path)
    with pytest.raises(rg.DataError, match=r"'fine_label', 'top_label' .* class_column"):
        rg.Catalog.open(path, image_column="dino")
    catalog = rg.Catalog.open(path, image_column="dino", class_column="fine_label", per_class=1)
    assert np.array_equal(catalog.load(), -FEATURES[::5])
    assert list(catalog.columns) == ["clip", "top_label"]


def test_class_names_splits_and_one_hot_labels(tmp_path):
    names, split = ["d", "c", "b", "a"], ["val", "train"] * 10
    path = save(tmp_path / "a.npz", x=FEATURES, y=np.eye(4)[LABELS], classes=names, split=split)
    catalog = rg.Catalog.open(path)
    assert (catalog.classes, catalog.labels.tolist()) == (names, LABELS.tolist())
    assert np.array_equal(catalog.splits["val"].load(), FEATURES[::2])


def test_a_split_may_lack_labels_and_hdf5_links_are_followed(tmp_path):
    save(tmp_path / "labels.h5", y=LABELS)
    h5py = pytest.importorskip("h5py")
    arrays = {"train/x": FEATURES, "train/y": h5py.ExternalLink("labels.h5", "y")}
    splits = rg.Catalog.open(save(tmp_path / "a.h5", **arrays, test_x=FEATURES[:3])).splits
    assert splits["train"].labels.tolist() == LABELS.tolist()
    assert {splits["test"].classes[label] for label in splits["test"].labels} == {"unlabelled"}


def test_unused_arrays_are_named_and_no_pickle_is_run(tmp_path):
    path = save(tmp_path / "a.npz", x=FEATURES, sizes=LABELS[1:], about=np.array({}))
    with pytest.warns(rg.RefgameWarning, match=r"left out.*'sizes \[19\]', 'about"):
        rg.Catalog.open(path)
    torch.save({"x": FEATURES, "code": main}, tmp_path / "a.pt")
    with pytest.raises(rg.DataError, match=r"could run code.*from_arrays"):
        rg.Catalog.open(tmp_path / "a.pt")


def classes_of(catalog):
    return [catalog.classes[label] for label in catalog.labels]


ROWS, TENSOR = torch.tensor(FEATURES[:, 0]), torch.tensor(LABELS)
NUMBERS = list(map(str, LABELS))


@pytest.mark.parametrize(
    "saved",
    [
        list(ROWS),
        list(ROWS.split(8)),
        list(ROWS.split(12)),
        list(ROWS.split(10)),
        list(ROWS.split(2)),
        {"features": list(ROWS.split(10)), "labels": list(TENSOR.split(10))},
        {"features": list(ROWS.split(2)), "labels": list(TENSOR.split(2))},
        {"features": list(ROWS.split(2)), "labels": TENSOR},
        {"features": ROWS, "labels": list(TENSOR.split(8))},
        (list(ROWS.split(5)), list(TENSOR.split(5))),
        list(zip(ROWS.split(5), TENSOR.split(5), strict=True)),
        list(zip(ROWS.split(2), TENSOR.split(2), strict=True)),
        [{"x": x, "y": y} for x, y in zip(ROWS.split(5), TENSOR.split(5), strict=True)],
        dict(enumerate(ROWS.split(5))),
        {"cat": ROWS[:5], "dog": ROWS[5:]},
        {"data": ROWS[:10], "data_2": ROWS[10:]},
        (ROWS[:10], TENSOR[:10], ROWS[10:], TENSOR[10:]),
        dict(zip(KEYS, ROWS, strict=True)),
    ],
)
def test_batches_and_other_pieces_are_not_chosen_among(tmp_path, saved):
    torch.save(saved, tmp_path / "a.pt")
    with pytest.raises(rg.DataError, match=r"concatenate.*from_arrays"):
        rg.Catalog.open(tmp_path / "a.pt")


@pytest.mark.parametrize("names", [range(4), ["ant", "bee"], ["features", "features_1"]])
def test_a_file_for_each_item_class_or_piece_is_refused(tmp_path, names):
    folder = save(tmp_path / "a.d", **{str(name): FEATURES for name in names})
    with pytest.raises(rg.DataError, match=r"each is one item.*each is a class"):
        rg.Catalog.open(folder)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": FEATURES.T, "y": LABELS},
        {"x": FEATURES.T, "fine_label": LABELS},
        {"x": FEATURES, "y": LABELS[None]},
        {"x": FEATURES, "labels": LABELS[1:]},
        {"x": FEATURES, "labels": LABELS.astype(object)},
        {"x_train": FEATURES, "y_train": LABELS, "x_test": FEATURES, "y_test": LABELS[1:]},
        {"x_train": FEATURES[:9], "x_test": FEATURES[9:], "y": LABELS},
    ],
)
def test_labels_need_one_value_for_each_item(tmp_path, arrays):
    path = save(tmp_path / "a.npz", **arrays)
    with pytest.raises(rg.DataError, match=r"a label for each item.*class_column=False"):
        rg.Catalog.open(path)
    with pytest.warns(rg.RefgameWarning, match="left out"):
        assert rg.Catalog.open(path, class_column=False).classes == ["all"]


def test_labels_in_another_order_are_refused(tmp_path):
    ids = np.array(KEYS)
    save(tmp_path / "a.npz", x=FEATURES, ids=ids)
    save(tmp_path / "b.npz", y=LABELS[::-1], ids=ids[::-1])
    with pytest.raises(rg.DataError, match="'a/ids' and 'b/ids' list the items in different"):
        rg.Catalog.open(tmp_path)
    by_key = dict(zip(ids[::-1], LABELS[::-1], strict=True))
    assert classes_of(rg.Catalog.from_arrays(FEATURES, by_key, keys=ids)) == NUMBERS


@pytest.mark.parametrize("prefix", ["", "train_"])
@pytest.mark.parametrize("labels", ["labels.pt", "y.npy"])
def test_any_file_of_one_array_finds_the_labels_beside_it(tmp_path, prefix, labels):
    torch.save(ROWS, path := tmp_path / f"{prefix}features.pt")
    (tmp_path / f"{prefix}labels.csv").write_text("0")
    with pytest.warns(rg.RefgameWarning, match=r"one class.*labels\.csv"):
        keys = rg.Catalog.open(path).keys
    if labels.endswith("pt"):
        torch.save(TENSOR, tmp_path / (prefix + labels))
    else:
        np.save(tmp_path / (prefix + labels), LABELS)
    for chosen in (None, prefix + labels):
        catalog = rg.Catalog.open(path, class_column=chosen)
        assert (classes_of(catalog), catalog.keys) == (NUMBERS, keys)


def test_both_a_file_and_its_arrays_may_name_the_split(tmp_path):
    for split in ("train", "test"):
        arrays = {f"{split}_set_x": IMAGES, f"{split}_set_y": LABELS, "list_classes": list("dcba")}
        save(tmp_path / f"{split}_pets.h5", **arrays)
    splits = rg.Catalog.open(tmp_path).splits
    assert [classes_of(splits[name])[::5] for name in ("train", "test")] == [list("dcba")] * 2


def test_class_names_must_be_those_of_the_labels(tmp_path):
    for labels in (LABELS + 1, LABELS % 2 * 2 - 1):
        with pytest.raises(rg.DataError, match="but the class names"):
            rg.Catalog.open(save(tmp_path / "a.npz", x=FEATURES, y=labels, classes=list("abcd")))
    levels = {"fine_labels": LABELS, "coarse_labels": LABELS // 2}
    path = save(tmp_path / "b.npz", x=FEATURES, **levels, fine_label_names=list("dcba"))
    assert rg.Catalog.open(path, class_column="fine_labels").classes == list("dcba")
    with pytest.warns(rg.RefgameWarning, match="left out.*fine_label_names"):
        assert rg.Catalog.open(path, class_column="coarse_labels").classes == ["0", "1"]
    path = save(tmp_path / "c.npz", x=FEATURES[:3], y=[2, 0, 1], classes=list("abc"))
    assert classes_of(rg.Catalog.open(path)) == list("cab")


def test_views_and_instances_are_arrays_too(tmp_path):
    views, instances = ["photo", "sketch"] * 10, np.arange(20) // 2
    catalog = rg.Catalog.open(save(tmp_path / "a.npz", x=IMAGES, view=views, instance=instances))
    assert catalog.views.tolist() == [0, 1] * 10
    assert catalog.instances.tolist() == instances.tolist()


def test_what_an_hdf5_file_points_to_is_read_or_missed(tmp_path):
    h5py = pytest.importorskip("h5py")
    part = save(tmp_path / "part.h5", x=FEATURES)
    layout = h5py.VirtualLayout(FEATURES.shape, "f4")
    layout[:] = h5py.VirtualSource("part.h5", "x", FEATURES.shape)
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    links = {"train": h5py.ExternalLink("part.h5", "/"), "again": h5py.SoftLink("/")}
    save(tmp_path / "linked.h5", **links)
    for name in ("virtual.h5", "linked.h5"):
        assert np.array_equal(rg.Catalog.open(tmp_path / name).load(), FEATURES)
    part.unlink()
    for name in ("virtual.h5", "linked.h5"):
        with pytest.raises(rg.DataError, match=r"part\.h5"):
            rg.Catalog.open(tmp_path / name)
    with h5py.File(tmp_path / "virtual.h5") as file, pytest.raises(rg.DataError, match="missing"):
        rg.Catalog.from_arrays(file["x"])


def test_a_npz_past_the_limit_is_refused_before_it_is_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("x.npy", "w") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (2**24, 2**24)}
            np.lib.format.write_array_header_1_0(file, header)
            file.write(bytes(100_000))
        archive.getinfo("x.npy").file_size = 2**51
    with pytest.raises(rg.DataError, match=r"half the free memory.*np\.savez"):
        rg.Catalog.open(tmp_path / "a.npz")


def test_a_file_that_is_written_anew_is_noticed(tmp_path):
    catalog = rg.Catalog.open(path := save(tmp_path / "a.npz", x=IMAGES))
    save(path, x=IMAGES[:1])
    with pytest.raises(rg.DataError, match="has changed"):
        catalog.load()


def test_the_commands(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spoilt = FEATURES.copy()
    spoilt[3, 0, 0], spoilt[5] = np.nan, spoilt[4]
    save(tmp_path / "a.npz", images=IMAGES, clip=spoilt, labels=LABELS)

    def run(line):
        return main(line.split()), "".join(capsys.readouterr())

    for command in ("inspect", "check", "preview", "freeze -o games.csv", "cache build"):
        assert run(f"{command} a.npz")[0] == 0
    assert "features  float32 [3, 7]" in run("inspect a.npz --image-column clip")[1]
    assert "no images to show" in run("preview a.npz --image-column clip")[1]
    status, text = run("check a.npz --image-column clip")
    assert status == 1
    assert "NaN or infinity: 3\nduplicates: 4 = 5\n" in text


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    pytest.importorskip("fastapi")
    folder, short = tmp_path_factory.mktemp("served"), torch.tensor(FEATURES).bfloat16()
    paths = {
        "images": save(folder / "a.h5", x=IMAGES, y=LABELS),
        "features": save(folder / "a.safetensors", x=short, y=LABELS, size=LABELS * 2),
        "other": save(folder / "b.safetensors", x=short, negated=-short, y=LABELS),
    }
    flags = ["--pixels=32", "--image-column=other=negated"]
    with service(*(f"{name}={path}" for name, path in paths.items()), *flags) as running:
        yield running.wait(), paths


@pytest.mark.parametrize("name", ["images", "features"])
def test_the_service_gives_the_same_batches(served, name):
    server, paths = served
    options = {"pixels": rg.Pixels(32, dtype=torch.uint8)} if name == "images" else {}
    local, remote = (
        rg.GameLoader(catalog, rg.Game(4), 5, device="cpu", **options)
        for catalog in (rg.Catalog.open(paths[name]), rg.Catalog.connect(server.url, name))
    )
    first = local.batch(0)
    assert_same_batches(local, remote)
    reply = load(server.request(f"/v1/datasets/{name}/batches/0?batch_size=5")[2])
    assert reply["candidates"].dtype == first.candidates.dtype
    assert torch.equal(reply["candidates"], first.candidates)


def test_served_features_that_do_not_fit_are_not_told_to_shrink(served):
    catalog = rg.Catalog.connect(served[0].url, "features", memory=50, cache_dir=None)
    said = r"fetched again .* vectors take .* To keep them, raise [^;]*; or turn the disk [^;]*$"
    with pytest.warns(rg.RefgameWarning, match=said):
        list(rg.GameLoader(catalog, rg.Game(4), 5, games=200, device="cpu"))


def test_served_features_take_no_pixels(served):
    server, _ = served
    for route in ("batches/0?dtype=float32", "batches/0?mean=1", "preview.png"):
        assert server.request(f"/v1/datasets/features/{route}")[0] == 422
    # As a client that knows only images would ask.
    status, _, body = server.request("/v1/datasets/features/images?size=128", '{"items": [0]}')
    assert (status, b"features keep their values" in body) == (422, True)
    assert b"features of bfloat16 [3, 7]" in server.request("/")[2]
    assert rg.Catalog.connect(server.url, "features").columns["size"][-1] == 6
    prints = {server.request(f"/v1/datasets/{n}")[1]["Refgame-Fingerprint"] for n in served[1]}
    assert len(prints) == 3


def test_the_service_takes_a_choice_of_array(served):
    plain, negated = (rg.Catalog.connect(served[0].url, n).load() for n in ("features", "other"))
    assert torch.equal(negated, -plain)
