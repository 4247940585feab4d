"""`hf://`, with the real huggingface_hub against a stand-in on loopback."""

import pickle
import socket
import traceback
from functools import partial

import pytest
import torch

import refgame as rg
from support.archives import FORMS, PETS, PIXELS, assert_same_items, images, png, write, zipped
from support.stores import SECRET, Hub

constants = pytest.importorskip("huggingface_hub.constants")


@pytest.fixture
def hub(monkeypatch):
    """Only `storage_options` name the stand-in, so every test shows that requests follow them."""
    look_up, hosts = socket.getaddrinfo, set()

    def only_loopback(host, *arguments, **options):
        hosts.add(host)
        assert host == "127.0.0.1"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    # The client's telemetry goes to its default endpoint, whatever it is given.
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    with Hub().serving() as hub:
        options = {"endpoint": hub.endpoint, "token": SECRET}
        hub.open = partial(rg.Catalog.open, storage_options=options)
        yield hub
    assert hosts == {"127.0.0.1"}  # The client may have caught the failure above.


@pytest.fixture
def pets(tmp_path):
    return rg.Catalog.open(write(tmp_path / "pets", images(PETS)))


@pytest.mark.parametrize("form", FORMS)
def test_a_second_run_downloads_nothing(hub, pets, form):
    name, files = FORMS[form]
    url = hub.put(files()) + name
    assert_same_items(hub.open(url), pets, keys=False)
    hub.requests.clear()
    assert_same_items(hub.open(url), pets, keys=False)
    assert hub.count("download") == 0


@pytest.mark.parametrize("revision", ["", "@v1", "@refs/convert/parquet", "@refs%2Fpr%2F1"])
def test_a_read_is_one_request_at_the_commit_that_was_opened(hub, pets, revision):
    hub.put(images(PETS, "é #%/"))
    catalog = hub.open(f"hf://datasets/org/pets{revision}/é #%", cache_dir=None)
    copy = pickle.loads(pickle.dumps(catalog))
    hub.put({f"é #%/{key}": png("other") for key in PETS})
    assert_same_items(catalog, pets)
    assert hub.count("download") == len(hub.requests) == len(PETS)
    assert hub.last["Authorization"] == f"Bearer {SECRET}"
    assert_same_items(copy, pets)


def test_a_new_commit_costs_only_its_new_files(hub, pets):
    hub.open(url := hub.put(images(PETS) | {PETS[0]: png("old")})).load(PIXELS)
    hub.put(images(PETS))
    assert_same_items(hub.open(url), pets)
    assert hub.count("download") == 1


def test_a_small_range_is_a_small_download(hub, pets):
    url = hub.put({"a.zip": zipped(images(PETS) | {".filler": bytes(6 << 20)}, method=0)})
    catalog = hub.open(url + "a.zip")
    assert torch.equal(catalog.load(PIXELS), pets.load(PIXELS))
    assert hub.bytes_sent < 1 << 20


def test_a_manifest_does_not_list_each_of_its_folders(hub):
    keys = [f"{i}/a.png" for i in range(40)]
    url = hub.put(images(keys) | {"a.csv": "\n".join(["path", *keys]).encode()})
    hub.open(url + "a.csv").load(PIXELS)
    assert sum(path.rpartition("/")[2].isdigit() for _, path in hub.requests) <= 16


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("refused", ["question", "download"])
def test_a_refusal_is_told_at_once(hub, refused, status):
    url = hub.put(images(PETS[:1]))
    hub.trouble = lambda kind, query: kind == refused and status
    with pytest.raises(rg.ResourceError, match=f"refuses .*HTTP {status}") as caught:
        hub.open(url, on_error="skip").load(PIXELS)
    assert hub.count(refused) == 1
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_the_client_waits_out_a_rate_limit(hub, pets):
    url, failures = hub.put(images(PETS)), [429]
    hub.trouble = lambda kind, query: kind == "download" and failures and failures.pop()
    assert_same_items(hub.open(url), pets)
    assert not failures


def test_what_is_not_there(hub):
    url = hub.put(images(PETS))
    with pytest.raises(rg.DataError, match="does not exist"):
        hub.open(url + "owl")
    with pytest.raises(rg.ResourceError, match="check the URL, and give it credentials"):
        hub.open("hf://datasets/org/private")
    with pytest.raises(rg.OptionError, match="download the data"):
        hub.open("hf://buckets/org/pets")
