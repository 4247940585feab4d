"""Nothing is left out, and no label is lost or invented, in silence."""

import json
import os
import warnings

import pyarrow
import pyarrow.parquet
import pytest

import refgame as rg
from refgame._cli.main import main
from support.helpers import write_images
from support.shards import assert_pictures, classes_of, embedded, png, write_tar
from support.texts import AS_SAVED

PETS = ["cat/1.png", "cat/2.png", "dog/1.png", "dog/2.png"]


def opened(root, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return rg.Catalog.open(root, **options), [str(warning.message) for warning in caught]


def write_table(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def write_shard(path, fields, key="s{}"):
    """Four samples. A field with no function is the picture of the sample's number."""
    members = {
        f"{key.format(n)}.{field}": str(value(n)).encode() if value else png(str(n))
        for n in range(4)
        for field, value in fields.items()
    }
    write_tar(path, members)


def parity(number):
    return number % 2


def sizes(catalog):
    return {name: len(part) for name, part in catalog.splits.items()}


def test_one_warning_accounts_for_all_other_files(tmp_path, capsys, monkeypatch):
    others = ["labels.csv", "more.npy", "cat/9", *(f"boxes/{n}.xml" for n in range(7))]
    litter = ["README.md", "LICENSE-MIT", "data.sha256", "MD5SUMS", ".gitattributes", "get.sh"]
    write_images(tmp_path, PETS).joinpath("boxes").mkdir()
    for name in others + litter:
        (tmp_path / name).write_text("x")
    monkeypatch.setattr("refgame._runtime.stamps.Stamp.is_settled", lambda *_: True)
    catalog, (warning,) = opened(tmp_path)
    assert list(catalog.keys) == PETS
    assert all(repr(name) in warning for name in others[:8])
    assert "7 files" in warning
    assert "and 2 more" in warning
    assert "open that file" in warning
    assert not any(name in warning for name in litter)

    monkeypatch.setattr("refgame._sources.scan_cache.scan", None)  # The cached scan must serve.
    assert opened(tmp_path)[1] == [warning]
    assert main(["inspect", str(tmp_path)]) == 0
    shown = capsys.readouterr().out
    assert all(line in shown for line in [*warning.splitlines(), "litter    6 "])


def test_a_refusal_names_what_is_there(tmp_path):
    (tmp_path / "all.7z").write_text("x")
    with pytest.raises(rg.DataError, match=r"found 'all.7z'. Extract"):
        rg.Catalog.open(tmp_path)
    write_tar(tmp_path / "a.tar", {"0.img": png("0"), "0.cls": b"1"})
    with pytest.raises(rg.DataError, match=r"the fields 'img', 'cls'.*image_column"):
        rg.Catalog.open(tmp_path / "a.tar")
    assert list(rg.Catalog.open(tmp_path / "a.tar", image_column="img").keys) == ["a.tar/0.img"]


def test_files_without_images_do_not_hide_the_folders(tmp_path):
    write_tar(write_images(tmp_path, PETS) / "boxes.tar", {"1.xml": b"x"})
    write_table(tmp_path / "scores.parquet", hash=[b"1234"])
    catalog, (warning,) = opened(tmp_path)
    assert list(catalog.keys) == PETS
    assert "'boxes.tar', 'scores.parquet'" in warning


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["cat/images", "dog/images"], "top_folders"),
        (["JPEGImages"], "kinds of file"),
        (["cat", "dog", "test"], "'test' count as classes, but name splits"),
        (["batch_1", "batch_2"], "batch numbers"),
        (["images_001", "images_002"], "batch numbers"),
        (["00000", "00001"], "batch numbers"),
    ],
)
def test_doubtful_classes_get_a_warning_that_the_layout_settles(tmp_path, folders, message):
    write_images(tmp_path, [f"{name}/{name[-5:]}0007.png" for name in folders])
    (warning,) = opened(tmp_path)[1]
    assert message in warning
    assert rg.Catalog.open(tmp_path, layout="folders").classes == folders


@pytest.mark.parametrize(
    "names", [["0", "1"], ["00001", "00002"], ["n01", "n02"], ["mask", "no_mask"]]
)
def test_ordinary_classes_are_not_doubted(tmp_path, names):
    write_images(tmp_path, [f"{name}/7.png" for name in names])
    assert rg.Catalog.open(tmp_path).classes == sorted(names)


