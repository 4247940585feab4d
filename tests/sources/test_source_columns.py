"""The columns that manifests, Parquet files and tar shards bring."""

import datetime
import io
import json
import math
import os
import pickle
import tarfile
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from refgame import Catalog, DataError, RefgameWarning

N = 8


def touch_images(folder):
    for i in range(N):
        (folder / f"{i}.png").touch()


def manifest(folder, shift=0):
    touch_images(folder)
    lines = [f'{i}.png,{i % 2},{i + shift},"a, ""{i}""\nb"' for i in reversed(range(N))]
    (folder / "list.csv").write_text("\n".join(["path,class,Number,txt", *lines]))
    return folder / "list.csv"


def parquet(folder, shift=0, linked=False):
    for shard, items in enumerate(([7, 6, 5, 4, 3], [2, 1, 0])):
        rows = [
            {
                "image": {"bytes": None if linked else b"x", "path": f"{i}.png"},
                "label": i % 2,
                "Number": i + shift,
                "txt": f'a, "{i}"\nb',
            }
            for i in items
        ]
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{shard}.parquet", row_group_size=2)
    return folder


def linked_parquet(folder, shift=0):
    touch_images(folder)
    return parquet(folder, shift, linked=True)


def write_tar(path, members):
    with tarfile.open(path, "w") as tar:
        for name, text in members.items():
            (member := tarfile.TarInfo(name)).size = len(data := text.encode())
            tar.addfile(member, io.BytesIO(data))


def tars(folder, shift=0):
    for shard, items in enumerate(([7, 6, 5, 4, 3], [2, 1, 0])):
        members = {}
        for i in items:
            members[f"{i}.json"] = json.dumps({"label": i % 2, "Number": i + shift})
            members |= {f"{i}.png": "x", f"{i}.txt": f'a, "{i}"\nb\n'}
        write_tar(folder / f"{shard}.tar", members)
    return folder


WRITERS = [manifest, parquet, linked_parquet, tars]


@pytest.mark.parametrize("write", WRITERS)
def test_columns_match_their_items_after_narrowing_and_from_a_cached_scan(write, tmp_path):
    (folder := tmp_path / "data").mkdir()
    path = write(folder)
    time.sleep(0.05)  # Only settled files are cached.
    expected = [1, 3, 5, 7] if write in (manifest, linked_parquet) else [7, 5, 3, 1]
    for _ in range(2):
        opened = Catalog.open(path, classes=["1"], cache_dir=tmp_path / "cache")
        assert list((tmp_path / "cache").rglob("*.scan"))
        for catalog in (pickle.loads(pickle.dumps(opened)), opened):
            assert set(catalog.columns) == {"Number", "txt"}
            assert catalog.columns["Number"].tolist() == expected
            assert catalog.columns["txt"].tolist() == [f'a, "{i}"\nb' for i in expected]


@pytest.mark.parametrize("write", WRITERS)
def test_a_changed_file_is_noticed_but_chmod_is_no_change(write, tmp_path):
    catalog = Catalog.open(write(tmp_path), cache_dir=None)
    time.sleep(0.02)
    for file in tmp_path.iterdir():
        os.chmod(file, 0o600)
    assert len(catalog.columns["txt"]) == N
    write(tmp_path, shift=1)
    with pytest.raises(DataError, match="has changed or gone since the catalog was opened"):
        catalog.columns["Number"]


def csv_column(tmp_path, cells):
    touch_images(tmp_path)
    lines = [f"{i}.png;a;{cell}" for i, cell in enumerate(cells)]
    (tmp_path / "list.csv").write_text("\n".join(["path;class;x", *lines]))
    return Catalog.open(tmp_path / "list.csv", cache_dir=None).columns["x"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["9007199254740993", "-2"], [2**53 + 1, -2]),
        (["0.50", "1e-05", "3", "1.000000000000000056e-01"], [0.5, 1e-5, 3.0, 0.1]),
        (["1", "", "NaN"], [1.0, math.nan, math.nan]),
        (["TRUE", "false"], [True, False]),
        (["1,5", "-2", ""], [1.5, -2.0, math.nan]),
        (["TRUE", "", "FALSE"], [1.0, math.nan, 0.0]),
        (["007", "8"], None),
        (["9007199254740993", ""], None),
        (["123456789012345678901", "1"], None),
        (["", ""], None),
        (["nan", "inf"], None),
        (["a", ""], None),
    ],
)
def test_a_csv_column_holds_numbers_only_if_none_is_altered(tmp_path, cells, expected):
    assert repr(csv_column(tmp_path, cells).tolist()) == repr(expected or cells)


@pytest.mark.parametrize("cell", ["1,500", "1.234", "n/a", "12e3", "1 000"])
def test_a_doubtful_number_stays_text_with_a_warning(tmp_path, cell):
    with pytest.warns(RefgameWarning, match=f"line 3: column 'x' is read as texts, since '{cell}'"):
        assert csv_column(tmp_path, ["1", cell, "2"]).tolist() == ["1", cell, "2"]


@pytest.mark.parametrize("cell", ['"Stop" sign', '"Stop'])
def test_a_stray_quote_is_refused(tmp_path, cell):
    with pytest.raises(DataError, match="line 3: a cell starts with a quote"):
        csv_column(tmp_path, ['"padded" ', cell, 'a "b"'])


def test_parquet_keeps_types_and_shapes(tmp_path):
    grid = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    image = [{"bytes": b"x", "path": None}] * 2
    columns = {
        "image": image,
        "sketch": image,
        "grid": pa.array(grid.tolist(), pa.list_(pa.list_(pa.float32(), 3))),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(grid),
        "captions": [["a", "b"], None],
        "gaps": [None, 3],
        "boxes": [[1], [2, 3]],
        "day": [datetime.date(2020, 1, 2), None],
        "blob": [b"a", b"b"],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.warns(RefgameWarning, match="1 column, .* 'blob'"):
        catalog = Catalog.open(tmp_path, cache_dir=None)
    found = {name: values[catalog.items("sketch")] for name, values in catalog.columns.items()}
    for name in ("grid", "tensor"):
        np.testing.assert_array_equal(found.pop(name), grid, strict=True)
    np.testing.assert_array_equal(found.pop("gaps"), [math.nan, 3])
    assert {name: values.tolist() for name, values in found.items()} == {
        "captions": [("a", "b"), ()],
        "boxes": ["[1]", "[2, 3]"],
        "day": ["2020-01-02", ""],
    }


def test_a_tar_samples_images_share_its_fields(tmp_path):
    fields = {"txt": "007", "size": [3, 4], "exif": {"é": 1}, "mixed": "1"}
    members = {"a.png": "x", "a.sketch.png": "x", "a.txt": "12", "a.json": json.dumps(fields)}
    write_tar(tmp_path / "a.tar", members | {"b.png": "x", "b.json": '{"mixed": 1}'})
    columns = {n: v.tolist() for n, v in Catalog.open(tmp_path, cache_dir=None).columns.items()}
    np.testing.assert_array_equal(columns.pop("size"), [[3, 4], [3, 4], [math.nan] * 2])
    assert columns == {
        "txt": ["12", "12", ""],
        "json.txt": ["007", "007", ""],
        "exif": ['{"é": 1}', '{"é": 1}', ""],
        "mixed": ['"1"', '"1"', "1"],
    }
