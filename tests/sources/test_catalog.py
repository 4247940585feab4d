import os

import pytest

import refgame as rg
from support.games import instance_groups
from support.helpers import write_images


def test_class_folders_are_ordered_by_code_point(tmp_path):
    keys = ["B/z.png", "a/n_101.jpg", "a/n_10_.jpg", "a/n_2.jpg", "a b/X.JPG", "a b/x.jpg"]
    catalog = rg.Catalog.open(write_images(tmp_path, reversed(keys)))
    assert (catalog.layout, list(catalog.keys)) == ("folders", keys)
    assert catalog.classes == ["B", "a", "a b"]
    assert catalog.labels.tolist() == [0, 1, 1, 1, 2, 2]
    assert len(set(catalog.instances)) == len(catalog.items("photo")) == 6


def test_paired_layout_joins_a_photo_to_its_sketch(tmp_path):
    groups = [
        ["a_img/1_img.jpg", "a_img/1_ske.jpg"],
        ["b/1_img.jpg", "b/1_ske.jpg"],
        ["b/2_img.jpg"],
    ]
    catalog = rg.Catalog.open(write_images(tmp_path, [key for keys in groups for key in keys]))
    assert (catalog.layout, instance_groups(catalog)) == ("paired", groups)
    assert catalog.items("sketch").tolist() == [1, 3]


def test_sketchy_layout_joins_a_photo_to_all_its_sketches(tmp_path):
    groups = [
        ["photo/cat/n-1.jpg", "sketch/cat/n-1-1.png", "sketch/cat/n-1-12.png"],
        ["photo/dog/n_1.jpg", "sketch/dog/n_1-1.png"],
    ]
    catalog = rg.Catalog.open(write_images(tmp_path, [key for keys in groups for key in keys]))
    assert (catalog.layout, catalog.classes) == ("sketchy", ["cat", "dog"])
    assert instance_groups(catalog) == groups


def test_a_named_layout_overrides_detection(paired_root):
    assert len(rg.Catalog.open(paired_root, layout="folders").items("photo")) == 60


def test_per_class_keeps_the_first_photos_with_their_sketches(tmp_path):
    stems = ["a/n_10", "a/n_101", "a/n_2", "b/n_1"]
    write_images(tmp_path, [f"{stem}_{end}.jpg" for stem in stems for end in ("img", "ske")])
    assert list(rg.Catalog.open(tmp_path, per_class=1).keys) == [
        "a/n_101_img.jpg",
        "a/n_101_ske.jpg",
        "b/n_1_img.jpg",
        "b/n_1_ske.jpg",
    ]


def test_classes_come_from_a_list_or_a_file(paired_root, tmp_path):
    (tmp_path / "classes.txt").write_text("class4\nclass1\n")
    for classes in (["class4", "class1"], tmp_path / "classes.txt", str(tmp_path / "classes.txt")):
        catalog = rg.Catalog.open(paired_root, classes=classes)
        assert catalog.classes == ["class1", "class4"]
        assert [catalog.classes[label] for label in catalog.labels] == [k[:6] for k in catalog.keys]


def test_folders_are_listed_only_while_opening(catalog, monkeypatch):
    for name in ("scandir", "listdir"):
        monkeypatch.setattr(os, name, None)
    assert len(list(rg.GameLoader(catalog, rg.Game(), 10, device="cpu"))) == 3


def test_images_outside_the_layout_are_named(tmp_path):
    write_images(tmp_path, ["a/1.jpg", "sheet.png"])
    with pytest.warns(rg.RefgameWarning, match="sheet.png"):
        assert list(rg.Catalog.open(tmp_path).keys) == ["a/1.jpg"]


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ([], {}, "holds no images"),
        (["a/1_img.jpg", "a/1_ske.jpg", "a/2_ske.jpg"], {}, "none for 'a/2_ske.jpg'"),
        (["photo/a/1.jpg", "sketch/b/1-1.png"], {}, "none for 'sketch/b/1-1.png'"),
        (["a/1.jpg"], {"layout": "paired"}, "follows the 'paired' layout"),
        (["a/1.jpg"], {"layout": "flat?"}, "layout must be one of"),
        (["cat/1.jpg"], {"classes": ["cats"]}, "no class 'cats'. Did you mean 'cat'"),
        (["a/1.jpg"], {"classes": []}, "classes must be"),
        (["a/1.jpg"], {"classes": "absent.txt"}, "cannot read absent.txt"),
        (["a/1.jpg"], {"per_class": 0}, "per_class must be"),
        (["a/1.jpg"], {"memory": "lots"}, "memory must be"),
        (["a/1.jpg"], {"threads": 0}, "threads must be"),
    ],
)
def test_errors_name_their_cause(tmp_path, keys, options, message):
    with pytest.raises(rg.RefgameError, match=message):
        rg.Catalog.open(write_images(tmp_path, keys), **options)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(rg.DataError, match="absent does not exist"):
        rg.Catalog.open(tmp_path / "absent")