@pytest.mark.parametrize("test", [["bee", "cow"], ["ant", "bee"], ["asp", "bee"], ["cow"]])
def test_splits_with_other_classes_number_them_alike(tmp_path, test):
    train = ["ant", "bee", "cow"]
    write_images(tmp_path, [f"train/{c}/1.png" for c in train] + [f"test/{c}/1.png" for c in test])
    catalog, warnings = opened(tmp_path)
    assert not warnings
    for name, classes in (("train", train), ("test", test)):
        assert [catalog.classes[label] for label in catalog.splits[name].labels] == classes
        assert catalog.splits[name].classes == catalog.classes


def test_a_class_that_the_splits_spell_differently_gets_a_warning(tmp_path):
    write_images(tmp_path, ["train/ant/1.png", "train/bee/1.png", "test/Ant/1.png"])
    (warning,) = opened(tmp_path)[1]
    assert "'Ant', 'ant'" in warning
    rg.Catalog.open(tmp_path, classes=["ant", "bee"])


@pytest.mark.parametrize("key", ["s{}", "im{0}_jpg.rf.a{0}", "same.{}"])
@pytest.mark.parametrize("field", ["cls", "output.cls", "label.cls", "cls.txt", "label.json"])
def test_a_samples_class_is_found(tmp_path, key, field):
    write_shard(tmp_path / "a.tar", {"input.png": None, field: parity, "txt": str}, key)
    for class_column in (None, field):
        catalog = rg.Catalog.open(tmp_path, class_column=class_column)
        assert classes_of(catalog) == list("0101")
        assert {n: v.tolist() for n, v in catalog.columns.items()} == {"txt": list("0123")}
    assert_pictures(catalog, "0123")


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"fine.cls": parity, "coarse.cls": str}, "fine.cls"),
        ({"meta.json": lambda n: json.dumps({"species": n % 2})}, "species"),
    ],
)
def test_doubtful_labels_in_a_sample_need_a_choice(tmp_path, fields, name):
    write_shard(tmp_path / "a.tar", {"png": None} | fields)
    with pytest.raises(rg.DataError, match=f"'{name}'.*class_column"):
        rg.Catalog.open(tmp_path)
    assert classes_of(rg.Catalog.open(tmp_path, class_column=name)) == list("0101")
    assert rg.Catalog.open(tmp_path, class_column=False).classes == ["all"]


def test_unused_fields_and_members_are_named(tmp_path):
    members = {"0.png": png("0"), "0.skeleton.png": png("1"), "0.npy": b"", "1.cls": b"1"}
    write_tar(tmp_path / "a.tar", members | {"0.cls": b"1", "README.md": b""})
    catalog, (warning,) = opened(tmp_path)
    assert list(catalog.keys) == ["a.tar/0.png"]
    assert "'skeleton.png', 'npy'" in warning
    assert "1 member, as their samples have no image: 'a.tar/1.cls'" in warning


def test_only_a_whole_split_may_lack_classes(tmp_path):
    write_shard(tmp_path / "train-0.tar", {"png": None, "cls": parity})
    write_shard(tmp_path / "test-0.tar", {"png": None})
    test = rg.Catalog.open(tmp_path, cache_dir=None).splits["test"]
    os.chmod(tmp_path / "test-0.tar", 0o600)
    assert set(classes_of(test)) == {"unlabelled"}
    assert_pictures(test, "0123")
    write_shard(tmp_path / "train-1.tar", {"png": None})
    with pytest.raises(
        rg.DataError, match=r"train-1.tar, member s0.png: the class is miss.*class_column"
    ):
        rg.Catalog.open(tmp_path)


def test_img2dataset_keeps_a_table_beside_each_shard(tmp_path):
    write_shard(tmp_path / "00000.tar", {"png": None, "json": lambda n: f'{{"label": {n % 2}}}'})
    write_table(tmp_path / "00000.parquet", key=["s0"], label=[0])
    (tmp_path / "00000_stats.json").write_text("{}")
    assert classes_of(rg.Catalog.open(tmp_path)) == list("0101")
    write_shard(tmp_path / "00000.tar", {"png": None, "txt": str})
    assert "'00000.parquet'" in opened(tmp_path)[1][0]


@pytest.mark.parametrize("name", ["jpg", "content"])
def test_parquet_images_may_be_plain_bytes(tmp_path, name):
    columns = {"hash": [b"12", b"34"], name: [png("0"), png("1")], "label": ["b", "a"], "n": [5, 6]}
    write_table(tmp_path / "a.parquet", **columns)
    write_table(tmp_path / "0.parquet", mean=[1.0])
    catalog, (warning,) = opened(tmp_path)
    assert (classes_of(catalog), catalog.columns["n"].tolist()) == (["b", "a"], [5, 6])
    assert all(name in warning for name in ("'hash'", "'0.parquet'"))
    assert_pictures(catalog, "01")


