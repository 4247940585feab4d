"""Programs and files from each release keep working. record.py made the recordings.

Only public names, commands and documented formats appear here, so nothing in this file needs to
change when the library's insides move. Additions pass, and anything lost or changed fails.
"""

import dataclasses
import json
import os
import pickle
import re
import shutil
import struct
import types

import numpy as np
import pytest
import torch
import xxhash
from PIL import Image

import refgame as rg
from refgame import train
from release import routes, scenes, surface
from support.serving import service

RELEASES = ("863e324", "07fc668")  # 0.1.0 and 0.2.0.
NEWEST = RELEASES[-1]


def recorded(release, name):
    return json.loads((scenes.HERE / release / name).read_bytes())


def from_changelog(name):
    """A function that an upgrade step defines."""
    changelog = (scenes.HERE.parents[1] / "CHANGELOG.md").read_text()
    start = changelog.index(f"def {name}")
    names = {"rg": rg, "np": np, "dataclasses": dataclasses}
    exec(changelog[start : changelog.index("\n\n\n", start)], names)
    return names[name]


EXPECTED = {release: recorded(release, "expected.json") for release in RELEASES}
each_release = pytest.mark.parametrize("release", RELEASES)


def each_scene(kind):
    """Runs a test on each scene of this kind, for each release that has recorded it."""
    pairs = [(release, name) for release in RELEASES for name in EXPECTED[release].get(kind, ())]
    return pytest.mark.parametrize(("release", "name"), pairs)


def losses(old, new, place=""):
    """Where `new` differs from `old`, except by further entries in mappings."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{place}/{key} is gone" for key in old if key not in new]
        kept = (key for key in old if key in new)
        return gone + [loss for k in kept for loss in losses(old[k], new[k], f"{place}/{k}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return losses(dict(enumerate(old)), dict(enumerate(new)), place)
    if re.search("draw(/default)?$", place) and str(new) == "None":
        return []  # The default was "epoch", which the changelog now has users spell out.
    return [] if old == new else [f"{place} was {old!r}, and is {new!r}"]


@pytest.fixture
def catalog():
    return rg.Catalog.open(scenes.DATA, cache_dir=None)


# Programs


@each_release
def test_names_keep_their_signatures(release, catalog):
    with scenes.make_loader(catalog) as loader:
        new = surface.names(loader)
    old = recorded(release, "names.json")
    hard = old["refgame.samplers.HardDistractors"]["keywords"]
    if "fair" in hard:
        hard["fair"] = "True"  # The changelog has the step, and that of the next line.
    old["refgame.compat.create_val_batch"]["keywords"]["fair_coin"] = "True"
    assert losses(old, new) == []
    assert list(required_keywords(new, old)) == []


def required_keywords(new, old, place=""):
    """A new keyword without a default would break every released call."""
    for name, value in new.items():
        if name not in old:
            if value == "required":
                yield f"{place}/{name}"
        elif isinstance(value, dict):
            yield from required_keywords(value, old[name], f"{place}/{name}")


@each_release
def test_commands_keep_their_flags(release, monkeypatch):
    for name in [name for name in os.environ if name.startswith("REFGAME_SERVE_")]:
        monkeypatch.delenv(name)
    old = recorded(release, "flags.json")
    new = surface.flags()
    assert losses(old, new) == []
    for command, flags in old.items():
        assert not [f for f in new[command].keys() - flags.keys() if new[command][f]["required"]]


# Saved files


def games_after(state, catalog, game):
    """The rest of the state's epoch, and the next one."""
    with scenes.make_loader(catalog, game) as loader:
        loader.load_state_dict(state)
        assert loader.state_dict() == state
        return scenes.games_of([*loader, *loader])


