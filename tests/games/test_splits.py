import pickle

import numpy as np
import pytest

import refgame as rg
from refgame import samplers
from support.games import instance_groups
from support.helpers import assert_opencv_pixels, write_images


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


def test_a_seeds_split_is_pinned(catalog):
    assert catalog.split(classes=2, seed=0)[1].classes == ["class3", "class4"]
    assert catalog.split(classes=2, seed=1)[1].classes == ["class0", "class5"]
    assert "".join(key[9] for key in catalog.split(instances=1)[1].keys[::2]) == "102104"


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
        ({}, "either classes, instances or groups"),
        ({"classes": 1, "instances": 1}, "either classes, instances or groups"),
        ({"classes": 6}, "holds out all"),
        ({"classes": 0.01}, "holds out nothing"),
        ({"instances": 1.0}, "a count, or a share between 0 and 1"),
        ({"instances": 5}, "would leave none of 'class0'"),
    ],
)
def test_an_impossible_split_is_refused(catalog, options, message):
    with pytest.raises(rg.OptionError, match=message):
        catalog.split(**options)


# A split goes by keys. Here a data set is a list of keys such as `class/instance/view`.


def catalog_of(keys):
    labels, instances, names = zip(*(key.split("/") for key in keys), strict=True)
    views = [name.rstrip("0123456789") for name in names]
    rows = np.arange(len(keys), dtype=np.float32)[:, None] + [1, 2]
    return rg.Catalog.from_arrays(rows, labels, views=views, instances=instances, keys=keys)


def random_keys(random):
    return [
        f"c{label}/{instance}/{name}"
        for label in range(12)
        for instance in range(random.integers(4, 14))
        for name in ["photo", "sketch1", "sketch2"][: random.integers(1, 4)]
    ]


def unit_of(key, kind):
    return key.split("/")[0] if kind == "classes" else key.rpartition("/")[0]


def edited(keys, random):
    """Classes, instances and sketches come and go, and the order changes."""
    label, instance = (unit_of(random.choice(keys), kind) for kind in ("classes", "instances"))
    new = random.integers(10**9)
    edits = [
        [key for key in keys if unit_of(key, "classes") != label],
        [key for key in keys if unit_of(key, "instances") != instance],
        [key for key in keys if "photo" in key or random.random() < 0.7],
        [*keys, *(f"b{new}/{n}/photo" for n in range(7))],
        [*keys, f"{label}/{new}/photo"],
        [*keys, f"{instance}/sketch{new}"],
    ]
    return random.permutation(edits[random.integers(len(edits))]).tolist()


def units_by_group(keys, kind):
    """Counts hold for each class's instances, and for the classes as a whole."""
    groups = {}
    for key in keys:
        group = unit_of(key, "classes") if kind == "instances" else ""
        groups.setdefault(group, set()).add(unit_of(key, kind))
    return groups


@pytest.mark.parametrize("kind", ["classes", "instances"])
@pytest.mark.parametrize("amount", [1, 0.25, 0.37])
def test_random_edits_move_no_more_than_the_counts_force(kind, amount):
    random = np.random.default_rng(0)
    for seed in range(25):
        keys = random_keys(random)
        for _ in range(4):
            before, keys = keys, edited(keys, random)
            units = [units_by_group(version, kind) for version in (before, keys)]
            parts = [catalog_of(v).split(**{kind: amount}, seed=seed)[1] for v in (before, keys)]
            held = [units_by_group(part.keys, kind) for part in parts]
            for group in units[0].keys() & units[1].keys():
                old, new = (version[group] for version in units)
                was_held, is_held = (version.get(group, set()) for version in held)
                moved = (was_held ^ is_held) & old & new
                assert len(moved) == abs(len(was_held & new) - len(is_held & old))
                assert len(moved) <= len(old ^ new)