def test_image_column_chooses_the_photo_and_its_sketches(tmp_path):
    write_table(tmp_path / "a.parquet", left=embedded("01"), right=embedded("23"))
    with pytest.raises(rg.DataError, match=r"'left', 'right'. Choose one with image_column"):
        rg.Catalog.open(tmp_path)
    assert_pictures(opened(tmp_path, image_column="right")[0], "23")
    assert rg.Catalog.open(tmp_path, image_column="right,left").views.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["data/train", "data/extra", "data/test_hard"], ["extra", "test_hard", "train"]),
        (["en/train", "en/test_a", "en/test_b"], ["test_a", "test_b", "train"]),
        (["mnist_train", "mnist_test"], ["test", "train"]),
        (["train/a", "train/b", "val/a"], ["train", "val"]),
        (["photos"], []),
    ],
)
def test_shards_name_their_splits(tmp_path, names, splits):
    for name in names:
        write_table(tmp_path / f"{name}-00000-of-00001.parquet", image=embedded("0"))
    assert list(rg.Catalog.open(tmp_path).splits) == splits


@pytest.mark.parametrize(
    ("names", "message"),
    [(["en/train", "fr/train"], "'en', 'fr' .* configurations"), (["train0", "x"], "in no split")],
)
def test_shards_that_may_not_belong_together_get_a_warning(tmp_path, names, message):
    for name in names:
        write_table(tmp_path / f"{name}.parquet", image=embedded("0"))
    with pytest.warns(rg.RefgameWarning, match=message):
        rg.Catalog.open(tmp_path)
    assert len(rg.Catalog.open(tmp_path, layout="parquet")) == 2


