"""What is past a limit gets our own error at once, and what is within costs in proportion."""

import errno
import gc
import json
import pickle
import tracemalloc

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import refgame as rg
from refgame import samplers
from refgame._cli.main import main
from refgame._games import distractors
from refgame._games.dice import repeats
from refgame._text import read_lines


def vectors(*sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return rg.Catalog.from_arrays(np.ones((len(labels), 1), np.float32), labels)


def other_class(candidates, draw="class"):
    return rg.Game(candidates, distractors="other_class", draw=draw)


def test_games_that_would_be_redrawn_for_minutes_are_refused():
    skewed = vectors(1500, 1500, *[1] * 200)
    with pytest.raises(rg.OptionError, match=r"rounds of drawing.*the limit is 2,939"):
        rg.GameLoader(skewed, other_class(1701), 1)
    for game in (other_class(300), other_class(1000, "epoch")):
        (candidates,) = rg.GameLoader(skewed, game, 1).batch(0).info["candidate_index"]
        assert len(candidates.unique()) == game.candidates


def test_a_game_that_needs_every_instance_is_played_within_the_limit(monkeypatch):
    rounds = []
    monkeypatch.setattr(distractors, "repeats", lambda rows: rounds.append(1) or repeats(rows))
    batch = rg.GameLoader(vectors(60, 60, *[1] * 8), other_class(69), 16).batch(0)
    assert all(len(row.unique()) == 69 for row in batch.info["candidate_index"])
    assert 100 < len(rounds) < 25_000


def test_a_sampler_keeps_nothing_for_a_seed():
    catalog, sampler = vectors(*[200] * 100), samplers.AbsentTarget(rg.Game(), 0.5)
    first = sampler.deal(catalog, 0, 0, np.arange(8))
    tracemalloc.start()
    try:
        others = [sampler.deal(catalog, seed, 0, np.arange(8)).sender for seed in range(1, 20)]
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 200_000
    finally:
        tracemalloc.stop()
    assert len({senders.tobytes() for senders in [first.sender, *others]}) == 20


def test_parquet_with_very_many_class_names(tmp_path):
    names = [f"n{number}" for number in range(200_000)] + ["n7"]
    about = json.dumps({"info": {"features": {"label": {"names": names}}}})
    table = pyarrow.table({"image": [{"bytes": b"x", "path": ""}] * 2, "label": [7, 200_000]})
    table = table.replace_schema_metadata({"huggingface": about})
    pyarrow.parquet.write_table(table, tmp_path / "0.parquet")
    assert rg.Catalog.open(tmp_path).classes == ["n7", "n7 (200000)"]


def test_a_file_of_very_many_blank_lines(tmp_path):
    (tmp_path / "list").write_bytes(b"a\r\nb" + b"\r" * 10**6 + b"c\n")
    lines = read_lines(tmp_path / "list")
    assert (lines[:2], lines[-2:], len(lines)) == (["a", "b"], ["c", ""], 10**6 + 3)


def test_a_class_of_very_many_digits_is_a_name(tmp_path):
    for name in ("a.png", "b.png"):
        (tmp_path / name).touch()
    (tmp_path / "list.csv").write_text(f"path,class\na.png,{'1' * 5000}\nb.png,2\n")
    assert rg.Catalog.open(tmp_path / "list.csv").classes == ["2", "1" * 5000]


POOL = rg.Game(distractors="batch")
TOO_LARGE = {
    "batch_size": lambda c: rg.GameLoader(c, rg.Game(), 10**12, games=10**12),
    "pool": lambda c: rg.GameLoader(c, POOL, 10**7, games=10**7, pixels=rg.Pixels(1)),
    "size": lambda c: rg.GameLoader(c, rg.Game(), 4096, games=4096, pixels=rg.Pixels(16_384)),
    "games": lambda c: rg.GameLoader(c, rg.Game(), 1, games=2**63),
    "n": lambda c: rg.FixedGames.sample(c, rg.Game(), 10**13),
    "epoch": lambda c: rg.GameLoader(c, samplers.SenderSeesAll(rg.Game()), 1).batch(0, epoch=2**50),
    "threads": lambda c: rg.Catalog.from_arrays([[0.0]], threads=10**30),
    "memory": lambda c: rg.Catalog.from_arrays([[0.0]], memory=10**400),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_huge_number_is_refused_with_the_limit(catalog, name):
    with pytest.raises(rg.OptionError, match=r"(limit is the|at most) \d") as caught:
        TOO_LARGE[name](catalog)
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, MemoryError)
    assert isinstance(error, OverflowError)


@pytest.mark.parametrize("rule", ["classes", "other_class", "same_class", "any"])
def test_a_huge_number_of_candidates_is_refused(catalog, rule):
    with pytest.raises(rg.OptionError, match="fewer candidates"):
        rg.GameLoader(catalog, rg.Game(10**30, distractors=rule), 1)


def test_huge_numbers_that_cost_nothing_still_work(catalog):
    assert [len(b.target) for b in rg.GameLoader(catalog, rg.Game(), 10**30)] == [30]
    endless = rg.GameLoader(catalog, rg.Game(), 2, games=2**63 - 1)
    assert len(endless.batch(len(endless) - 1).target) == 1
    # Vectors are not counted as images of the default size.
    assert len(rg.GameLoader(vectors(1, 1), rg.Game(2), 10**6, games=10**6)) == 1


@pytest.mark.parametrize(
    ("path", "kind", "number"),
    [
        (".", IsADirectoryError, errno.EISDIR),
        ("file/deeper/out.csv", NotADirectoryError, errno.ENOTDIR),
        ("x" * 300, OSError, errno.ENAMETOOLONG),
    ],
)
def test_a_bad_output_path_is_our_error_and_the_systems(catalog, tmp_path, path, kind, number):
    (tmp_path / "file").touch()
    with pytest.raises(rg.RefgameError, match=f"cannot write {tmp_path / path}: ") as caught:
        rg.FixedGames.sample(catalog, rg.Game(), 2).write(tmp_path / path)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (isinstance(error, kind), error.errno) == (True, number)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("freeze {data} -o out.csv --games 10000000000000", "the limit is"),
        ("freeze {data} -o out.csv --games 100000000000000000000", "at most"),
        ("freeze missing -o file/out.csv", "cannot write file/out.csv"),
        ("preview missing -o .", "cannot write ."),
        ("preview {data} --games 1000000000", "at most 10,000"),
        ("preview {data} --size 16384", "a sheet may have"),
        ("preview {data} --games 5000 --distractors batch", "a sheet may have"),
        ("demo -o file", "cannot write file/data"),
        ("cache build {data} --cache-dir file/cache", "file/cache"),
    ],
)
def test_commands_refuse_in_one_line(paired_root, tmp_path, monkeypatch, capsys, command, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert main(command.format(data=paired_root).split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
