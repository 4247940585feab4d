"""What a plain HTTP client can choose, and the page that tells it so."""

import html
import json
import os
import pickle
import re
import subprocess

import numpy as np
import pytest
import safetensors.numpy
import torch

import refgame as rg
from refgame_service.parts import Parts
from refgame_service.settings import read_settings
from support.helpers import assert_same_batches, write_images
from support.serving import as_batch, program, service

TOY = "/v1/datasets/toy"
BYTES = rg.Pixels(32, dtype=torch.uint8)
BEARER = {"Authorization": "Bearer sesame"}
ODD_SPLIT = "<b>'$(touch made)' & [1-2]"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    (folder / "low, saved in Excel.txt").write_bytes(b"\xef\xbb\xbfclass2\r\nclass0\r\nclass1\r\n")
    (folder / "last.txt").write_text("class5\n")
    write_images(folder, [f"{n}.png" for n in range(6)])
    rows = (f"{n}.png,{'ab'[n % 2]},{ODD_SPLIT if n < 4 else 'z'},{n},{2 * n},x" for n in range(6))
    (folder / "odd.csv").write_text("\n".join(['path,class,split,one,two,"a,b"', *rows]))
    return folder


@pytest.fixture(scope="module")
def parted(paired_root, folder):
    flags = [
        "--split=toy=seen:unseen,classes=2,seed=3",
        "--split=toy=train:val,instances=0.4,of=seen",
        f"--split=toy=high:low,classes={folder}/low, saved in Excel.txt",
        f"--class-list=toy=low:{folder}/low, saved in Excel.txt",
        f"--class-list=toy=last:{folder}/last.txt",
    ]
    datasets = [f"toy={paired_root}", f"whole={paired_root}", f"odd={folder}/odd.csv"]
    flags += [f"--class-list=whole=low:{folder}/low, saved in Excel.txt", "--pixels=32"]
    with service(*datasets, *flags, REFGAME_TOKEN="sesame") as running:
        yield running.wait()


@pytest.fixture(scope="module")
def parts(paired_root):
    whole, low = rg.Catalog.open(paired_root, cache_dir=None), ["class0", "class1", "class2"]
    parts = dict(zip(("seen", "unseen"), whole.split(classes=2, seed=3), strict=True))
    parts["train"], parts["val"] = parts["seen"].split(instances=0.4)
    parts["high"], parts["low"] = whole.split(classes=low)
    return parts


def assert_plays(server, path, part, game):
    loader = rg.GameLoader(part, game, 4, pixels=BYTES, device="cpu")
    for step in range(len(loader)):
        status, headers, body = server.request(path.format(step) + "&batch_size=4", **BEARER)
        assert (status, headers["Refgame-Steps"]) == (200, str(len(loader))), body
        assert_same_batches([as_batch(body)], [loader.batch(step)])


def test_named_splits_play_the_librarys_games(parted, parts):
    for name, part in parts.items():
        assert_plays(parted, f"{TOY}/batches/{{}}?candidates=2&split={name}", part, rg.Game(2))


def test_class_lists_play_the_librarys_games(parted, parts, paired_root):
    low = parts["low"].classes
    path = "/v1/datasets/whole/batches/{}?candidates=2&class_list=low"
    assert_plays(parted, path, rg.Catalog.open(paired_root, classes=low), rg.Game(2))

    both = [name for name in parts["val"].classes if name in [*low, "class5"]]
    for lists in ("low,last", "last&class_list=low"):
        path = f"{TOY}/batches/{{}}?candidates=2&split=val&class_list={lists}"
        assert_plays(parted, path, parts["val"].split(classes=both)[1], rg.Game(2))


