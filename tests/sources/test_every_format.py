"""One table means the same in every format, and what does not fit its data is refused."""

import csv
import io
import json
import random
import tarfile
import textwrap

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import refgame as rg
from refgame._runtime.stamps import wait_a_tick
from refgame._sources import registry
from support.helpers import write_images
from support.shards import classes_of, png, write_tar

PICTURE = png("any")


def with_files(folder, rows):
    for row in rows:
        (folder / row["file_name"]).write_bytes(PICTURE)
    return rows


def delimited(name, separator=","):
    def write(folder, rows):
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]), delimiter=separator)
            writer.writeheader()
            writer.writerows(with_files(folder, rows))
        return folder if name.startswith("metadata") else folder / name

    return write


def json_lines(name):
    def write(folder, rows):
        (folder / name).write_text("\n".join(map(json.dumps, with_files(folder, rows))))
        return folder if name.startswith("metadata") else folder / name

    return write


def write_rows(path, rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=3)


def metadata_parquet(folder, rows):
    write_rows(folder / "metadata.parquet", with_files(folder, rows))
    return folder


def fields_of(row):
    return {name: value for name, value in row.items() if name != "file_name"}


def linked_parquet(folder, rows):
    links = [{"image": {"bytes": None, "path": row["file_name"]}} | fields_of(row) for row in rows]
    with_files(folder, rows)
    write_rows(folder / "a.parquet", links)
    return folder / "a.parquet"


def parquet_shards(folder, rows):
    for number, part in enumerate((rows[:5], rows[5:])):
        write_rows(folder / f"{number}.parquet", [{"jpg": PICTURE} | fields_of(r) for r in part])
    return folder


def tar_shards(folder, rows):
    for number, part in enumerate((rows[:5], rows[5:])):
        members = {}
        for row in part:
            members[row["file_name"]] = PICTURE
            members[row["file_name"].replace("png", "json")] = json.dumps(fields_of(row)).encode()
        write_tar(folder / f"shard-{number}.tar", members)
    return folder


def array_file(folder, rows):
    arrays = {name: [row[name] for row in rows] for name in fields_of(rows[0])}
    np.savez(folder / "a.npz", images=np.zeros((len(rows), 8, 8, 3), np.uint8), **arrays)
    return folder / "a.npz"


LISTS = {
    "csv": delimited("a.csv"),
    "tsv": delimited("a.tsv", "\t"),
    "semicolons": delimited("a.csv", ";"),
    "jsonl": json_lines("a.jsonl"),
    "metadata.csv": delimited("metadata.csv"),
    "metadata.jsonl": json_lines("metadata.jsonl"),
    "metadata.parquet": metadata_parquet,
    "linked parquet": linked_parquet,
}
FILES = LISTS | {"parquet": parquet_shards, "tar": tar_shards}