def write_metadata(folder, kind, **columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if kind == "parquet":
        write_table(folder / "metadata.parquet", **columns)
    elif kind == "jsonl":
        (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    else:
        lines = [columns, *(map(str, row.values()) for row in rows)]
        (folder / "metadata.csv").write_text("\n".join(map(",".join, lines)))


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("above", ["", "data/"])
def test_metadata_gives_classes_splits_and_columns(tmp_path, kind, above):
    keys = [
        f"{above}{split}/{name}" for split in ("test", "train") for name in ("a.png", "x/b.png")
    ]
    write_images(tmp_path, keys)
    for split, ages in (("test", [2, 1]), ("train", [4, 3])):
        columns = {"file_name": ["./x/b.png", "a.png"], "label": [9, 10], "age": ages}
        write_metadata(tmp_path / above / split, kind, **columns)
    for _ in range(2):
        catalog = rg.Catalog.open(tmp_path)
        assert (catalog.classes, catalog.labels.tolist()) == (["9", "10"], [1, 0, 1, 0])
        assert sizes(catalog) == {"test": 2, "train": 2}
        assert {n: v.tolist() for n, v in catalog.columns.items()} == {"age": [1, 2, 3, 4]}
    assert_pictures(catalog.splits["train"], keys[2:])
    assert len(rg.Catalog.open(tmp_path / above / "test" / f"metadata.{kind}")) == 2


def test_one_metadata_file_may_list_all_splits(tmp_path):
    keys = ["data/test/1.png", "data/train/1.png"]
    write_metadata(write_images(tmp_path, keys), "csv", file_name=keys, label="aa")
    assert sizes(rg.Catalog.open(tmp_path)) == {"test": 1, "train": 1}


def test_metadata_and_images_that_disagree_are_named(tmp_path):
    write_metadata(write_images(tmp_path, PETS), "csv", file_name=[PETS[0], "x.png"], label="ab")
    catalog, (warning, skipped) = opened(tmp_path, on_error="skip")
    assert list(catalog.keys) == PETS[:1]
    assert "3 images, as no metadata file lists them" in warning
    assert "'x.png'" in skipped


def test_metadata_without_classes_leaves_those_of_the_folders(tmp_path):
    write_metadata(write_images(tmp_path, PETS), "jsonl", file_name=PETS[1:], text="abc")
    catalog = rg.Catalog.open(tmp_path)
    assert (catalog.classes, list(catalog.columns["text"])) == (["cat", "dog"], ["", *"abc"])
    write_metadata(tmp_path, "jsonl", file_name=PETS, species="abab")
    assert rg.Catalog.open(tmp_path).classes == ["cat", "dog"]
    assert classes_of(rg.Catalog.open(tmp_path, class_column="species")) == list("abab")


def test_a_table_called_metadata_may_hold_the_images_itself(tmp_path):
    write_table(tmp_path / "metadata.parquet", image=embedded("01"), label=[0, 1])
    for root in (tmp_path, tmp_path / "metadata.parquet"):
        assert_pictures(rg.Catalog.open(root), "01")


def test_damaged_metadata_is_named(tmp_path):
    (write_images(tmp_path, PETS) / "metadata.jsonl").write_text('{"file_name": "cat/1.png"}\n{')
    assert "line 2: it is not JSON" in opened(tmp_path)[1][0]
    with pytest.raises(rg.DataError, match="line 2"):
        rg.Catalog.open(tmp_path, layout="metadata")


def test_metadata_may_pair_photos_with_sketches(tmp_path):
    columns = {"photo_file_name": PETS[:2], "sketch_file_name": PETS[:1:-1], "label": "aa"}
    write_metadata(write_images(tmp_path, PETS), "csv", **columns)
    catalog = rg.Catalog.open(tmp_path)
    assert (catalog.views.tolist(), catalog.instances.tolist()) == ([0, 0, 1, 1], [0, 1, 1, 0])


LISTED = ["a b/1 2.png", "a b/3.png"]
LISTS = {
    "spaces": ("a b/1 2.png 7\na b/3.png  5\n", ["7", "5"]),
    "names": ("a b/1 2.png polar bear\na b/3.png cat\n", ["polar bear", "cat"]),
    "commas": ("a b/1 2.png, 7\na b/3.png, 5\n", ["7", "5"]),
    "tabs": ("# Made by hand\na b/1 2.png\t7\n\na b/3.png\t5\n", ["7", "5"]),
    "label first": ("7,a b/1 2.png\n5,a b/3.png\n", ["7", "5"]),
    "paths alone": ("a b/1 2.png\na b/3.png\n", ["a b", "a b"]),
    "ids": ("a b/1 2,7\na b/3,5\n", ["7", "5"]),
    "ids with a header": ("id,label\n1 2,7\n3,5\n", ["7", "5"]),
    "any header": ("row,Bild,label\n0,a b/1 2.png,7\n1,a b/3.png,5\n", ["7", "5"]),
    "a header with spaces": ("path label\n1 2.png 7\n3.png 5\n", ["7", "5"]),
}


@pytest.mark.parametrize("form", AS_SAVED)
@pytest.mark.parametrize("kind", LISTS)
def test_lists_as_people_write_them(tmp_path, kind, form):
    text, classes = LISTS[kind]
    (write_images(tmp_path, LISTED, size=(2, 2)) / "train.txt").write_bytes(AS_SAVED[form](text))
    catalog = rg.Catalog.open(tmp_path / "train.txt", cache_dir=None)
    assert (list(catalog.keys), classes_of(catalog)) == (LISTED, classes)


def test_missing_labels_are_pointed_out(tmp_path):
    write_images(tmp_path, ["images/1.png", "images/2.png"])
    (listing := tmp_path / "a.txt").write_text("images/1.png\nimages/2.png\n")
    assert "'images' count as classes" in opened(listing)[1][0]
    assert rg.Catalog.open(listing, class_column=False).classes == ["all"]
    listing.write_text("images/1.png,\nimages/2.png,3\n")
    with pytest.raises(rg.DataError, match="line 1: the class is missing"):
        rg.Catalog.open(listing)
    write_metadata(tmp_path / "images", "jsonl", file_name=["1.png", "2.png"], label=[None, 1])
    with pytest.raises(rg.DataError, match="jsonl, line 1: the class is missing"):
        rg.Catalog.open(tmp_path / "images")


def test_a_list_with_several_labels_needs_a_choice(tmp_path):
    (write_images(tmp_path, PETS) / "a.txt").write_text("cat/1.png 0 5\ndog/1.png 1 6\n")
    assert "class_column='#2', or one of '#3'" in opened(tmp_path / "a.txt")[1][0]
    catalog = rg.Catalog.open(tmp_path / "a.txt", class_column="#3")
    assert (catalog.classes, catalog.columns["#2"].tolist()) == (["5", "6"], [0, 1])


def test_a_lists_folder_is_found_but_never_guessed(tmp_path):
    write_images(tmp_path, ["train_images/1.png", "test_images/1.png", "both/2.png", "both/2.jpg"])
    for name, text in {"train": "1", "other": "1", "two": "2"}.items():
        (tmp_path / f"{name}.csv").write_text(f"image_id,label\n{text},cat\n")
    assert list(rg.Catalog.open(tmp_path / "train.csv").keys) == ["train_images/1.png"]
    with pytest.raises(rg.DataError, match=r"in each of .*test_images.*train_images"):
        rg.Catalog.open(tmp_path / "other.csv")
    with pytest.raises(rg.DataError, match=r"line 2: '2' could be any of .*2.jpg.*2.png"):
        rg.Catalog.open(tmp_path / "two.csv")


def test_a_manifests_refusals_name_the_columns_and_the_line(tmp_path):
    manifest = write_images(tmp_path, PETS) / "a.csv"
    manifest.write_text("left,right,label\ncat/1.png,cat/2.png,a\n")
    with pytest.raises(rg.DataError, match=r"'left', 'right'. Choose one with image_column"):
        rg.Catalog.open(manifest)
    assert list(rg.Catalog.open(manifest, image_column="right").keys) == ["cat/2.png"]
    with pytest.raises(rg.DataError, match=r"no column 'middle'.*'left', 'right'"):
        rg.Catalog.open(manifest, image_column="middle")
    manifest.write_text("path,instance,view\ncat/1.png,,photo\ncat/2.png,1,sketch\n")
    with pytest.raises(rg.DataError, match=r"blank in .*a.csv, line 2"):
        rg.Catalog.open(manifest)


@pytest.mark.parametrize(
    ("photos", "sketches", "layout"),
    [
        ("photo", "sketch", "auto"),
        ("real", "quickdraw", "unpaired"),
        ("x/QuickDraw_images_final", "x/QuickDraw_sketches_final", "unpaired"),
    ],
)
def test_sketches_may_match_by_class_alone(tmp_path, photos, sketches, layout):
    drawn = [f"{sketches}/{name}/d{n}.png" for name in ("cat", "dog") for n in range(3)]
    write_images(tmp_path, drawn + [f"{photos}/{key}" for key in PETS])
    if layout != "auto":
        assert "layout='unpaired'" in opened(tmp_path)[1][0]
    catalog = rg.Catalog.open(tmp_path, layout=layout, on_error="skip")
    info = rg.GameLoader(catalog, rg.Game(2, match="class"), 6).batch(0)
    senders, candidates = (info.info[name].cpu() for name in ("sender_index", "candidate_index"))
    targets = candidates[range(6), info.target.cpu()]
    assert sorted(catalog.keys[item] for item in senders.tolist()) == drawn
    assert catalog.labels[senders].tolist() == catalog.labels[targets].tolist()
    assert not catalog.views[candidates].any()
    with pytest.raises(rg.OptionError, match="match='class'"):
        rg.GameLoader(catalog, rg.Game(2), 2)
    assert sorted(rg.Catalog.open(tmp_path, layout=layout, per_class=1).views) == [0, 0, 1, 1]
    assert main(["check", str(tmp_path), "--layout", layout]) == 0


def test_a_manifest_without_instances_matches_by_class(tmp_path):
    manifest = write_images(tmp_path, PETS) / "a.csv"
    manifest.write_text("path,class,view\ncat/1.png,cat,photo\ncat/2.png,cat,sketch\n")
    assert rg.Catalog.open(manifest).views.tolist() == [0, 1]


def _labelled_by_metadata(root):
    write_metadata(write_images(root, PETS), "csv", file_name=PETS[1:], label="xyx")


def _labelled_by_a_field(root):
    write_shard(root / "a.tar", {"input.png": None, "output.cls": parity})


def _with_skeletons(root):
    write_shard(root / "a.tar", {"png": None, "skeleton.png": None, "cls": parity})


def _with_two_tests(root):
    for split in ("train", "test_a", "test_b"):
        path = root / f"data/{split}-00000-of-00001.parquet"
        write_table(path, image=embedded("01"), label=[0, 1])


def _without_pairs(root):
    write_images(root, [f"photo/{key}" for key in PETS] + ["sketch/cat/x.png"])


# How each is written, the documented way back, and the fingerprint that refgame 0.1 gave.
UPGRADES = [
    (_labelled_by_metadata, {"layout": "folders"}, "", "3dac1b551c309f3b"),
    (_labelled_by_a_field, {"class_column": False}, "", "53fcd18acd5acde8"),
    (_with_skeletons, {"image_column": "png,skeleton"}, "", "3f77740c28a737b7"),
    (_with_two_tests, {}, "/test", "18c8ddf69a0321d7"),
    (_without_pairs, {"layout": "sketchy", "on_error": "skip"}, "", "caeee411b35701bc"),
    (_without_pairs, {}, "photo/", "caeee411b35701bc"),
]


@pytest.mark.parametrize(("write", "options", "part", "fingerprint"), UPGRADES)
def test_a_corrected_catalog_has_a_way_back(tmp_path, write, options, part, fingerprint):
    write(tmp_path)
    catalog = opened(tmp_path, **options)[0]
    assert catalog.select([part in key for key in catalog.keys])._table.fingerprint == fingerprint
