import json
import os
import pickle
import unicodedata

import pyarrow
import pyarrow.parquet
import pytest

import refgame as rg
from refgame._cli.main import main
from support.games import instance_groups
from support.helpers import write_images
from support.shards import assert_pictures, classes_of, embedded, png, write_tar
from support.texts import AS_SAVED


def test_litter_is_ignored(tmp_path):
    litter = ["a/._1.png", "__MACOSX/a/1.png", "a/.ipynb_checkpoints/1-checkpoint.png"]
    write_images(tmp_path, ["a/1.png", *litter])
    for name in (".DS_Store", "a/Thumbs.db", "a/notes.txt"):
        (tmp_path / name).write_text("not an image")
    os.mkfifo(tmp_path / "a/pipe.png")
    assert list(rg.Catalog.open(tmp_path).keys) == ["a/1.png"]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_names_give_the_same_order_in_either_unicode_form(tmp_path, form):
    keys = ["f [1]/x (2).png", "é/z.png", "é/é.png", "ü/a/*.png"]
    stored = [unicodedata.normalize(form, key) for key in keys]
    catalog = rg.Catalog.open(write_images(tmp_path, stored))
    assert (list(catalog.keys), catalog.classes) == (stored, ["f [1]", "é", "ü/a"])
    assert_pictures(catalog, stored)


def test_links_are_followed_but_not_round_in_circles(tmp_path):
    root = write_images(tmp_path, ["data/a/1.png", "elsewhere/2.png"]) / "data"
    links = {"b": "../elsewhere", "a/3.png": "1.png", "a/up": "..", "a/out": "../..", "me": "me"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    with pytest.warns(rg.RefgameWarning, match="links lead nowhere: 'me'"):
        assert list(rg.Catalog.open(root).keys) == ["a/1.png", "a/3.png", "b/2.png"]


def test_nothing_is_written_into_the_data_set(tmp_path):
    before = sorted(write_images(tmp_path, ["a/1.png", "b/2.png"]).rglob("*"))
    assert_pictures(rg.Catalog.open(tmp_path, on_error="skip"), ["a/1.png", "b/2.png"])
    assert sorted(tmp_path.rglob("*")) == before


def test_nested_folders_are_classes_by_path_or_by_top_folder(tmp_path):
    write_images(tmp_path, ["fruit/apple/1.png", "fruit/pear/1.png", "milk/1.png"])
    assert rg.Catalog.open(tmp_path).classes == ["fruit/apple", "fruit/pear", "milk"]
    assert rg.Catalog.open(tmp_path, layout="top_folders").classes == ["fruit", "milk"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["x/cat/1.png", "x/dog/1.png", "y/cat/1.png", "y/dog/1.png"], "'x/cat', 'y/cat' count as"),
        (
            ["images/train/1.png", "images/val/1.png"],
            "'images/train', 'images/val' count as classes",
        ),
        (["trainA/1.png", "test_images/1.png"], "if they are splits or views"),
        (["1.png", "2.png", "a/1.png"], "counts as flat"),
        (["train/a/1.png", "test/1.png", "test/2.png"], "do not follow the 'folders' layout"),
        (["a/1.png", "a/2.tga"], "none of avif.*'a/2.tga'"),
    ],
)
def test_likely_mistakes_get_a_warning(tmp_path, keys, message):
    with pytest.warns(rg.RefgameWarning, match=message):
        rg.Catalog.open(write_images(tmp_path, keys))


def test_train_val_and_test_are_splits(tmp_path):
    keys = [
        f"{s}/{c}/{n}.png" for s in ("test", "train", "val") for c in ("cat", "dog") for n in "12"
    ]
    catalog = rg.Catalog.open(write_images(tmp_path, keys), per_class=1)
    assert catalog.classes == ["cat", "dog"]
    assert list(catalog.splits) == ["test", "train", "val"]
    assert_pictures(catalog.splits["val"], ["val/cat/1.png", "val/dog/1.png"])


def test_a_train_may_be_a_class(tmp_path):
    catalog = rg.Catalog.open(write_images(tmp_path, ["bus/1.png", "train/1.png"]))
    assert (catalog.classes, catalog.splits) == (["bus", "train"], {})


