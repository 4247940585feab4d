"""Records what a release writes, for tests/test_release.py. From the repository's root:

    git worktree add /tmp/released 863e324
    PYTHONPATH=/tmp/released/loader:/tmp/released/service:tests python -m release.record 863e324

That replaces tests/release/863e324. Never record with newer code to make a test pass: users have
files like these.
"""

import json
import os
import pickle
import shutil
import sys
import tempfile
import time
from pathlib import Path

import refgame as rg
from refgame import train
from support.helpers import write_images
from support.serving import service

from . import scenes, surface


def write_json(path, entries):
    """An entry on each line, which is small and still compares well."""
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_states(out, catalog):
    expected = {}
    for name, rules in scenes.RULES.items():
        with scenes.make_loader(catalog, rules) as loader:
            loader.set_epoch(2)
            next(batches := iter(loader))
            write_json(out / f"state-{name}.json", loader.state_dict())
            expected[name] = scenes.games_of([*batches, *loader])
    return expected


def record_fixed_games(out, catalog):
    expected = {}
    for name, rules in scenes.FIXED.items():
        games = rg.FixedGames.sample(catalog, rules, 8, seed=1)
        games.write(out / f"games-{name}.csv")
        assert name in (out / f"games-{name}.csv").read_text()
        with scenes.make_loader(catalog, games) as loader:
            expected[name] = scenes.games_of(loader)
    return expected


def record_checkpoints(out, catalog):
    train.seed_everything(0)
    parts = scenes.training_parts(catalog)
    with parts["loader"] as loader:
        next(iter(loader))
        scenes.train_a_step(**parts)
        train.save_checkpoint(out / "checkpoint.pt", note="kept", **parts)
        train.RunFolder(out / "run", {"lr": 0.1}).save(1, score=0.5, note="kept", **parts)
        # Continued from the file, since a new pass over a loader would start its epoch again.
        train.load_checkpoint(out / "checkpoint.pt", **parts)
        return scenes.what_follows(parts)


def record_cache(out):
    """Gives the stamps of the files that the entry is of."""
    with tempfile.TemporaryDirectory() as scratch:
        root = shutil.copytree(scenes.DATA, Path(scratch) / "data")
        time.sleep(2.1)  # A scan of folders that have only just changed is not kept.
        catalog = rg.Catalog.open(root, cache_dir=out / "cache")
        with scenes.make_loader(catalog, rg.Game(3)) as loader:
            list(loader)
            assert loader.stats.decoded == scenes.ITEMS
        statuses = {key: os.stat(root / key) for key in catalog.keys}
    return {key: [s.st_size, s.st_mtime_ns, s.st_ctime_ns] for key, s in statuses.items()}


def record_replies(out):
    (out / "replies").mkdir()
    heads = {}
    with service(*scenes.SERVED) as server:
        server.wait()
        for name, request in scenes.REQUESTS.items():
            status, headers, body = server.request(*request)
            (out / "replies" / name).write_bytes(body)
            kept = {key.lower(): value for key, value in headers.items() if key.lower() != "date"}
            heads[name] = {"status": status, "headers": kept}
    write_json(out / "replies.json", heads)


def main(release):
    if Path(rg.__file__).is_relative_to(scenes.HERE.parent.parent):
        sys.exit("this is the working tree's refgame: put the release's on PYTHONPATH")
    if not scenes.DATA.exists():
        stems = [f"{name}/{n}" for name in ("boat", "car", "key", "owl") for n in range(3)]
        keys = [f"{stem}_{view}.png" for stem in stems for view in ("img", "ske")]
        write_images(scenes.DATA, keys, (scenes.SIDE, scenes.SIDE))
    out = scenes.HERE / release
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()

    catalog = rg.Catalog.open(scenes.DATA, cache_dir=None)
    with scenes.make_loader(catalog) as loader:
        write_json(out / "names.json", surface.names(loader))
    write_json(out / "flags.json", surface.flags())
    (out / "hyperparameters.pickle").write_bytes(pickle.dumps(scenes.hyperparameters()))
    expected = {
        "libraries": scenes.libraries(),
        "table": scenes.table_of(catalog),
        "states": record_states(out, catalog),
        "fixed": record_fixed_games(out, catalog),
        "checkpoint": record_checkpoints(out, catalog),
        "stamps": record_cache(out),
    }
    write_json(out / "expected.json", expected)
    record_replies(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
