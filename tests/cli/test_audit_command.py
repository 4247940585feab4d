import sys

import numpy as np
import pytest
from PIL import Image

import refgame as rg
from refgame._cli.main import main
from support.helpers import write_images


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    sizes = {"train/a": 60, "train/b": 20, "train/c": 20, "test/a": 6, "test/b": 6}
    keys = [f"{folder}/{n}.png" for folder, size in sizes.items() for n in range(size)]
    write_images(tmp_path / "data", keys)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda flags: (main(["audit", "data", *flags.split()]), "".join(capsys.readouterr()))


def test_a_leak_fails_with_a_remedy_that_works(run):
    status, text = run("--candidates 3 --draw epoch")
    assert status == 1
    assert "Playing on --split train." in text
    assert "leave out --draw" in text
    status, text = run("--candidates 3")
    assert status == 0
    assert "need only name a colour" in text
    assert "None of the 12 other items has a duplicate" in text


def test_duplicates_are_listed_and_drawn(run):
    rest, held = rg.Catalog.open("data").splits["train"].split(instances=0.1)
    Image.open(f"data/{rest.keys[0]}").save("data/test/b/seen.jpg", quality=90)
    Image.open(f"data/{rest.keys[1]}").save(f"data/{held.keys[0]}")
    status, text = run("--candidates 2 --rest instances=0.1 -o sheets/seen.png")
    assert status == 1
    assert f"{rest.keys[0]} = test/b/seen.jpg" in text
    assert f"{rest.keys[1]} = {held.keys[0]}" in text
    with Image.open("sheets/seen.png") as sheet:
        one, other = (np.asarray(sheet, float)[10:138, left : left + 128] for left in (10, 148))
    assert np.abs(one - other).mean() < 8 < one.std()


def test_recorded_games_are_played_on_their_own_split(run):
    test = rg.Catalog.open("data").splits["test"]
    lineups = np.array([(a, b, c) for a in range(12) for b in range(a) for c in range(b)])
    rg.FixedGames.from_arrays(test, lineups[:, 0], lineups, [0] * len(lineups)).write("games.csv")
    status, text = run("--fixed games.csv")
    assert status == 1
    assert "Playing on --split test." in text
    assert "Leak by position: shuffle" in text
    assert "have their own rules" in run("--fixed games.csv --candidates 3")[1]


def test_a_sampler_is_imported_by_its_name(run, tmp_path):
    (tmp_path / "audited_games.py").write_text(
        "import refgame as rg\n"
        "fair = rg.samplers.AbsentTarget(rg.Game(2), 0.5)\n"
        "def across(catalog):\n"
        "    rest, held = catalog.split(instances=0.5)\n"
        "    return rg.samplers.AcrossSplits(rg.Game(2), targets=held, distractors=rest)\n"
    )
    assert run("--sampler audited_games:fair")[0] == 0
    assert "item frequency" in run("--sampler audited_games:across")[1].partition("Leak by")[2]
    assert "cannot load 'audited_games:none'" in run("--sampler audited_games:none")[1]
