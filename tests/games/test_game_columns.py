"""Fixed games with columns of their own."""

import csv
import pickle

import numpy as np
import pytest
import torch

from refgame import Catalog, DataError, FixedGames, GameLoader, OptionError

CATALOG = Catalog.from_arrays(np.eye(4), keys=["a.png", "b.png", "c.png", "d.png"])
GAMES = {"sender": [0, 1, 3], "candidates": [[0, 1], [2, 1], [0, 2]], "target": [0, 1, 2]}


def info_of(games):
    return GameLoader(CATALOG, games, len(games)).batch(0).info


def test_games_come_from_item_numbers_or_keys():
    keys = np.array(CATALOG.keys)
    by_key = {name: keys[GAMES[name]] for name in ("sender", "candidates")}
    correct = [[True, True], [False, True], [False, False]]
    for given in (GAMES, GAMES | by_key, {k: torch.tensor(v) for k, v in GAMES.items()}):
        games = FixedGames.from_arrays(CATALOG, **given, correct=correct)
        _, target, _, info = GameLoader(CATALOG, games, 3).batch(0)
        played = [info["sender_index"], info["candidate_index"], target, info["correct"]]
        assert [one.tolist() for one in played] == [*GAMES.values(), correct]


@pytest.mark.parametrize(
    "values",
    [
        ["the red one, left", ' "é" ', ""],
        ["100%25", "'tis", "# target sender"],
        [1, -2, 2**62],
        [0.1, -1e-7, 1e22],
        [True, False, True],
        [[1, 2], [3, 4], [-5, 6]],
        ["=1+1", "two\nlines", "100%25"],
        ["1", "2", "3"],
        ["007", "true", "a;=b"],
        ["[1]", "[2]", "[3]"],
        ["like a.png", "", "x"],
    ],
)
def test_a_column_reaches_info_and_comes_back_from_its_file(values, tmp_path):
    games = FixedGames.from_arrays(CATALOG, **GAMES, Said=values)
    games.write(path := tmp_path / "games.csv")
    for one in (pickle.loads(pickle.dumps(games)), FixedGames.read(path, CATALOG)):
        said = info_of(one)["Said"]
        assert repr(said if isinstance(values[0], str) else said.tolist()) == repr(values)
    rows = path.read_text().splitlines()[2:]
    if isinstance(values[0], str):
        assert not any(row[-1].startswith("=") or row[-1].isdecimal() for row in csv.reader(rows))


def test_a_files_columns_never_stand_in_for_the_loaders_own(tmp_path):
    (path := tmp_path / "games.csv").write_text(
        ";sender;correct;target;candidate_0;candidate_1;valid;note;note\n"
        "0;a.png;0;1;b.png;a.png;no;007;x\n"
        "1;b.png;1;0;b.png;a.png;no\n"
    )
    FixedGames.read(path, CATALOG).write(again := tmp_path / "again.csv")
    for file in (path, again):
        info = info_of(FixedGames.read(file, CATALOG))
        assert "correct" not in info
        assert info["valid"].all()
        assert info["game_correct"].tolist() == [0, 1]
        assert (info["note"], info["game_note"]) == (["007", ""], ["x", ""])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sender": [0, 1]}, r"got \[2\], \[3, 2\] and \[3\]"),
        ({"sender": 0}, r"got \[\], "),
        ({"sender": [0, 1, -1]}, "sender holds -1"),
        ({"sender": ["a.png", "b.png", 2]}, "item numbers or keys"),
        ({"sender": ["a.png", "b.png", "e.png"]}, "has no 'e.png'"),
        ({"target": [0, 1, 3]}, "from 0 to 1, or 2 for none"),
        ({"correct": [1, 0, 1]}, "must be a mask"),
        ({"said": ["a", "b"]}, "2 values for 3 games"),
        ({"valid": [1, 2, 3]}, "cannot be called 'valid'"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    with pytest.raises((OptionError, DataError), match=message):
        FixedGames.from_arrays(CATALOG, **GAMES | change)