@pytest.mark.parametrize("inside", ["", "256x256"])
def test_official_sketchy_has_one_variant_and_no_invalid_sketch(tmp_path, inside):
    names = {"photo": ["cat/n_1.jpg"], "sketch": [f"cat/n_1-{n}.png" for n in (1, 2, 3)]}
    variants = ["tx_000000000000", "tx_000100000000"]
    write_images(
        tmp_path, [f"256x256/{v}/{tx}/{n}" for v in names for tx in variants for n in names[v]]
    )
    (tmp_path / "info").mkdir()
    (tmp_path / "info/invalid-pose.txt").write_bytes(b"n_1-1\r\n")
    (tmp_path / "info/invalid-error.txt").write_text("n_9-1\nn_1-3")
    catalog = rg.Catalog.open(tmp_path / inside)
    assert catalog.classes == ["cat"]
    assert [
        [key.removeprefix("256x256/") for key in keys] for keys in instance_groups(catalog)
    ] == [["photo/tx_000000000000/cat/n_1.jpg", "sketch/tx_000000000000/cat/n_1-2.png"]]


def test_a_flat_folder_has_one_class(tmp_path):
    catalog = rg.Catalog.open(write_images(tmp_path, ["1.png", "2.png"]))
    assert (catalog.layout, catalog.classes) == ("flat", ["all"])
    assert_pictures(catalog, catalog.keys)


def test_qmul_pairs(tmp_path):
    groups = [
        ["ShoeV2_photo/12.png", "ShoeV2_sketch/12_1.png", "ShoeV2_sketch/12_2.png"],
        ["ShoeV2_photo/12_1.png", "ShoeV2_sketch/12_1_1.png"],
    ]
    catalog = rg.Catalog.open(write_images(tmp_path, [key for keys in groups for key in keys]))
    assert (catalog.layout, catalog.classes, instance_groups(catalog)) == (
        "qmul",
        ["ShoeV2"],
        groups,
    )


MANIFEST = """\
Path,note,class,instance,view,split
é/s1.png,x,10,1,sketch,train
b/p1.png,,10,1,Photo,train
b/p2.png,,9,1,photo,train
"b/p3.png",,9,,photo,val
"""
LISTED = ["b/p1.png", "b/p2.png", "b/p3.png", "é/s1.png"]


@pytest.mark.parametrize("form", AS_SAVED)
@pytest.mark.parametrize("title", ["", "Images of 2024\n"])
def test_a_manifest_as_people_save_it(tmp_path, form, title):
    (write_images(tmp_path, LISTED) / "list.csv").write_bytes(AS_SAVED[form](title + MANIFEST))
    catalog = rg.Catalog.open(tmp_path / "list.csv")
    assert (list(catalog.keys), classes_of(catalog)) == (LISTED, ["10", "9", "9", "10"])
    assert catalog.classes == ["9", "10"]
    assert instance_groups(catalog.splits["train"]) == [["b/p1.png", "é/s1.png"], ["b/p2.png"]]


def test_a_manifest_may_point_outside_its_folder(tmp_path):
    write_images(tmp_path, ["a/1.png", "lists/2.png"])
    (tmp_path / "lists/m.csv").write_text(f"file,kind\n{tmp_path}/a/1.png,x\n2.png,y\n")
    catalog = rg.Catalog.open(tmp_path / "lists/m.csv", class_column="kind")
    assert_pictures(catalog, ["a/1.png", "lists/2.png"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.png,cat\n2.png\n", "line 2: 1 fields, but the first row has 2"),
        ("path,class\n", "lists no images"),
        ("path,species\n1.png,cat\n", "'species' may be: name one with class_column"),
        ("path,label,class\n1.png,a,b\n2.png,a,c\n", "several columns could be the class"),
        ("path,class\n1.png,cat\n./1.png,dog\n", "line 3: .*1.png is listed twice"),
        ("path,class\n1.png,NaN\n2.png,cat\n", "line 2: the class is missing"),
        ("path,class\n1.png,cat,dog\n", "line 2: 3 fields, but the header has 2"),
        ("path,class\n1.png,cat\nTotal,1\n", "images are not in .*: 'Total'"),
        ('path,class\n1.png,"cat\n2.png,dog\n', "line 2: a cell starts with a quote"),
        (
            "path,class,view\n1.png,cat,drawing\n2.png,cat,photo\n",
            "line 2: the view must be photo or sketch",
        ),
        ("path,class,view\n1.png,cat,sketch\n", "a sketch needs its photo"),
    ],
)
def test_an_unclear_manifest_is_refused(tmp_path, text, message):
    (write_images(tmp_path, ["1.png", "2.png"]) / "list.csv").write_text(text)
    with pytest.raises(rg.DataError, match=message):
        rg.Catalog.open(tmp_path / "list.csv")


