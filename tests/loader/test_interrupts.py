"""Ctrl-C or a signal handler may come at any line, and nothing is lost, repeated or left held."""

import fcntl
import os
import signal
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
import torch

import refgame as rg
from refgame import train
from refgame._kernels.devices.device import HOST
from refgame._loader.opened import Opened
from refgame._runtime import locks
from refgame._runtime.stamps import wait_a_tick
from refgame._runtime.workers import Workers
from support.helpers import assert_same_batches, write_paired

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs signals and flock"),
    # An interrupt that lands in a `with` line's exit leaves its file to the collector.
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]
LIBRARY = str(Path(rg.__file__).parent)
# These keep nothing between calls, or are compiled once for the whole process.
STATELESS = ("_games", "_options", "_pixels", "_images/header", "limits")
STATELESS += ("compiler", "cpu/code", "_images/antialias")


@contextmanager
def at_a_new_line(seen, action, under=LIBRARY):
    """Calls `action` at the first of the library's lines that is not yet `seen`."""
    done = []

    def trace(frame, event, _):
        name = frame.f_code.co_filename
        if done or not name.startswith(under) or any(part in name for part in STATELESS):
            return None
        if event == "line" and (place := (name, frame.f_lasti, frame.f_lineno)) not in seen:
            seen.add(place)
            done.append(place)
            action()
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield done
    finally:
        sys.settrace(previous)


def press_ctrl_c():
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = write_paired(tmp_path_factory.mktemp("few"), classes=2, per_class=2)
    wait_a_tick()
    return root


def make(root, **options):
    options = {"cache_dir": None, "threads": 1, **options}
    catalog = rg.Catalog.open(root, **options)
    resources = catalog._opened.resources
    if resources.cache:  # A handler would wait for its own thread.
        impatient = resources._replace(cache=replace(resources.cache, patience=0))
        catalog = rg.Catalog(
            catalog._table, Opened(catalog._opened.source, len(catalog), impatient)
        )
    return rg.GameLoader(catalog, rg.Game(2), 2, pixels=rg.Pixels(8), device="cpu", games=4)


def assert_nothing_is_held(cache_dir):
    holds = (reference() for reference in locks._holds.copy())
    assert not any(isinstance(hold, locks.Lock) and hold.is_mine() for hold in holds)
    for path in cache_dir.glob("*.index"):
        with open(path) as index:
            fcntl.flock(index, fcntl.LOCK_EX | fcntl.LOCK_NB)
    for path in cache_dir.glob("*.rows"):  # A lease would refuse this.
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))


def scenes(scene, root, cache_dir, monkeypatch):
    """New loaders without end, each in the same state."""
    if scene != "helpers":  # Then the trainer's thread comes to every line itself.
        monkeypatch.setattr(Workers, "offer", lambda *_: None)
    options = {} if scene == "helpers" else {"cache_dir": cache_dir}
    if scene == "mapped":
        list(make(root, **options))
        wait_a_tick()
    while True:
        for path in cache_dir.glob("*.index") if scene == "cold" else ():
            path.unlink()
        loader = make(root, **options)
        if scene == "mapped":
            list(loader)
            loader.set_epoch(0)
        yield loader


@pytest.mark.parametrize("scene", ["cold", "mapped", "helpers"])
def test_ctrl_c_at_any_line_of_next(scene, root, cache_dir, monkeypatch):
    expected, seen = list(make(root)), set()
    for loader in scenes(scene, root, cache_dir, monkeypatch):
        batches, played = iter(loader), []
        with suppress(KeyboardInterrupt), at_a_new_line(seen, press_ctrl_c) as place:
            for batch in batches:
                played.append(batch)
        if not place:
            break
        assert_nothing_is_held(cache_dir)
        state = loader.state_dict()
        assert state["epoch"] * 4 + state["games_done"] == 2 * len(played), place
        assert_same_batches([*played, *batches], expected)
        assert loader.epoch == 1
    assert len(seen) > 200


def test_rows_that_ctrl_c_caught_on_their_way_into_ram_are_still_kept(root, monkeypatch):
    monkeypatch.setattr(Workers, "offer", lambda *_: None)
    loader = make(root)
    with monkeypatch.context() as patch:
        patch.setattr(type(HOST), "write", lambda *_: press_ctrl_c())
        with pytest.raises(KeyboardInterrupt):
            next(iter(loader))
    for _ in range(3):
        list(loader)
    assert loader.stats.decoded == len(loader.catalog)