def table(**columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return [{"file_name": f"{n:02}.png"} | row for n, row in enumerate(rows)]


def random_table(dice):
    count = 2 * dice.randint(4, 9)

    def in_pairs(choices):
        return [value for _ in range(count // 2) for value in [dice.choice(choices)] * 2]

    def each(choices):
        return [dice.choice(choices) for _ in range(count)]

    name = dice.choice(["label", "Class", "category", "class_name", "target", "label_id"])
    columns = {
        name: in_pairs(dice.choice([["émeu", "polar bear", "a,b"], [10, 9, 0, 2]])),
        "caption": each(['a "tall" tower', "one; two, three", "first\nsecond", "猫", "# 1"]),
        "legs": each(range(-3, 9)),
        "weight": each([0.5, -2.25, 1e-07, 0.1 + 0.2]),
        "wild": each([True, False]),
    }
    if dice.random() < 0.7:
        columns["split"] = in_pairs(["train", "Held out"])
    if dice.random() < 0.7:
        columns["instance"] = [n // 2 for n in range(count)]
        columns["view"] = ["photo", "sketch"] * (count // 2)
    return name, dict(dice.sample(list(columns.items()), len(columns)))


@pytest.mark.parametrize("seed", range(12))
def test_a_random_table_gives_one_catalog(tmp_path, seed):
    name, columns = random_table(random.Random(seed))
    count = len(columns[name])
    splits = columns.get("split", [])
    expected = {
        "classes": list(map(str, sorted(set(columns[name])))),
        "labels": list(map(str, columns[name])),
        "instances": columns.get("instance", list(range(count))),
        "views": [0, int("view" in columns)] * (count // 2),
        "splits": {s: [n for n in range(count) if splits[n] == s] for s in set(splits)},
        "columns": {key: repr(columns[key]) for key in ("caption", "legs", "weight", "wild")},
    }
    for kind, write in (FILES | {"npz": array_file}).items():
        (tmp_path / kind).mkdir()
        catalog = rg.Catalog.open(write(tmp_path / kind, table(**columns)))
        keys = list(catalog.keys)
        assert expected == {
            "classes": catalog.classes,
            "labels": classes_of(catalog),
            "instances": catalog.instances.tolist(),
            "views": catalog.views.tolist(),
            "splits": {s: list(map(keys.index, part.keys)) for s, part in catalog.splits.items()},
            "columns": {key: repr(values.tolist()) for key, values in catalog.columns.items()},
        }, kind


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"label": [f"a boat at pier {n}" for n in range(8)]}, "sentence"),
        ({"label": [*"abababa", None]}, "the class is missing"),
        ({"label": [None] * 8}, "blank in every row"),
        ({"species": list("abababab")}, "'species' may be"),
        ({"ant": [1, 0] * 4, "bee": [0, 1] * 4}, "one-hot"),
        ({"label": [0, 1] * 4, "class": list("aabbaabb")}, "several columns could be the class"),
    ],
)
def test_doubtful_labels_are_refused_alike(tmp_path, kind, columns, cause):
    path = FILES[kind](tmp_path, table(**columns))
    with pytest.raises(rg.DataError, match=cause):
        rg.Catalog.open(path)
    catalog = rg.Catalog.open(path, class_column=False)
    assert (catalog.classes, list(catalog.columns)) == (["all"], list(columns))


@pytest.mark.parametrize("kind", ["jsonl", "metadata.jsonl", "parquet", "tar"])
def test_a_list_of_labels_is_no_class(tmp_path, kind):
    with pytest.raises(rg.DataError, match="'label' has several values"):
        rg.Catalog.open(FILES[kind](tmp_path, table(label=[[n, 2] for n in range(8)])))


@pytest.mark.parametrize("kind", LISTS)
@pytest.mark.parametrize("labels", [{}, {"label": "a"}])
def test_rows_that_repeat_an_image_give_it_several_texts(tmp_path, kind, labels):
    said = [("1", "one"), ("0", "nil"), ("1", "uno"), ("2", "two"), ("1", "eins")]
    rows = [{"file_name": f"{n}.png", "text": text, "n": int(n)} | labels for n, text in said]
    catalog = rg.Catalog.open(LISTS[kind](tmp_path, rows))
    assert catalog.columns["text"].tolist() == [("nil",), ("one", "uno", "eins"), ("two",)]
    assert catalog.columns["n"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("kind", LISTS)
def test_a_photo_may_be_listed_with_each_of_its_sketches(tmp_path, kind):
    pairs = [("p1", "s1"), ("p2", "s2"), ("p1", "s3")]
    write_images(tmp_path, [f"{sketch}.png" for _, sketch in pairs])
    rows = [{"file_name": f"{p}.png", "sketch": f"{s}.png", "label": "a"} for p, s in pairs]
    if kind == "linked parquet":
        rows = [row | {"sketch": {"bytes": None, "path": row["sketch"]}} for row in rows]
    catalog = rg.Catalog.open(LISTS[kind](tmp_path, rows))
    assert catalog.instances.tolist() == [0, 1, 0, 1, 0]
    assert catalog.views.tolist() == [0, 0, 1, 1, 1]


@pytest.mark.parametrize("kind", LISTS)
def test_listed_files_exist_or_are_skipped(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("refgame._runtime.stamps.Stamp.is_settled", lambda *_: True)
    path = LISTS[kind](tmp_path, table(label=list("aab"), n=[5, 6, 7]))
    (tmp_path / "01.png").unlink()
    for _ in range(2):  # The second scan is the cached one.
        with pytest.raises(rg.DataError, match=r"'01\.png'.*on_error='skip'"):
            rg.Catalog.open(path)
    assert list(rg.Catalog.open(path, classes=["b"]).keys) == ["02.png"]
    with pytest.warns(rg.RefgameWarning, match=r"01\.png"):
        assert rg.Catalog.open(path, on_error="skip").columns["n"].tolist() == [5, 7]
    (tmp_path / "01.png").write_bytes(PICTURE)
    assert len(rg.Catalog.open(path)) == 3


def test_files_may_call_and_number_their_classes_differently(tmp_path):
    for split, column, names in (("train", "label", ["x", "y"]), ("val", "class", ["y", "z"])):
        about = json.dumps({"info": {"features": {column: {"names": names}}}})
        rows = pyarrow.table({"png": [PICTURE] * 2, column: [0, 1]})
        rows = rows.replace_schema_metadata({"huggingface": about})
        pyarrow.parquet.write_table(rows, tmp_path / f"{split}.parquet")
    assert classes_of(rg.Catalog.open(tmp_path)) == list("xyyz")


def listing(folder, text, name="a.txt"):
    (write_images(folder, ["1.png", "2.png", "3.png"]) / name).write_text(text)
    return folder if name.startswith("metadata") else folder / name


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.tsv", 'path\ttext\n1.png\t"so\n2.png\tb\n3.png\tc\n', "line 2: .* quote"),
        ("a.csv", 'path,text\n1.png,"so\n2.png,b\n3.png,12"\n', "line 2: a quote is left open"),
        ("a.tsv", 'id\ttext\n1\t"so\n2\t12"\n3\tc\n', "line 2: a quote is left open"),
        ("a.tsv", "1.png\ta red boat\n2.png\ta blue boat\n3.png\tone more boat\n", "class_column"),
        ("a.csv", "path,label\nhttp://127.0.0.1:9/1.png,a\n", "line 2: .* is a URL"),
        ("a.csv", "path,label\n1.png,a\n,b\n", "line 3: the image's path is missing"),
        ("a.csv", "path,split\n1.png,train\n1.png,test\n", "line 3: .* twice, with the split"),
        ("metadata.csv", "file_name,text\nold/1.png,a\n", "old/1.png"),
        ("metadata.csv", "file_name,label,text,text\n1.png,a,b,c\n", "columns called 'text'"),
        ("metadata.csv", "file_name,label\n1.png,a\n../1.png,b\n", "outside that folder"),
    ],
)
def test_a_list_that_does_not_fit_is_refused(tmp_path, name, text, cause):
    with pytest.raises(rg.DataError, match=cause):
        rg.Catalog.open(listing(tmp_path, text, name))


def test_a_header_may_leave_the_paths_unnamed(tmp_path):
    path = listing(tmp_path, "3\nHat Scarf\n1.png  1 -1\n2.png -1 -1\n3.png -1  1\n")
    catalog = rg.Catalog.open(path, class_column="Scarf")
    assert classes_of(catalog) == ["-1", "-1", "1"]
    assert {name: v.tolist() for name, v in catalog.columns.items()} == {"Hat": [1, -1, -1]}


def test_an_id_without_an_image_can_be_skipped(tmp_path):
    with pytest.warns(rg.RefgameWarning, match="'7'"):
        catalog = rg.Catalog.open(listing(tmp_path, "image,label\n1,a\n7,a\n"), on_error="skip")
    assert list(catalog.keys) == ["1.png"]


def test_labels_and_captions_beside_the_data_are_named(tmp_path):
    write_images(tmp_path, ["train_images/1.png"])
    (tmp_path / "train_images/1.txt").write_text("a boat")
    (tmp_path / "labels.csv").write_text("id,label\n1,a\n")
    with pytest.warns(rg.RefgameWarning) as caught:
        rg.Catalog.open(tmp_path / "train_images")
    assert "with_columns" in str(caught[0].message)
    assert "'labels.csv' beside it" in str(caught[1].message)


@pytest.mark.parametrize(
    ("name", "way"),
    [("a.mat", "from_arrays"), ("a.arrow", "from_dataset"), ("a.svg", "Convert"), ("a.x", "from_")],
)
def test_a_format_that_is_not_read_gets_a_way_that_works(tmp_path, name, way):
    (tmp_path / name).write_text("x")
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(rg.DataError, match=way):
            rg.Catalog.open(path)


def test_features_in_parquet_are_for_from_arrays(tmp_path):
    write_rows(tmp_path / "a.parquet", [{"vector": [0.5, 1.0], "label": "a"}])
    with pytest.raises(rg.DataError, match="from_arrays"):
        rg.Catalog.open(tmp_path, image_column="vector")


def tarred(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


def test_joined_tar_files_are_refused(tmp_path):
    parts = [tarred({f"{stem}.png": PICTURE, f"{stem}.cls": b"1"}) for stem in "ab"]
    (tmp_path / "a.tar").write_bytes(b"".join(parts))
    with pytest.raises(rg.DataError, match="another tar file follows its end"):
        rg.Catalog.open(tmp_path)


def test_archives_of_class_archives(tmp_path):
    classes = {f"{name}.tar": tarred({f"{name}_1.png": PICTURE}) for name in ("ant", "bee")}
    write_tar(tmp_path / "train.tar", classes)
    write_tar(tmp_path / "val.tar", {"1.png": PICTURE})
    with pytest.raises(rg.DataError, match=r"'train\.tar' hold further archives.* own path"):
        rg.Catalog.open(tmp_path)
    write_tar(tmp_path / "val.tar", classes)
    catalog = rg.Catalog.open(tmp_path)
    assert (catalog.classes, list(catalog.splits)) == (["ant", "bee"], ["train", "val"])


def test_long_or_damaged_texts_in_a_shard_are_read_when_asked_for(tmp_path):
    write_tar(tmp_path / "a.tar", {"a.png": PICTURE, "a.txt": b"long " * 9000, "a.text": b"\xe9"})
    columns = rg.Catalog.open(tmp_path).columns
    assert columns["txt"].tolist() == ["long " * 9000]
    with pytest.raises(rg.DataError, match=r"a\.tar/a\.text"):
        columns["text"]


@pytest.mark.parametrize(
    "values",
    [[2.0**-24, 0.5], [np.inf, np.nan], np.array([2**63 + 1, 5], np.uint64), ["inf", "nan"]],
)
def test_fixed_games_keep_their_numbers(tmp_path, values):
    catalog = rg.Catalog.from_arrays(np.zeros((3, 2), np.float32))
    games = rg.FixedGames.from_arrays(catalog, [0, 1], [[0, 1], [1, 2]], [0, 0], u=values)
    games.write(tmp_path / "a.csv")
    again = rg.FixedGames.read(tmp_path / "a.csv", catalog).columns["u"]
    assert repr(again.tolist()) == repr(np.asarray(values).tolist())


def test_the_example_of_a_format_works(tmp_path, monkeypatch):
    names = {}
    exec(textwrap.dedent(registry.Format.__doc__.partition("Example:")[2]), names)
    monkeypatch.setattr(registry, "FORMATS", [names["FORMAT"]])
    monkeypatch.setitem(registry._BY_LAYOUT, "toml", names["FORMAT"])
    path = listing(tmp_path, '[[image]]\npath = "2.png"\nlabel = "cat"', "a.toml")
    assert rg.Catalog.open(path).classes == ["cat"]
    assert rg.Catalog.open(path, class_column=False).columns["label"].tolist() == ["cat"]
    with pytest.raises(rg.DataError, match="no list of images"):
        rg.Catalog.open(listing(tmp_path, "[[", "b.toml"))


def test_a_shard_of_blank_labels_may_change_its_mode(tmp_path):
    for split, label in (("train", "a"), ("test", None)):
        write_rows(tmp_path / f"{split}.parquet", [{"png": PICTURE, "label": label}])
    test = rg.Catalog.open(tmp_path, cache_dir=None).splits["test"]
    wait_a_tick()
    (tmp_path / "test.parquet").chmod(0o400)
    assert len(test.load(rg.Pixels(8))) == 1