def test_a_lost_image_and_fewer_classes_leak_nothing(tmp_path):
    write_images(tmp_path, [f"c{label}/{n:02}.png" for label in range(5) for n in range(11)])

    def held_out(**options):
        return set(rg.Catalog.open(tmp_path, **options).split(instances=0.3)[1].keys)

    before = held_out()
    assert held_out(classes=["c1", "c3", "c4"]) == {k for k in before if k[1] in "134"}
    first = {key for key in before if int(key[3:5]) < 7}
    for label in "01234":
        old, new = ({k for k in keys if k[1] == label} for keys in (first, held_out(per_class=7)))
        assert old <= new or new <= old
    lost = min(before)
    (tmp_path / lost).unlink()
    assert before - held_out() == {lost}
    assert len(held_out() - before) <= 1


def test_an_instance_keeps_its_side_in_a_part_without_its_photo(catalog):
    held = catalog.split(instances=0.4)[1]
    sketches = catalog.select(catalog.views == 1).split(instances=0.4)[1]
    assert list(sketches.keys) == [held.keys[item] for item in held.items("sketch")]


def test_either_form_of_an_accent_gives_one_split():
    held = []
    for accent in ("\u00e9", "e\u0301"):
        keys = [f"{accent}{label}/{n}/photo" for label in range(9) for n in range(5)]
        catalog = catalog_of(keys)
        parts = [catalog.split(classes=3)[1], catalog.split(instances=0.3)[1]]
        held.append([catalog.index_of(part).tolist() for part in parts])
    assert held[0] == held[1]