@pytest.mark.parametrize("use", ["state_dict", "batch", "load_state_dict", "close"])
def test_a_handler_may_use_the_loader_at_any_line_of_next(use, root, cache_dir, monkeypatch):
    expected, seen = list(make(root)), set()
    under = LIBRARY if use == "batch" else f"{LIBRARY}/_loader"  # The others touch nothing else.
    for loader in scenes("cold" if use == "batch" else "helpers", root, cache_dir, monkeypatch):
        start, played, results = loader.state_dict(), [], []

        def handle(loader=loader, start=start, played=played, results=results):
            arguments = {"batch": [1], "load_state_dict": [start]}.get(use, [])
            options = {"epoch": 0} if use == "batch" else {}
            results += [getattr(loader, use)(*arguments, **options), len(played)]

        batches = iter(loader)
        with at_a_new_line(seen, handle, under) as place:
            for batch in batches:
                played.append(batch)
        if not place:
            break
        result, received = results
        if use == "state_dict":  # The batch that is being handed over may count already.
            assert result["epoch"] * 4 + result["games_done"] - 2 * received in (0, 2), place
        if use == "batch":
            assert_same_batches([result], expected[1:])
        if use == "load_state_dict":  # The epoch is then played whole, by this pass or the next.
            played = [*played, *(loader if loader.epoch == 0 else ())][-2:]
        assert_same_batches(played, expected[: len(played) if use == "close" else 2])
    assert len(seen) > 100


@pytest.mark.dali
def test_ctrl_c_loses_none_of_dalis_pipelines(root, monkeypatch):
    monkeypatch.setattr(Workers, "offer", lambda *_: None)
    catalog, seen = rg.Catalog.open(root, cache_dir=None, memory=0), set()
    loader = rg.GameLoader(
        catalog, rg.Game(2), 1, pixels=rg.Pixels(8), device="cpu", decoder="dali"
    )
    expected, place = loader.batch(0), True
    while place:
        with suppress(KeyboardInterrupt), at_a_new_line(seen, press_ctrl_c) as place:
            loader.batch(0)
        assert_same_batches([loader.batch(0)], [expected])


@contextmanager
def signal_at_each_line(handler):
    """Gives a context in which SIGUSR1 comes at another line each time."""
    previous, seen = signal.signal(signal.SIGUSR1, lambda *_: handler()), set()
    try:
        yield lambda: at_a_new_line(seen, lambda: signal.raise_signal(signal.SIGUSR1))
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert len(seen) > 5


@pytest.fixture
def no_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def test_a_handler_may_save_during_a_run_folders_save(tmp_path, no_fsync):
    with signal_at_each_line(lambda: run.save(2, score=1, value="inner")) as signalled:
        for number in count():
            run = train.RunFolder(tmp_path / str(number), keep=1)
            with signalled() as place:
                run.save(1, score=2, value="outer")
            if not place:
                break
            last = run.load()
            assert run.load("best")["value"] == "outer"
            names = {path.name for path in run.path.iterdir()}
            assert names == {"best.pt", "last.pt", f"step-{last['step']:08}.pt"}
            # Only a handler that ran before the save began comes first.
            assert last["value"] == "inner" or not place[0][0].endswith(("files.py", "point.py"))


def test_a_handler_that_saves_and_exits_leaves_its_checkpoint(tmp_path):
    class Signalling:
        def state_dict(self):
            signal.raise_signal(signal.SIGUSR1)
            return {}

    def save_and_exit(*_):
        run.save(2)
        sys.exit()

    run, previous = train.RunFolder(tmp_path), signal.signal(signal.SIGUSR1, save_and_exit)
    with pytest.raises(SystemExit):
        run.save(1, part=Signalling())
    assert signal.signal(signal.SIGUSR1, previous) is save_and_exit
    assert (run.load()["step"], run.load(1)["step"]) == (2, 1)


def test_the_newer_of_two_nested_checkpoints_stays(tmp_path, no_fsync):
    path, model = tmp_path / "run.pt", torch.nn.Linear(1, 1)

    def step_and_save():
        model.bias = torch.nn.Parameter(model.bias + 1)
        train.save_checkpoint(path, model=model)

    with signal_at_each_line(step_and_save) as signalled:
        place = True
        while place:
            with signalled() as place:
                train.save_checkpoint(path, model=model)
            train.load_checkpoint(path, model=(loaded := torch.nn.Linear(1, 1)))
            assert loaded.bias == model.bias
            assert list(tmp_path.iterdir()) == [path]


def test_a_handler_may_write_fixed_games_during_a_write(root, tmp_path, no_fsync):
    games = rg.FixedGames.sample(rg.Catalog.open(root), rg.Game(2), 2)
    games.write(path := tmp_path / "games.csv")
    expected, place = path.read_bytes(), True
    with signal_at_each_line(lambda: games.write(path)) as signalled:
        while place:
            with signalled() as place:
                games.write(path)
            assert [file.read_bytes() for file in tmp_path.iterdir()] == [expected]


def test_threads_may_save_to_one_run_folder(tmp_path, no_fsync):
    run, saved = train.RunFolder(tmp_path, keep=1), []
    threads = [
        threading.Thread(target=lambda: saved.extend([run.save(step) for step in range(10)]))
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(saved), run.load()["step"]) == (30, 9)