@each_scene("states")
def test_a_state_continues_mid_epoch(release, name, catalog):
    state = recorded(release, f"state-{name}.json")
    game = scenes.rules(catalog)[name]
    if name == "mixed":  # Its games gave their targets away, and are gone.
        with pytest.raises(rg.StateError, match=r"CHANGELOG.*set_epoch\(state\['epoch'\]\)"):
            games_after(state, catalog, game)
        return
    if name == "hard":
        with pytest.raises(rg.StateError, match=r"CHANGELOG.*fair=False"):
            games_after(state, catalog, game)
        game = rg.samplers.HardDistractors(game.game, game.embeddings, nearest=4, fair=False)
    if name in ("weights", "fixed"):
        with pytest.raises(rg.StateError, match=r"draw='epoch'.*sample_as_0_2.*CHANGELOG"):
            games_after(state, catalog, game)
    if name == "weights":
        game = dataclasses.replace(game, draw="epoch")
    elif name == "fixed":
        game = from_changelog("sample_as_0_2")(catalog, scenes.GAME, 8)
    games = games_after(state, catalog, game)
    assert losses(EXPECTED[release]["states"][name], games) == []


@each_scene("splits")
def test_a_state_continues_on_the_items_of_its_split(release, name, catalog):
    keys = recorded(release, f"keys-split-{name}.json")["rest"]
    rest = catalog.select([key in keys for key in catalog.keys])
    games = games_after(recorded(release, f"state-split-{name}.json"), rest, scenes.GAME)
    # A selection had class numbers of its own. This is the changelog's way to get them.
    for batch in games:
        for field in ("sender_class", "candidate_class"):
            batch[field] = np.searchsorted(np.unique(rest.labels), batch[field]).tolist()
    assert losses(EXPECTED[release]["splits"][name], games) == []


@pytest.fixture(scope="module")
def split_as_0_2():
    return from_changelog("split_as_0_2")


@each_scene("splits")
def test_the_changelog_makes_a_split_again_that_takes_its_state(
    release, name, catalog, split_as_0_2
):
    rest, held_out = split_as_0_2(catalog, **scenes.SPLITS[name])
    keys = {"rest": list(rest.keys), "held_out": list(held_out.keys)}
    assert keys == recorded(release, f"keys-split-{name}.json")
    games = games_after(recorded(release, f"state-split-{name}.json"), rest, scenes.GAME)
    assert losses(EXPECTED[release]["splits"][name], games) == []


@each_scene("splits")
def test_a_checkpoint_of_an_earlier_split_points_to_the_changelog(
    release, name, catalog, split_as_0_2, tmp_path
):
    state = recorded(release, f"state-split-{name}.json")
    saved = types.SimpleNamespace(state_dict=lambda: state)
    train.save_checkpoint(tmp_path / "run.pt", loader=saved)
    with (
        scenes.make_loader(catalog.split(**scenes.SPLITS[name])[0]) as loader,
        pytest.raises(train.CheckpointError, match=r"split_as_0_2.* CHANGELOG"),
    ):
        train.load_checkpoint(tmp_path / "run.pt", loader=loader)
    with scenes.make_loader(split_as_0_2(catalog, **scenes.SPLITS[name])[0]) as loader:
        train.load_checkpoint(tmp_path / "run.pt", loader=loader)
        assert loader.state_dict() == state


@each_scene("fixed")
def test_fixed_games_are_read_whole_and_survive_writing(release, name, tmp_path):
    catalog = scenes.catalog_of_fixed_games(name, tmp_path / "data")
    released = rg.FixedGames.read(scenes.HERE / release / f"games-{name}.csv", catalog)
    released.write(tmp_path / "again.csv")
    for games in (released, rg.FixedGames.read(tmp_path / "again.csv", catalog)):
        with scenes.make_loader(catalog, games) as loader:
            assert losses(EXPECTED[release]["fixed"][name], scenes.games_of(loader)) == []