def test_webdataset_shards(tmp_path):
    first = {"a.png": png("0"), "a.cls": b"10\n", "b.cls": b"2", "b.png": png("1"), "._b.png": b""}
    write_tar(tmp_path / "train-000.tar", first)
    write_tar(tmp_path / "train-001.tar", {"./a.png": png("2"), "./a.json": b'{"label": 2}'})
    for _ in range(2):
        catalog = rg.Catalog.open(tmp_path)
        assert (catalog.classes, classes_of(catalog)) == (["2", "10"], ["10", "2", "2"])
        assert_pictures(catalog.splits["train"], "012")
    assert list(rg.Catalog.open(tmp_path / "train-001.tar").keys) == ["train-001.tar/a.png"]


def test_a_sample_may_hold_a_photo_and_its_sketch(tmp_path):
    members = {f"{n}.{view}.png": png(n + view) for n in "12" for view in ("photo", "sketch")}
    write_tar(tmp_path / "all.tar", members)
    catalog = rg.Catalog.open(tmp_path)
    assert (catalog.instances.tolist(), catalog.items("sketch").tolist()) == ([0, 0, 1, 1], [1, 3])


def test_other_images_in_a_sample_are_never_its_photo(tmp_path):
    write_tar(tmp_path / "masks.tar", {"1.mask.png": png("mask"), "1.png": png("1")})
    with pytest.warns(rg.RefgameWarning, match="the fields 'mask.png'"):
        assert list(rg.Catalog.open(tmp_path / "masks.tar").keys) == ["masks.tar/1.png"]
    write_tar(tmp_path / "dots.tar", {"cat.0.png": png("0"), "cat.1.png": png("1")})
    with pytest.raises(rg.DataError, match="unclear which is its photo"):
        rg.Catalog.open(tmp_path / "dots.tar")


def test_shards_tell_what_they_leave_unused(tmp_path):
    write_tar(tmp_path / "a.tar", {"cat/0.png": png("0"), "dog/0.png": png("1")})
    write_images(tmp_path, ["figure1.png", "figure2.png"])
    with pytest.warns(rg.RefgameWarning) as caught:
        assert rg.Catalog.open(tmp_path, layout="webdataset").classes == ["all"]
    assert "'figure1.png'" in str(caught[0].message)
    assert "layout='folders'" in str(caught[1].message)


def test_a_small_manifest_leaves_its_neighbours_cache_alone(tmp_path):
    keys = [f"{n}.png" for n in range(1100)]
    write_images(tmp_path, keys, size=(2, 2))
    for name, listed in (("train.csv", keys), ("val.csv", keys[:4])):
        (tmp_path / name).write_text("\n".join(["path", *listed]))
    for name in ("train.csv", "val.csv", "train.csv"):
        game, pixels = rg.Game(distractors="batch"), rg.Pixels(2)
        list(loader := rg.GameLoader(rg.Catalog.open(tmp_path / name), game, 550, pixels=pixels))
    assert loader.stats.decoded == 0


@pytest.mark.parametrize("cut", [100, 1024])
def test_a_truncated_shard_is_named(tmp_path, cut):
    write_tar(tmp_path / "a.tar", {"1.png": bytes(512), "2.png": bytes(512)})
    os.truncate(tmp_path / "a.tar", 1024 + cut)
    with pytest.raises(rg.DataError, match=r"cannot read .*a\.tar"):
        rg.Catalog.open(tmp_path)


def test_a_shard_that_changes_is_not_misread(tmp_path):
    write_tar(tmp_path / "a.tar", {"1.png": png("1"), "2.png": png("2")})
    catalog = rg.Catalog.open(tmp_path)
    write_tar(tmp_path / "a.tar", {"2.png": png("2"), "1.png": png("1")})
    os.utime(tmp_path / "a.tar", (1, 1))
    with pytest.raises(rg.ImageError, match="its shard has changed"):
        assert_pictures(catalog, "12")