def test_the_description_tells_how_to_make_each_split(parted, parts):
    info = json.loads(parted.request(TOY, **BEARER)[2])
    assert info["splits"] == list(parts)
    assert info["class_lists"] == {"low": ["class0", "class1", "class2"], "last": ["class5"]}
    made = {None: rg.Catalog.connect(parted.url, "toy", token="sesame", cache_dir=None)}
    for one in info["hold_outs"]:
        made[one["rest"]], made[one["held"]] = made[one["of"]].split(**one["options"])
    for name, part in parts.items():
        assert list(made[name].keys) == list(part.keys)
        counts = {"photos": len(part) // 2, "sketches": len(part) // 2}
        assert info["split_contents"][name] == {"classes": part.classes, **counts}


def described(part):
    return list(part.keys), part.classes, part.labels.tolist()


def test_a_client_has_the_services_splits(parted, parts):
    remote = rg.Catalog.connect(parted.url, "toy", token="sesame", cache_dir=None)
    for catalog in (remote, pickle.loads(pickle.dumps(remote))):
        assert list(catalog.splits) == list(parts)
        for name, part in catalog.splits.items():
            assert described(part) == described(parts[name])
    assert described(remote.splits["seen"].splits["val"]) == described(parts["val"])
    assert "unseen" not in remote.splits["seen"].splits


def test_a_clients_options_move_nothing_to_another_split(parted, parts):
    options = {"classes": ["class0", "class2", "class4", "class5"], "per_class": 3}
    remote = rg.Catalog.connect(parted.url, "toy", token="sesame", cache_dir=None, **options)
    for name, part in parts.items():
        found = remote.splits[name].keys if name in remote.splits else ()
        assert set(found) == set(part.keys) & set(remote.keys)


@pytest.mark.filterwarnings("error")
def test_a_client_plays_across_the_services_splits_only_on_purpose(parted):
    remote = rg.Catalog.connect(parted.url, "toy", token="sesame", cache_dir=None)
    with pytest.raises(rg.OptionError, match="mix the splits 'seen', 'unseen'"):
        rg.GameLoader(remote, rg.Game(2), 4, pixels=BYTES)
    for part in (*remote.splits.values(), remote.splits["all"], remote.splits["seen+unseen"]):
        rg.GameLoader(part, rg.Game(2), 4, pixels=BYTES)


def test_the_fingerprint_covers_columns_and_parts_but_cached_rows_outlast_them(tmp_path):
    write_images(tmp_path, [f"{n}.png" for n in range(8)])
    columns = {"plain": "x,1", "same": "x,1", "text": "y,1", "number": "x,2"}
    flags = {
        "split": "--split=split=a:b,instances=1",
        "seed": "--split=seed=a:b,instances=1,seed=1",
        "names": "--split=names=b:a,instances=1",
        "listed": f"--class-list=listed=some:{tmp_path}/some.txt",
    }
    (tmp_path / "some.txt").write_text("a\n")
    for name, cells in (columns | dict.fromkeys(flags, "x,1")).items():
        rows = [f"{n}.png,{'ab'[n % 2]},{cells}" for n in range(8)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["path,class,text,number", *rows]))
    datasets = [f"{name}={tmp_path}/{name}.csv" for name in [*columns, *flags]]
    with (
        service(*datasets, *flags.values(), "--pixels=32") as one,
        service(f"plain={tmp_path}/text.csv", "--pixels=32") as other,
    ):
        listed = json.loads(one.wait().request("/v1/datasets")[2])
        fingerprints = {info["name"]: info["fingerprint"] for info in listed}
        assert fingerprints.pop("same") == fingerprints["plain"]
        assert len(set(fingerprints.values())) == len(fingerprints)
        with pytest.raises(rg.ServiceError, match="other columns, splits"):
            rg.Catalog.connect([one.url, other.wait().url], "plain")

        rg.Catalog.connect(one.url, "plain").load(BYTES)
        later = rg.Catalog.connect(other.url, "plain")
        with rg.GameLoader(later, rg.Game(2), 8, pixels=BYTES) as loader:
            loader.batch(0)
            assert loader.stats.from_disk == 8


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("", "split must be one of the data set's: 'seen', 'unseen', 'train'"),
        ("split=test", "split must be one of"),
        ("split=low&class_list=class0", "class_list must be one of the data set's: 'low', 'last'"),
        ("split=low&class_list=", "class_list must be one of"),
        ("split=low&class_list=last", "the split 'low' has no class of 'last'"),
        ("split=low&dtype=float32&mean=1,2", "mean"),
        ("split=low&dtype=float32&mean=1,2,3,4", "at most 3 items"),
        ("split=low&dtype=float32&std=1,,3", "query.std.1"),
    ],
)
def test_a_bad_choice_is_told_why(parted, query, message):
    status, _, body = parted.request(f"{TOY}/batches/0?{query}", **BEARER)
    assert (status, message in json.loads(body)["detail"]) == (422, True), body


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--split=toy=a:b", "--split takes NAME=REST:HELD"),
        ("--split=toy=a,classes=2", "--split takes"),
        ("--split=toy=a:b,classes=2,instances=2", "--split takes"),
        ("--split=toy=a:b,classes=2,classes=3", "--split takes"),
        ("--split=toy=a:b,classes=2,sed=1", "--split takes"),
        ("--split=tyo=a:b,classes=2", "must start with a data set's name"),
        ("--split=toy=a:a,classes=2", "both parts need new names"),
        ("--split=toy=a:b,classes=6", "toy=a:b,classes=6: .* holds out all"),
        ("--split=toy=a:b,instances=half", "instances must be"),
        ("--split=toy=a:b,classes=2,seed=0.5", "seed must be"),
        ("--split=toy=a:b,classes=2,of=c", "of= must name the split to divide: it has none"),
        ("--split=toy=a:b,classes=typo.txt", "typo.txt, line 2: .* Did you mean 'class"),
        ("--class-list=toy=typo.txt", "--class-list takes NAME=LIST:FILE"),
        ("--class-list=toy=a:typo.txt", "--class-list toy=a:typo.txt: typo.txt, line 2"),
        ("--class-list=toy=a:none.txt", "--class-list toy=a:none.txt: .*none.txt"),
    ],
)
def test_bad_parts_are_refused_at_the_start(catalog, tmp_path, monkeypatch, flag, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.txt").write_text("class0\nclas1\n")
    with pytest.raises(rg.OptionError, match=message):
        Parts("toy", catalog, read_settings(["toy=x", flag]))


def test_a_data_sets_own_splits_are_neither_mixed_nor_renamed(folder, monkeypatch):
    odd = rg.Catalog.open(folder / "odd.csv", cache_dir=None)
    for text, message in (("a:b,classes=1", "of= must name"), ("z:b,classes=1,of=z", "new names")):
        with pytest.raises(rg.OptionError, match=message):
            Parts("demo", odd, read_settings([f"--split=demo={text}"]))
    monkeypatch.setenv("REFGAME_SERVE_SPLIT", "demo=a:b,classes=1,of=z other=c:d,classes=1")
    assert list(Parts("demo", odd, read_settings(["demo=x", "other=y"])).splits)[2:] == ["a", "b"]


@pytest.mark.parametrize(
    "query", ["", "color=gray", "distractors=batch&dtype=float32&mean=0.1,0.2,0.3&std=2,3&std=4"]
)
def test_channels_last_and_lists_change_no_value(server, query):
    repeated = query.replace("0.1,0.2,", "0.1&mean=0.2&mean=").replace("2,3", "2&std=3")
    first, last = (
        safetensors.numpy.load(server.request(f"{TOY}/batches/0?size=21x35&{text}")[2])
        for text in (repeated, f"{query}&channels_last=true")
    )
    assert last["sender"].shape[:3] == (30, 21, 35)
    for name in ("sender", "candidates"):
        first[name] = np.moveaxis(first[name], -3, -1)
    np.testing.assert_equal(last, first)


def test_columns_are_a_list_unless_one_has_a_comma(parted):
    query = "split=z&candidates=2&columns=one,two&columns=a,b"
    body = parted.request(f"/v1/datasets/odd/batches/0?{query}", **BEARER)[2]
    info = as_batch(body).info
    assert sorted(info["sender_two"].tolist()) == [8, 10]
    assert {"sender_one", "sender_a,b"} <= info.keys()


def lines_to_copy(page):
    return list(map(html.unescape, re.findall("<pre>(.*?)</pre>", page, re.DOTALL)))


def test_the_pages_lines_work_as_they_stand(parted, parts, tmp_path, monkeypatch):
    monkeypatch.setenv("REFGAME_TOKEN", "sesame")
    program("curl")
    page = parted.request("/", **BEARER)[2].decode()
    lines = lines_to_copy(page)
    assert (len(lines), "<b>" in page, "sesame" in page) == (6, False, False)
    for curl, python in zip(lines[::2], lines[1::2], strict=True):
        variables = os.environ | {"no_proxy": "127.0.0.1"}
        subprocess.run(curl, shell=True, cwd=tmp_path, env=variables, check=True)
        assert os.listdir(tmp_path) == ["batch.safetensors"]
        exec(python, names := {})
        loader = rg.GameLoader(
            names["catalog"], names["loader"].game, 8, pixels=BYTES, device="cpu"
        )
        fetched = as_batch((tmp_path / "batch.safetensors").read_bytes())
        assert_same_batches([fetched], [loader.batch(0)])
    assert "split=train" in lines[0]


def test_the_host_stays_one_word_of_the_shell(parted, tmp_path):
    host = "a'b;$(touch made)<i>"
    page = parted.request("/", Host=host, **BEARER)[2].decode()
    echoed = lines_to_copy(page)[0].replace("curl", "printf '%s\\n'", 1)
    words = subprocess.run(echoed, shell=True, cwd=tmp_path, capture_output=True, text=True).stdout
    assert words.splitlines()[-1].startswith(f"http://{host}/v1/")
    assert ("<i>" in page, os.listdir(tmp_path)) == (False, [])


def test_the_page_lists_every_parameter(server):
    route = json.loads(server.request("/openapi.json")[2])["paths"][
        "/v1/datasets/{name}/batches/{step}"
    ]
    page = server.request("/")[2].decode()
    shown = re.findall(r"<tr><td><code>(\w+)</code>", page)
    assert shown == [one["name"] for one in route["get"]["parameters"] if one["in"] == "query"]
    assert "<code>dtype</code><td>uint8, float16, bfloat16, float32<td>uint8<td>" in page
