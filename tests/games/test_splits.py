import pytest

import refgame as rg
from support.games import instance_groups
from support.helpers import assert_opencv_pixels


@pytest.mark.parametrize(
    ("options", "held_classes", "held_items"),
    [
        ({"classes": 2}, 2, 20),
        ({"classes": 0.5}, 3, 30),
        ({"classes": ["class1"]}, 1, 10),
        ({"instances": 2}, 6, 24),
        ({"instances": 0.3}, 6, 18),
    ],
)
def test_a_split_parts_whole_instances(catalog, options, held_classes, held_items):
    rest, held = catalog.split(**options)
    assert (len(held.classes), len(held)) == (held_classes, held_items)
    assert sorted(instance_groups(rest) + instance_groups(held)) == instance_groups(catalog)
    assert "instances" in options or set(rest.classes).isdisjoint(held.classes)


def test_a_seed_gives_the_same_split_in_every_release(catalog):
    assert catalog.split(classes=2, seed=0)[1].classes == ["class2", "class3"]
    assert catalog.split(classes=2, seed=1)[1].classes == ["class0", "class5"]
    assert [key[9] for key in catalog.split(instances=1)[1].keys[::2]] == [
        "2",
        "4",
        "4",
        "2",
        "1",
        "3",
    ]


def test_splits_share_their_parents_rows(catalog, paired_root):
    rest, held = catalog.split(instances=2)
    for part in (catalog, held, rest.split(classes=4)[1]):
        loader = rg.GameLoader(part, rg.Game(), 8, pixels=rg.Pixels.opencv(16))
        for batch in loader:
            assert_opencv_pixels(batch, paired_root, part)
        assert loader.stats.decoded == len(catalog)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either classes or instances"),
        ({"classes": 1, "instances": 1}, "either classes or instances"),
        ({"classes": 6}, "holds out all"),
        ({"classes": 0.01}, "holds out nothing"),
        ({"instances": 1.0}, "a count, or a share between 0 and 1"),
        ({"instances": 5}, "would leave none of 'class0'"),
    ],
)
def test_an_impossible_split_is_refused(catalog, options, message):
    with pytest.raises(rg.OptionError, match=message):
        catalog.split(**options)
