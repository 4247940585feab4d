"""Any name comes back as it was: from the scan cache, the service and a file of games."""

import csv
import io
import json
import os
import tarfile
import time

import numpy as np
import pytest
from hypothesis import given, strategies as st

import refgame as rg
from refgame._cli.main import main
from refgame._table import serialize
from refgame._table.build import Place, build_table
from refgame._text import read_lines
from refgame.samplers._fixed.files import parse_games, to_csv
from refgame.samplers._fixed.written import Written
from support.helpers import picture, write_images
from support.serving import service

LABELS = ["cat\0", "dog\0", "fish", "goat", "\ud800", "\udcc3\udca9", " a\nb ", "\x1b[2J"]
FOLDERS = ["=1+1", "+a", "-b", "@c", "\td", " =e", "'f", "'=g", "h\r\ni", "%0A", "j;=k", " l "]
FOLDERS += [os.fsdecode(b"caf\xe9"), "\ufeffm", "# n", "o;sender;target;p"]
PIECES = st.sampled_from([*"a\0\n\r\t '\"#%=-;,é\udce9\ud800\ufeff\x1a", "%41", "sender", "target"])
NAMES = st.lists(PIECES, max_size=5).map("".join)


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    picture("any").save(image := io.BytesIO(), "PNG")
    with tarfile.open(path := tmp_path_factory.mktemp("names") / "0.tar", "w") as tar:
        for number, label in enumerate(LABELS):
            fields = {"png": image.getvalue(), "json": json.dumps({"label": label}).encode()}
            for field, data in fields.items():
                member = tarfile.TarInfo(f"{number}.{field}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    time.sleep(0.05)  # The scan of a file that has only just been written is not kept.
    return path


def labels_of(catalog):
    return [catalog.classes[label] for label in catalog.labels]


def test_labels_come_back_from_the_scan_cache(shard, monkeypatch):
    assert labels_of(rg.Catalog.open(shard)) == LABELS
    monkeypatch.delattr(tarfile, "open")
    assert labels_of(rg.Catalog.open(shard)) == LABELS


def change_kept_scan(cache_dir, classes, without=None):
    (path,) = cache_dir.glob("*.scan")
    with np.load(path) as saved:
        arrays = {name: saved[name] for name in saved if name != without}
    arrays["classes"] = np.frombuffer(classes, np.uint8)
    with open(path, "wb") as file:
        np.savez(file, **arrays)


def test_a_scan_that_was_kept_with_its_names_cut_is_made_again(shard, cache_dir):
    rg.Catalog.open(shard)
    cut = b"cat\0\0dog\0\0fish\0goat\0a\0b\0c\0d\0"
    change_kept_scan(cache_dir, cut, without="exact_classes")
    assert labels_of(rg.Catalog.open(shard)) == LABELS


def test_a_scan_that_was_kept_with_escaped_names_too_gives_the_exact_ones(
    shard, cache_dir, monkeypatch
):
    rg.Catalog.open(shard)
    change_kept_scan(cache_dir, "".join(f"{label!a}\0" for label in LABELS).encode())
    monkeypatch.delattr(tarfile, "open")
    assert labels_of(rg.Catalog.open(shard)) == LABELS


def test_labels_come_back_from_the_service(shard):
    with service(f"toy={shard}", "--pixels=8") as server:
        assert labels_of(rg.Catalog.connect(server.wait().url, "toy")) == LABELS
        for path in ("/", "/v1/datasets", "/v1/datasets/toy/preview.png"):
            assert server.request(path)[0] == 200


@given(st.lists(st.tuples(NAMES, NAMES, NAMES), min_size=1, max_size=4))
def test_a_table_keeps_its_names_and_writes_each_list_once(rows):
    table = build_table((key, Place(name, None, 0, split)) for key, name, split in rows)
    arrays = serialize.table_to_arrays(table)
    read = serialize.table_from_arrays(arrays)
    assert read.fingerprint == table.fingerprint
    for field in ("keys", "classes", "split_names"):
        names = getattr(table, field)
        assert getattr(read, field) == names
        is_odd = bool({"\0", "\ud800"} & set("".join(names)))
        assert (f"exact_{field}" in arrays) == is_odd
        assert (field in arrays) != is_odd


def test_labels_of_arrays_keep_their_zero_bytes():
    for labels in (LABELS, np.array(LABELS, object), ["cat", "cat\0"]):
        assert labels_of(rg.Catalog.from_arrays(np.ones((len(labels), 1)), labels)) == list(labels)


def test_commands_print_one_line_for_each_name(shard, tmp_path, capsys):
    assert main(["inspect", str(shard)]) == 0
    lines = capsys.readouterr().out.splitlines()[-len(LABELS) :]
    shown = {name if name in ("fish", "goat") else repr(name) for name in LABELS}
    assert {line[20:] for line in lines} == shown
    (write_images(tmp_path, ["a/1.png"]) / "a/x\n2 images.png").touch()
    assert main(["check", str(tmp_path)]) == 1
    assert "x\\n2 images.png: the file is empty" in capsys.readouterr().out


def dealt(games, catalog):
    return [part.tolist() for part in games.deal(catalog, 0, 0, np.arange(len(games)))[:3]]


def test_fixed_games_keep_any_name_and_hold_no_formula(tmp_path):
    catalog = rg.Catalog.open(write_images(tmp_path / "d", [f"{f}/1.png" for f in FOLDERS]))
    games = rg.FixedGames.sample(catalog, rg.Game(3), len(FOLDERS))
    games.write(path := tmp_path / "games.csv")
    assert dealt(rg.FixedGames.read(path, catalog), catalog) == dealt(games, catalog)
    lines = path.read_text("utf-8").split("\n")
    assert lines[0].endswith("version 5")
    for separator in ",;\t":
        cells = [cell for row in csv.reader(lines, delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]

    with open(path, "w", encoding="utf-8-sig", newline="") as file:  # As a spreadsheet saves it.
        plain = (row for row in csv.reader(lines) if not {"# n/1.png", " l /1.png"} & set(row))
        csv.writer(file).writerows(rows := list(plain))
    assert len(rg.FixedGames.read(path, catalog)) == len(rows) - 3


A_TITLE = "refgame fixed games version 9"


@given(st.lists(NAMES.filter(bool) | st.just(A_TITLE), min_size=3, max_size=3))
def test_a_written_game_reads_back(tmp_path_factory, names):
    game = Written(names[0], names[1:], 1, [], line=3, version=5)
    (path := tmp_path_factory.getbasetemp() / "game.csv").write_bytes(to_csv([game]).encode())
    assert list(parse_games(read_lines(path), "game.csv")) == [game]


def test_version_1_has_no_escapes_and_may_hold_raw_bytes(tmp_path):
    keys = ["'a/1.png", "%41/1.png", "=c/1.png", os.fsdecode(b"caf\xe9/1.png")]
    catalog = rg.Catalog.open(write_images(tmp_path / "d", keys))
    head = b"# refgame fixed games - version 1\nsender,target,candidate_0,candidate_1\n"
    ordinary = head + b'"\'a/1.png",0,"\'a/1.png","%41/1.png"\n'
    (path := tmp_path / "games.csv").write_bytes(ordinary)
    rg.FixedGames.read(path, catalog).write(path)
    assert path.read_bytes().endswith(b'"\'\'a/1.png",0,"\'\'a/1.png","%2541/1.png"\n')
    path.write_bytes(ordinary + b'"=c/1.png",0,"=c/1.png","caf\xe9/1.png"\n')
    candidates = dealt(rg.FixedGames.read(path, catalog), catalog)[1]
    assert [catalog.keys[item] for row in candidates for item in row] == keys
