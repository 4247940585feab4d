"""Records what a release writes, for test_release.py. From the repository's root:

    git clone . /tmp/released
    git -C /tmp/released checkout 07fc668
    export PYTHONPATH=/tmp/released/loader:/tmp/released/service:tests
    .venv/bin/python -m release.record 07fc668

That replaces tests/release/07fc668. Add a new release to `RELEASES` in test_release.py. An earlier
one lacks the scenes that were added since, so its recording is left as it is.

Never record with newer code to make a test pass: users have files like these. This folder imports
only public names, and the recorder nothing from `support`, so that it runs on the release's code.
"""

import http.client
import json
import os
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tenacity

import refgame as rg
from refgame import train

from . import routes, scenes, surface


def write_json(path, entries):
    """An entry on each line, which is small and still compares well."""
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_state(path, catalog, game):
    """Saves a state after an epoch's first batch. Gives the games up to the next epoch's end."""
    with scenes.make_loader(catalog, game) as loader:
        loader.set_epoch(2)
        batches = iter(loader)
        next(batches)
        write_json(path, loader.state_dict())
        return scenes.games_of([*batches, *loader])


def record_states(out, catalog):
    return {
        name: record_state(out / f"state-{name}.json", catalog, game)
        for name, game in scenes.rules(catalog).items()
    }


def record_splits(out, catalog):
    expected = {}
    for name, options in scenes.SPLITS.items():
        rest, held_out = catalog.split(**options)
        keys = {"rest": list(rest.keys), "held_out": list(held_out.keys)}
        write_json(out / f"keys-split-{name}.json", keys)
        expected[name] = record_state(out / f"state-split-{name}.json", rest, scenes.GAME)
    return expected


def record_fixed_games(out):
    expected = {}
    for name, version in scenes.FIXED_VERSIONS.items():
        path = out / f"games-{name}.csv"
        with tempfile.TemporaryDirectory() as scratch:
            catalog = scenes.catalog_of_fixed_games(name, Path(scratch))
            games = scenes.fixed_games(catalog, name)
            games.write(path)
            assert f"version {version}" in path.read_text()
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
    """Gives a hash of each entry's images, and the stamps and inodes of the files behind them."""
    with tempfile.TemporaryDirectory() as scratch:
        root = shutil.copytree(scenes.DATA, Path(scratch) / "data")
        time.sleep(2.1)  # A scan of folders that have only just changed is not kept.
        digests = {}
        for name, form in scenes.cached_forms().items():
            catalog = rg.Catalog.open(root, cache_dir=out / "cache")
            digests[name] = scenes.digest(catalog.load(form, device="cpu"))
        statuses = {key: os.stat(root / key) for key in catalog.keys}
    return {
        "cached": digests,
        "stamps": {key: [s.st_size, s.st_mtime_ns, s.st_ctime_ns] for key, s in statuses.items()},
        "inodes": {key: status.st_ino for key, status in statuses.items()},
    }


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(ConnectionRefusedError),
    wait=tenacity.wait_fixed(0.2),
    stop=tenacity.stop_after_delay(120),
)
def request(port, path, body):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    method = "GET" if body is None else "POST"
    connection.request(method, path, body, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    return reply.status, reply.headers, reply.read()


def record_replies():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [sys.executable, "-m", "refgame_service", "--device=cpu", f"--port={port}"]
    with (
        tempfile.TemporaryDirectory() as cache,
        subprocess.Popen(
            [*command, *routes.SERVED], env=os.environ | {"REFGAME_CACHE_DIR": cache}
        ) as server,
    ):
        try:
            return {
                name: routes.meaning(name, *request(port, *asked))
                for name, asked in routes.REQUESTS.items()
            }
        finally:
            server.terminate()


def main(release):
    checkout = Path(rg.__file__).parents[2]
    if checkout == scenes.HERE.parents[1]:
        sys.exit("this is the working tree's refgame: put the release's on PYTHONPATH")
    out = scenes.HERE / release
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()

    catalog = rg.Catalog.open(scenes.DATA, cache_dir=None)
    manual = "".join(page.read_text() for page in sorted(checkout.glob("docs/*.md")))
    with scenes.make_loader(catalog) as loader:
        write_json(out / "names.json", surface.documented(surface.names(loader), manual))
    write_json(out / "flags.json", surface.flags())
    (out / "hyperparameters.pickle").write_bytes(pickle.dumps(scenes.hyperparameters()))
    expected = {
        "libraries": scenes.libraries(),
        "table": scenes.table_of(catalog),
        "states": record_states(out, catalog),
        "splits": record_splits(out, catalog),
        "fixed": record_fixed_games(out),
        "checkpoint": record_checkpoints(out, catalog),
        **record_cache(out),
    }
    write_json(out / "expected.json", expected)
    write_json(out / "replies.json", record_replies())


if __name__ == "__main__":
    main(*sys.argv[1:])