def write_parquet(path, images, **labels):
    features = {name: {"names": ["zebra", "ant"], "_type": "ClassLabel"} for name in labels}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.table({"image": images, **labels}).replace_schema_metadata(metadata)
    path.parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(table, path, row_group_size=3)


def test_parquet_as_hugging_face_writes_it(tmp_path):
    write_parquet(
        tmp_path / "data/train-00000-of-00002.parquet", embedded("0123456"), label=[0] * 7
    )
    write_parquet(tmp_path / "data/train-00001-of-00002.parquet", embedded("78"), label=[1, 0])
    write_parquet(tmp_path / "data/test-00000-of-00001.parquet", embedded("ab"), label=[-1, -1])
    splits = rg.Catalog.open(tmp_path, cache_dir=None).splits
    assert splits["train"].classes == splits["test"].classes == ["zebra", "ant", "unlabelled"]
    assert splits["train"].labels.tolist() == [0] * 7 + [1, 0]
    assert splits["test"].labels.tolist() == [2, 2]
    assert_pictures(splits["train"], "012345678")
    assert_pictures(pickle.loads(pickle.dumps(splits["test"])), "ab")


def test_parquet_may_hold_only_paths(tmp_path):
    write_images(tmp_path, ["1.png", "2.png"])
    images = [{"bytes": None, "path": str(tmp_path / name)} for name in ("2.png", "1.png")]
    write_parquet(tmp_path / "a.parquet", images, label=[0, 1])
    catalog = rg.Catalog.open(tmp_path / "a.parquet")
    assert classes_of(catalog) == ["ant", "zebra"]
    assert_pictures(catalog, ["1.png", "2.png"])


def test_parquet_columns_may_have_other_names(tmp_path):
    columns = {"image": embedded("01"), "Class_Name": ["b", "a"], "split": ["train", "val"]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    splits = rg.Catalog.open(tmp_path).splits
    found = {name: {part.classes[n] for n in part.labels} for name, part in splits.items()}
    assert found == {"train": {"b"}, "val": {"a"}}


def test_several_label_columns_need_a_choice(tmp_path):
    write_parquet(tmp_path / "a.parquet", embedded("01"), fine=[0, 1], coarse=[1, 1])
    with pytest.raises(rg.DataError, match=r"'fine', 'coarse'. Choose one with class_column"):
        rg.Catalog.open(tmp_path)
    assert rg.Catalog.open(tmp_path, class_column="coarse").classes == ["ant"]


@pytest.fixture
def messy(tmp_path):
    write_images(tmp_path, [f"a/{n}_{end}.png" for n in "1234" for end in ("img", "ske")])
    (tmp_path / "a/1_img.png").write_bytes(png("cut")[:-50])
    (tmp_path / "a/2_ske.png").write_bytes(b"")
    (tmp_path / "a/9_ske.png").write_bytes((tmp_path / "a/3_ske.png").read_bytes())
    return tmp_path


def test_check_lists_every_problem_at_once(messy, capsys):
    assert main(["check", str(messy)]) == 1
    assert capsys.readouterr().out.splitlines() == [
        f"cannot read the image {messy}/a/1_img.png: the PNG file is truncated",
        f"cannot read the image {messy}/a/2_ske.png: the file is empty",
        "a sketch without its photo: a/9_ske.png",
        "duplicates: a/3_ske.png = a/9_ske.png",
        "9 images: 2 unreadable, 1 without a photo, 1 duplicates",
    ]


def test_skip_leaves_bad_files_out_up_front(messy):
    for spoiled in ([], ["a/2_img.png"]):
        for key in spoiled:
            (messy / key).write_bytes(b"")
        with pytest.warns(rg.RefgameWarning) as caught:
            catalog = rg.Catalog.open(messy, on_error="skip")
        assert str(["a/1_img.png", *spoiled, "a/2_ske.png"])[1:-1] in str(caught[0].message)
        assert "'a/1_ske.png', 'a/9_ske.png'" in str(caught[1].message)
        assert len(catalog) == 5 - len(spoiled)
        assert_pictures(catalog, catalog.keys)
