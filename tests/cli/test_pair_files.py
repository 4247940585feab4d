"""`refgame freeze --format pairs`, by the conventions of the VisualCommunication scripts."""

import shutil
from argparse import Namespace
from collections import Counter
from itertools import groupby
from pathlib import Path

import pytest
import torch

import refgame as rg
from refgame import compat
from refgame._cli.main import main
from support.helpers import opencv_image, write_paired


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_paired(tmp_path_factory.mktemp("pairs") / "images", classes=8, per_class=12)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def freeze(root, *flags):
    return main(["freeze", str(root), "--format", "pairs", "-o", "data/split", *flags])


def lines(name):
    return Path(f"data/split_{name}.txt").read_text().splitlines(keepends=True)


def images(name):
    return {word for line in lines(name) for word in line.split()[:-1]}


def class_of(name):
    return name.split("/")[0]


def test_each_file_holds_its_own_part(root, capsys):
    assert freeze(root, "--games", "1") == 0
    assert f"--data_root={root}/ --split_root=data/split " in capsys.readouterr().out
    classes = [line[:-1] for line in lines("category")[:-1]]
    assert len(classes) == 5
    # By whole file name, photos 10 and 11 come before photo 2.
    assert images("train") == {
        f"{name}/n_{i}_ske.jpg" for name in classes for i in (*range(8), 10, 11)
    }
    assert images("unseen") == {f"{name}/n_{i}_ske.jpg" for name in classes for i in (8, 9)}
    held_out = Counter(map(class_of, images("unseen_cate")))
    assert held_out == {f"class{c}": 12 for c in range(8) if f"class{c}" not in classes}


def test_the_games_are_the_scripts_own_and_a_senders_lines_follow_each_other(root):
    assert freeze(root, "--games", "200") == 0
    games = [line.split() for line in lines("train")]
    assert [len(list(run)) for _, run in groupby(game[3] for game in games)] == [4] * 50
    for *candidates, sender, target in games:
        assert len(set(map(class_of, candidates))) == 3
        assert class_of(candidates[int(target)]) == class_of(sender)
    assert any(game[int(game[4])] != game[3] for game in games)


def test_given_rules_hold_even_if_they_are_games_defaults(root, capsys):
    Path("held.txt").write_text("class0\nclass1\nclass2\nclass7\n")
    flags = "--candidates 4 --match instance --unseen-classes held.txt --games 60"
    assert freeze(root, *flags.split()) == 0
    assert "--game_size=5" in capsys.readouterr().out
    assert lines("category") == ["class3\n", "class4\n", "class5\n", "class6\n", "\n"]
    assert all(game[int(game[5])] == game[4] for game in map(str.split, lines("unseen")))


def test_compat_and_fixed_games_read_them(root):
    assert freeze(root, "--games", "60") == 0
    opt = Namespace(data_root=root, batch_size=2, game_size=4, cuda=0)
    target, sender, candidates, _ = compat.get_batch_pairs(opt, lines("unseen"))
    words = lines("unseen")[1].split()
    assert target[1] == int(words[4])
    assert torch.equal(sender[1], opencv_image(root / words[3], 128))
    assert torch.equal(candidates[1, 2], opencv_image(root / words[2].replace("_ske", "_img"), 128))
    assert len(rg.FixedGames.read("data/split_train.txt", rg.Catalog.open(root))) == 60


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--per-class 10", "none is left to be unseen"),
        ("--unseen-classes 2", "for the file *_unseen_cate.txt"),
        ("--distractors any", "one right candidate"),
        ("--distractors batch", "pool"),
        ("--sender photo", "the sender sees a sketch"),
        ("--draw class --games 1", "needs games on 8 sketches"),
        ("--format csv --unseen-classes 3", "needs --format pairs"),
    ],
)
def test_games_that_the_scripts_cannot_use_are_refused(root, flags, message, capsys):
    assert freeze(root, *flags.split()) == 1
    assert message in capsys.readouterr().err
    assert not Path("data").exists()


@pytest.mark.parametrize("name", ["hot dog", "a_skeleton"])
def test_names_that_the_scripts_would_cut_are_refused(root, name, capsys):
    copy = shutil.copytree(root, Path("copy"))
    (copy / "class0").rename(copy / name)
    assert freeze(copy) == 1
    assert f"'{name}/n_0_img.jpg'" in capsys.readouterr().err