@each_release
@pytest.mark.parametrize("source", ["file", "last", "best", 1])
def test_a_checkpoint_continues_its_run(release, source, catalog, tmp_path):
    folder = scenes.HERE / release
    expected = EXPECTED[release]["checkpoint"]
    run = train.RunFolder(shutil.copytree(folder / "run", tmp_path / "run"), {"lr": 0.1})
    parts = scenes.training_parts(catalog)
    with parts["loader"]:
        if source == "file":
            assert train.load_checkpoint(folder / "checkpoint.pt", **parts) == {"note": "kept"}
        else:
            values = (
                run.resume(**parts)
                if source == "last"
                else run.load(source, restore_random=True, **parts)
            )
            assert values == {"note": "kept", "step": 1, "score": 0.5}
        followed = scenes.what_follows(parts)
    assert followed["numbers"] == pytest.approx(expected["numbers"], rel=1e-5)
    assert losses(expected["games"], followed["games"]) == []


@each_release
def test_pickled_options_load_and_work(release, catalog):
    """Trainers pickle these among their hyperparameters. A pickle names each class's module."""
    old = pickle.loads((scenes.HERE / release / "hyperparameters.pickle").read_bytes())
    new = scenes.hyperparameters()
    # A pickle spells out the draw of its time, and so keeps its games.
    new["weights"] = dataclasses.replace(new["weights"], draw="epoch")
    for name, options in old.items():
        assert options == new[name]
        assert hash(options) == hash(dataclasses.replace(options)) == hash(new[name])
    batches = []
    for options in (old, new):
        players = {"pixels": options["pixels"], "sender_pixels": options["opencv"]}
        with rg.GameLoader(catalog, options["game"], 4, device="cpu", **players) as loader:
            batches.append(loader.batch(0))
    assert torch.equal(batches[0].sender, batches[1].sender)
    assert torch.equal(batches[0].candidates, batches[1].candidates)


# The disk cache. An entry is tied to its data's path and times, so the recorded one is addressed
# anew for a copy of the data, by the formulas of _rows/disk_cache/__init__.py.


def entry_name(description):
    return f"v1-{xxhash.xxh3_64_hexdigest(description)}"


def stamp(path):
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def identity(key, stamp):
    """The index's key for an image, and the seed of its row's checksum."""
    return divmod(xxhash.xxh3_128_intdigest("\0".join(map(str, [key, *stamp])).encode()), 2**64)


def index_of(rows, keys, stamps):
    """The key and the checksum of each row."""
    size = len(rows) // len(keys)
    entries = []
    for slot, key in enumerate(keys):
        number, seed = identity(key, stamps[key])
        row = rows[slot * size : (slot + 1) * size]
        entries.append((number, xxhash.xxh3_64_intdigest(row, seed)))
    return entries


def readdress(release, file, root, cache_dir):
    """Copies a recorded file's description for `root`. Gives its new path, and the old root."""
    text = file.with_suffix(".json").read_text()
    assert entry_name(text.encode()) == file.stem
    old_root = json.loads(text)["data"]
    text = text.replace(json.dumps(old_root), json.dumps(str(root)))
    for library, version in scenes.libraries().items():
        old_version = EXPECTED[release]["libraries"][library]
        text = text.replace(f"{library} {old_version}", f"{library} {version}")
    path = cache_dir / f"{entry_name(text.encode())}{file.suffix}"
    path.with_suffix(".json").write_text(text)
    return path, old_root


def install_rows(release, root, cache_dir, inode_of=lambda path: path.stat().st_ino):
    """Makes the release's cached rows those of the files under `root`."""
    expected = EXPECTED[release]
    by_number = {identity(key, stamp)[0]: key for key, stamp in expected["stamps"].items()}
    for file in (scenes.HERE / release / "cache").glob("*.rows"):
        rows = file.read_bytes()
        old_index = list(struct.iter_unpack("<QQ", file.with_suffix(".index").read_bytes()))
        keys = [by_number[number] for number, _ in old_index]
        assert index_of(rows, keys, expected["stamps"]) == old_index

        path, _ = readdress(release, file, root, cache_dir)
        path.write_bytes(rows)
        index = index_of(rows, keys, {key: stamp(root / key) for key in keys})
        path.with_suffix(".index").write_bytes(b"".join(struct.pack("<QQ", *e) for e in index))
        if not file.with_suffix(".origins").exists():
            continue

        head, *origins = struct.iter_unpack("<QQq", file.with_suffix(".origins").read_bytes())
        assert [origin[0] for origin in origins] == [checksum for _, checksum in old_index]
        assert [origin[1] for origin in origins] == [expected["inodes"][key] for key in keys]
        # The times are from before `root` was made, so only its inode can vouch for a row.
        long_ago = 1
        data = struct.pack("<QQq", *head[:2], long_ago)
        for key, (_, checksum) in zip(keys, index, strict=True):
            data += struct.pack("<QQq", checksum, inode_of(root / key), long_ago)
        path.with_suffix(".origins").write_bytes(data)