def test_many_small_classes_give_about_the_share():
    catalog = rg.Catalog.from_arrays(np.zeros((4000, 1)), np.arange(4000) // 2)
    assert len(catalog.split(instances=0.2)[1]) == pytest.approx(800, abs=60)


# Class numbers.


def assert_numbered_as(whole, part):
    assert part.classes == whole.classes
    assert part.labels.tolist() == whole.labels[whole.index_of(part)].tolist()


def test_a_class_has_one_number_in_all_parts():
    whole = rg.Catalog.from_arrays(np.zeros((31, 1)), np.repeat(list("abcd"), [10, 1, 10, 10]))
    chosen = whole.select(whole.labels != 0)
    for part in (*whole.split(instances=0.2), chosen, *chosen.split(instances=0.2)):
        assert_numbered_as(whole, part)
    assert len(whole.select(whole.labels > 1).split(instances=2)[1]) == 4


def test_a_split_of_classes_draws_among_those_with_items_and_numbers_parts_alike(catalog):
    few = catalog.select(catalog.labels > 2)
    for seed in range(5):
        rest, held = few.split(classes=2, seed=seed)
        assert (np.unique(held.labels).tolist(), len(np.unique(rest.labels))) == ([0, 1], 1)
        assert rest.classes == catalog.split(classes=held.classes)[0].classes
    with pytest.raises(rg.OptionError, match="holds out nothing"):
        few.split(classes=["class0"])


GAMES = {
    f"{distractors}-{draw}-{match}-{weights}": rg.Game(
        3, distractors=distractors, draw=draw, match=match, weights=weights
    )
    for distractors in ("classes", "other_class", "same_class", "any")
    for draw in ("epoch", "class", "each_class")
    for match, weights in (("instance", None), ("other_instance", None), ("class", "weight"))
    if distractors != "same_class" or match == "instance"
} | {
    "default": rg.Game(3),
    "pool": rg.Game(distractors="batch"),
    "absent": samplers.AbsentTarget(rg.Game(3), 0.5),
    "mixed": samplers.MixedDistractors(rg.Game(3), 0.5),
    "pools": samplers.Pools(rg.Game(4)),
    "several": samplers.SeveralTargets(rg.Game(4, distractors="other_class"), 2),
    "hard": samplers.HardDistractors(
        rg.Game(3, distractors="any"), np.sin(np.arange(144.0) ** 2).reshape(48, 3)
    ),
}


@pytest.mark.parametrize("name", GAMES)
def test_a_class_without_items_changes_no_game_and_no_state(name):
    keys = [f"c{label}/{n}/photo" for label in range(10) for n in range(8)]
    whole = catalog_of(keys)
    with_gaps = whole.select(whole.labels % 3 != 0)
    played = []
    for catalog in (with_gaps, catalog_of(with_gaps.keys)):
        catalog = catalog.with_columns(weight=np.arange(48) % 3 + 4)
        with rg.GameLoader(catalog, GAMES[name], 4) as loader:
            shown = [
                (batch.info["sender_index"], batch.info["candidate_index"]) for batch in loader
            ]
            played.append(([[i.tolist() for i in pair] for pair in shown], loader.state_dict()))
    assert played[0] == played[1]


@pytest.mark.parametrize(
    "make",
    [
        lambda data: rg.Catalog.from_arrays(data, np.arange(12) % 4),
        lambda data: rg.Catalog.from_arrays(data, np.arange(12) % 4, keys=list("abcdefghijkl")),
        lambda data: rg.Catalog.from_dataset([(row, n % 4) for n, row in enumerate(data)]),
    ],
    ids=["arrays", "keys", "dataset"],
)
def test_other_data_of_the_same_form_is_no_part(make):
    one, other = map(
        make, np.random.default_rng(0).integers(256, size=(2, 12, 8, 8, 3), dtype="u1")
    )
    with pytest.raises(rg.OptionError, match="another data set"):
        one.index_of(other)
    across = samplers.AcrossSplits(rg.Game(2), targets=other, distractors=one)
    with pytest.raises(rg.OptionError, match="another data set"):
        rg.GameLoader(one, across, 4).batch(0)
    copy = pickle.loads(pickle.dumps(one.select([3, 5])))
    assert one.index_of(copy).tolist() == [3, 5]


def test_files_that_are_opened_twice_are_the_same_data(catalog, paired_root):
    again = rg.Catalog.open(paired_root, classes=["class1"])
    assert catalog.index_of(again).tolist() == list(range(10, 20))


@pytest.fixture
def three_splits(tmp_path):
    folders = [f"{split}/{name}" for split in ("test", "train", "val") for name in ("cat", "dog")]
    keys = [f"{folder}/{n}.png" for folder in folders for n in range(3)]
    return rg.Catalog.open(write_images(tmp_path / "data", keys))


@pytest.mark.parametrize(
    "play",
    [
        lambda catalog: rg.GameLoader(catalog, rg.Game(2), 2),
        lambda catalog: rg.GameLoader(catalog.split(instances=1)[0], rg.Game(2), 2),
        lambda catalog: rg.GameLoader(catalog, samplers.SenderSeesAll(rg.Game(2)), 2),
        lambda catalog: rg.FixedGames.sample(catalog, rg.Game(2), 4),
    ],
    ids=["loader", "part", "sampler", "fixed"],
)
def test_games_mix_a_data_sets_splits_only_on_purpose(three_splits, play):
    with pytest.raises(rg.OptionError, match="mix the splits 'test', 'train', 'val'"):
        play(three_splits)
    for name in ("train", "train+val", "all"):
        play(three_splits.splits[name])


def test_joined_splits_hold_their_items_in_the_catalogs_order(three_splits):
    splits = three_splits.splits
    assert list(splits["val+train"].keys) == [*splits["train"].keys, *splits["val"].keys]
    assert splits["all"].keys == three_splits.keys
    assert list(splits) == ["test", "train", "val"]
    with pytest.raises(KeyError, match="valid"):
        splits["train+valid"]


def test_games_across_two_splits_need_no_joining(three_splits):
    splits = three_splits.splits
    game = samplers.AcrossSplits(rg.Game(2), targets=splits["test"], distractors=splits["train"])
    senders = rg.GameLoader(three_splits, game, 6).batch(0).info["sender_index"]
    assert {three_splits.keys[item] for item in senders} == set(splits["test"].keys)
