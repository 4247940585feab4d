"""`gs://`, with the real gcsfs against a stand-in on loopback.

gcsfs asks a metadata server whatever its options say. So these tests only run in a network
namespace that has nothing but loopback, which the first of them makes.
"""

import socket
import subprocess
import sys
import traceback
from functools import partial
from importlib.util import find_spec

import pytest

import refgame as rg
from support.archives import FORMS, PETS, PIXELS, assert_same_items, images, png, write
from support.stores import SECRET, CloudStorage

IS_CUT_OFF = [name for _, name in socket.if_nameindex()] == ["lo"]
pytestmark = [
    pytest.mark.skipif(not find_spec("gcsfs"), reason="needs gcsfs"),
    # The client closes its sessions only when it is collected.
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning"),
]


@pytest.mark.skipif(IS_CUT_OFF, reason="the others run by themselves")
def test_the_others_in_a_namespace(tmp_path):
    cut_off = 'unshare --map-root-user --net sh -c \'ip link set lo up && exec "$@"\' sh "$@"'
    if subprocess.run(["sh", "-c", cut_off, "sh", "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace")
    tests = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    # It leaves the outer run's folders alone, and the file's filter also holds as it exits.
    tests += [f"--basetemp={tmp_path}/inner", "-W", "ignore::ResourceWarning"]
    run = subprocess.run(["sh", "-c", cut_off, "sh", *tests], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "passed, 1 skipped" in run.stdout


@pytest.fixture
def store(monkeypatch):
    if not IS_CUT_OFF:
        pytest.skip("runs in test_the_others_in_a_namespace")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    # Otherwise gcsfs asks for the bucket's type over gRPC, which the stand-in does not speak.
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    with CloudStorage().serving() as store:
        options = {"endpoint_url": store.endpoint, "token": "anon"}
        store.open = partial(rg.Catalog.open, storage_options=options)
        yield store


@pytest.fixture
def pets(tmp_path):
    return rg.Catalog.open(write(tmp_path / "pets", images(PETS)))


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_second_run_downloads_nothing_even_after_a_change_of_metadata(store, pets, form, gzipped):
    name, make = FORMS[form]
    url = store.put(make(), gzipped) + name
    assert_same_items(store.open(url), pets, keys=False)
    store.requests.clear()
    store.metageneration += 1
    assert_same_items(catalog := store.open(url), pets, keys=False)
    assert store.count("download") == 0
    assert (catalog.load(rg.Pixels(9)) == pets.load(rg.Pixels(9))).all()


def test_a_read_is_one_request_for_the_listed_generation(store, pets):
    catalog = store.open(store.put(images(PETS)))
    store.put({PETS[0]: png("other") + bytes(9999)})
    assert (catalog.load(PIXELS, range(1, 9)) == pets.load(PIXELS, range(1, 9))).all()
    assert len(store.requests) == 8
    with pytest.raises(rg.ImageError, match="has changed or gone"):
        catalog.load(PIXELS, [0])


@pytest.mark.parametrize(
    ("ending", "data"), [("/", b""), ("/", b"placeholder"), ("", b""), ("_$folder$", b"")]
)
def test_folder_markers(store, pets, ending, data):
    url = store.put(images(PETS))
    store.files |= {f"{name}{ending}": data for name in ("data", "data/cat", "data/dog")}
    assert_same_items(store.open(url), pets)
    assert len(store.open(url + "cat")) == 3


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_is_told_at_once(store, status):
    catalog = store.open(url := store.put(images(PETS[:1])))
    store.trouble = lambda kind, query: status
    for attempt in (lambda: catalog.load(PIXELS), lambda: store.open(url, on_error="skip")):
        with pytest.raises(rg.ResourceError, match=f"refuses .*HTTP {status}") as caught:
            attempt()
        assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert store.count("download") == 1


def test_the_client_retries_a_page(store, pets):
    url, failures = store.put(images(PETS)), [503]
    store.trouble = lambda kind, query: "pageToken" in query and failures and failures.pop()
    assert_same_items(store.open(url), pets)
    assert not failures