def load_all(root, form):
    """All items in this form, and the statistics of a loader that shares their rows."""
    catalog = rg.Catalog.open(root)
    items = catalog.load(scenes.cached_forms()[form], device="cpu")
    with rg.GameLoader(
        catalog, scenes.GAME, 4, pixels=scenes.cached_forms()[form], device="cpu"
    ) as loader:
        return items, loader.stats


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(scenes.DATA, tmp_path / "data").resolve()


@each_release
def test_cached_rows_are_the_files_pixels_without_decoding(release, root, cache_dir):
    install_rows(release, root, cache_dir)
    images, stats = load_all(root, "exact")
    files = [np.array(Image.open(root / key)) for key in EXPECTED[release]["table"]["keys"]]
    assert np.array_equal(images.permute(0, 2, 3, 1), files)
    assert stats.decoded == 0


@each_scene("cached")
def test_each_form_of_row_is_read_from_the_cache(release, name, root, cache_dir):
    install_rows(release, root, cache_dir)
    items, stats = load_all(root, name)
    assert scenes.digest(items) == EXPECTED[release]["cached"][name]
    # Old features may be of several encoders, so they are made again.
    expected = (0, scenes.ITEMS) if name == "features" else (scenes.ITEMS, 0)
    assert (stats.from_disk, stats.encoded) == expected


def test_origins_still_tell_when_rows_are_of_other_files(root, cache_dir):
    install_rows(NEWEST, root, cache_dir, inode_of=lambda path: path.stat().st_ino + 1)
    _, stats = load_all(root, "exact")
    assert stats.decoded == scenes.ITEMS


@each_release
def test_a_cached_scan_opens_to_the_same_catalog(release, root, cache_dir):
    """Whether by reading it or by scanning again."""
    (file,) = (scenes.HERE / release / "cache").glob("*.scan")
    path, old_root = readdress(release, file, root, cache_dir)
    with np.load(file) as archive:
        arrays = dict(archive)
    facts = json.loads(arrays["facts"].tobytes().decode().replace(old_root, str(root)))
    facts["watched"] = {watched: stamp(watched) for watched in facts["watched"]}
    arrays["facts"] = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    with open(path, "wb") as out:
        np.savez(out, **arrays)
    assert scenes.table_of(rg.Catalog.open(root)) == EXPECTED[release]["table"]


# The documented routes. Each release keeps those of the one before, so the newest pins them all.


@pytest.fixture(scope="module")
def replies():
    with service(*routes.SERVED) as server:
        server.wait()
        return {
            name: routes.meaning(name, *server.request(*request))
            for name, request in routes.REQUESTS.items()
        }


@pytest.mark.parametrize("name", recorded(NEWEST, "replies.json"))
def test_a_route_replies_as_released(replies, name):
    released = recorded(NEWEST, "replies.json")
    text = json.dumps(released[name])
    # Only other libraries excuse another fingerprint: replicas of two releases must agree.
    # But 0.2 left columns and splits out of it.
    excused = ["dataset_with_splits"]
    if scenes.libraries() != EXPECTED[NEWEST]["libraries"]:
        excused.append("dataset")
    for dataset in excused:
        old = released[dataset]["Refgame-Fingerprint"]
        text = text.replace(old, replies[dataset]["Refgame-Fingerprint"])
    assert losses(json.loads(text), replies[name]) == []
