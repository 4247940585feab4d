from itertools import product

import numpy as np
import pytest

import refgame as rg


def with_columns(instances=None, **columns):
    count = len(next(iter(columns.values())))
    catalog = rg.Catalog.from_arrays(np.zeros((count, 1)), instances=instances)
    return catalog.with_columns(**columns)


def values(part, *names):
    return set(zip(*(part.columns[name].tolist() for name in names), strict=True))


def held_scenes(scenes, amount=5, seed=0):
    held = with_columns(scene=scenes).split(groups=amount, by="scene", seed=seed)[1]
    return {int(scene) for scene in held.columns["scene"]}


def test_groups_stay_whole():
    catalog = with_columns(scene=np.arange(200) % 25)
    rest, held = catalog.split(groups=0.2, by="scene")
    assert (len(rest), len(held)) == (160, 40)
    assert len(values(held, "scene") - values(rest, "scene")) == 5


def test_the_choice_goes_by_the_seed_and_the_values_alone():
    scenes = np.arange(200) % 25
    held = held_scenes(scenes)
    assert held == {1, 12, 13, 17, 20}
    for same in (scenes[::-1], scenes[:25], scenes.astype(np.float32), scenes.astype(str)):
        assert held_scenes(same) == held
    assert held_scenes(scenes, seed=1) != held
    assert held_scenes(scenes, 8) > held
    for lost in range(25):
        assert held_scenes(scenes[scenes != lost]) >= held - {lost}


@pytest.mark.parametrize("seed", range(10))
def test_of_combinations_every_single_value_stays_in_the_rest(seed):
    pairs = [*product("abcd", range(3)), ("only", 0), ("a", 9)] * 2
    catalog = with_columns(shape=[pair[0] for pair in pairs], colour=[pair[1] for pair in pairs])
    rest, held = catalog.split(groups=0.5, by=["shape", "colour"], seed=seed)
    assert len(values(held, "shape", "colour") - values(rest, "shape", "colour")) == 7
    assert len(held) == 14
    for name in ("shape", "colour"):
        assert values(rest, name) == values(catalog, name)
    assert catalog.split(groups=7, by=["colour", "shape"], seed=seed)[1].keys == held.keys
    with pytest.raises(rg.OptionError, match="can go while every value stays"):
        catalog.split(groups=10, by=["shape", "colour"], seed=seed)


def test_the_class_and_a_row_of_numbers_are_values_too():
    catalog = rg.Catalog.from_arrays(np.zeros((18, 1)), np.arange(18) % 3)
    catalog = catalog.with_columns(code=np.eye(3)[np.arange(18) // 6])
    rest, held = catalog.split(groups=1, by=["class", "code"])
    assert (len(held), len(set(held.labels)), rest.classes) == (2, 1, held.classes)


def test_an_item_without_a_value_goes_with_its_instance():
    catalog = with_columns([0, 1, 2, 0, 1, 2], scene=["a", "b", "c", "", "", ""])
    held = catalog.split(groups=1, by="scene")[1]
    assert held.instances.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": 1}, "go together"),
        ({"instances": 1, "by": "scene"}, "go together"),
        ({"groups": 1, "by": "scene", "classes": 1}, "either"),
        ({"groups": 1, "by": "room"}, "no column 'room'"),
        ({"groups": 1.5, "by": "scene"}, "a count, or a share"),
        ({"groups": 3, "by": "scene"}, "holds out all"),
        ({"groups": 0.01, "by": "scene"}, "holds out nothing"),
        ({"groups": 1, "by": "gaps"}, "no value for '3'"),
        ({"groups": 1, "by": "torn"}, "'0', '1' show one instance"),
    ],
)
def test_unclear_splits_are_refused(options, message):
    columns = {"scene": [0, 0, 1, 2], "gaps": [0, 0, 1, np.nan], "torn": [0, 1, 2, 3]}
    with pytest.raises(rg.OptionError, match=message):
        with_columns([0, 0, 1, 2], **columns).split(**options)
