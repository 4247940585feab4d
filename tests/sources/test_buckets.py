"""URLs, against moto's S3 server on loopback."""

import io
import logging
import ntpath
import os
import pickle
import sys
import threading
import time
import traceback
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

import refgame as rg
from refgame._cli.main import main
from support.archives import (
    FORMS,
    PETS,
    PIXELS,
    assert_same_items,
    images,
    png,
    samples,
    tarred,
    write,
    zipped,
)
from support.helpers import finish, start_python
from support.serving import service

pytest.importorskip("s3fs")
pytest.importorskip("moto")
# The clients close their sessions only when they are collected.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
SECRET = "dummy-secret-9d41"


class Store:
    """Notes each request, and lets a test fail it or hold it up."""

    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto, self.requests, self.trouble = create_backend_app("s3"), [], None
        self.server = make_server("127.0.0.1", 0, self, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self.server.server_port}"
        self.variables = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "2",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }

    def __call__(self, request, start):
        is_download = request["REQUEST_METHOD"] == "GET" and not request["QUERY_STRING"]
        self.requests.append((is_download, request["PATH_INFO"]))
        self.last = dict(request)
        if is_download and self.trouble and (failure := self.trouble()):
            start(failure[0], [])
            said = f"<Code>{failure[1]}</Code><Message>{SECRET} will not do</Message>"
            return [f"<Error>{said}</Error>".encode()]
        return self._moto(request, start)

    @property
    def downloads(self):
        return [path for is_download, path in self.requests if is_download]

    def put(self, files, prefix="data/"):
        for name, data in files.items():
            self.client.put_object(Bucket=self.bucket, Key=prefix + name, Body=data)
        self.requests.clear()
        return f"s3://{self.bucket}/{prefix}"


@pytest.fixture(scope="module")
def running_store():
    import boto3

    store = Store()
    threading.Thread(target=store.server.serve_forever, args=(0.05,), daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in store.variables.items():
            patch.setenv(name, value)
        store.client = boto3.client("s3", endpoint_url=store.endpoint)
        yield store
    store.server.shutdown()
    store.server.server_close()


@pytest.fixture
def store(running_store):
    running_store.bucket, running_store.trouble = f"b{time.time_ns()}", None
    running_store.client.create_bucket(Bucket=running_store.bucket)
    return running_store


@pytest.fixture
def pets(tmp_path):
    return rg.Catalog.open(write(tmp_path / "pets", images(PETS)))


def test_a_folder_a_zip_a_data_set_and_a_bucket_agree(store, pets, tmp_path):
    files = images(PETS)
    dataset = [(Image.open(io.BytesIO(data)), key[:3]) for key, data in files.items()]
    assert_same_items(rg.Catalog.from_dataset(dataset), pets, keys=False)
    assert_same_items(rg.Catalog.open(write(tmp_path, {"a.zip": zipped(files)}) / "a.zip"), pets)
    assert_same_items(rg.Catalog.open(store.put(files | {"cat/": b""})), pets)
    assert len(store.requests) <= len(PETS) + 3  # One for each image, a look and a listing.


def test_a_key_with_signs_that_urls_escape(store):
    catalog = rg.Catalog.open(store.put(images(["é b+c/1 ~#%3F?.png"])))
    assert len(catalog.load(PIXELS)) == len(store.downloads) == 1


def test_a_failed_page_is_asked_for_again_by_itself(store, pets, monkeypatch):
    url, pages, moto = store.put(images(PETS)), [], store._moto

    def every_other_page_fails(request, start):
        query = request["QUERY_STRING"]
        if "list-type" in query and "max-keys" not in query:
            pages.append(query)
            if len(pages) % 2 == 0:
                start("500 No", [])
                return [b"<Error><Code>InternalError</Code></Error>"]
            request["QUERY_STRING"] += "&max-keys=4"
        return moto(request, start)

    monkeypatch.setattr(store, "_moto", every_other_page_fails)
    assert_same_items(rg.Catalog.open(url), pets)
    assert [pages.count(page) for page in dict.fromkeys(pages)] == [1, 2, 2]


def test_a_reply_that_breaks_off_is_read_again(store, pets, monkeypatch):
    catalog, moto = rg.Catalog.open(store.put(images(PETS))), store._moto

    def first_download_is_cut(request, start):
        body = b"".join(moto(request, start))
        return [body[:10] if len(store.downloads) == 1 else body]

    monkeypatch.setattr(store, "_moto", first_download_is_cut)
    assert torch.equal(catalog.load(PIXELS, [0]), pets.load(PIXELS, [0]))
    assert len(store.downloads) == 2


def test_a_whole_bucket(store, pets):
    assert_same_items(rg.Catalog.open(store.put(images(PETS), "")), pets)


@pytest.mark.parametrize("form", FORMS)
def test_a_second_run_downloads_nothing(store, pets, form):
    name, files = FORMS[form]
    url = store.put(files()) + name
    assert_same_items(rg.Catalog.open(url), pets, keys=False)
    store.requests.clear()
    assert_same_items(catalog := rg.Catalog.open(url), pets, keys=False)
    assert store.downloads == []
    assert torch.equal(catalog.load(rg.Pixels(9)), pets.load(rg.Pixels(9)))


def test_a_manifest_lists_folders_and_looks_at_few_images(store):
    keys = [f"a/{i}.png" for i in range(60)]
    url = store.put(images(keys) | {"a.csv": "\n".join(["path", *keys]).encode()})
    rg.Catalog.open(url + "a.csv").load(PIXELS)
    assert len(store.requests) - len(store.downloads) < 30


def test_changed_and_new_objects_are_noticed(store, pets):
    rg.Catalog.open(url := store.put(images(PETS[:-1]) | {PETS[0]: png("old")})).load(PIXELS)
    store.put(images([PETS[0], PETS[-1]]))
    assert_same_items(rg.Catalog.open(url), pets)
    assert sorted(store.downloads) == [f"/{store.bucket}/data/{key}" for key in (PETS[0], PETS[-1])]


def test_an_object_that_changes_in_a_run_gives_no_pixels(store):
    shard = tarred(samples(0))
    rg.Catalog.open(url := store.put({"a.tar": shard}))
    catalog = rg.Catalog.open(url)
    store.put({"a.tar": tarred(samples(4)).ljust(len(shard), b"\0")})
    with pytest.raises(rg.ImageError, match="has changed or gone"):
        catalog.load(PIXELS)


def test_far_more_reads_than_cores_are_under_way(store):
    catalog = rg.Catalog.open(store.put(images(f"a/{i}.png" for i in range(48))), threads=1)
    together = threading.Barrier(48, timeout=30)
    store.trouble = lambda: together.wait() and None
    assert len(catalog.load(PIXELS)) == 48
    assert not together.broken


def test_passing_errors_are_retried(store, pets):
    url, failures = store.put(images(PETS)), [("500 No", "InternalError")]
    store.trouble = lambda: failures and failures.pop()
    assert_same_items(rg.Catalog.open(url), pets)
    assert len(store.downloads) == len(PETS) + 1


@pytest.mark.parametrize("failure", [("500 No", "InternalError"), ("403 No", "AccessDenied")])
def test_a_failing_store_skips_no_image_and_shows_no_secret(store, failure, cache_dir, caplog):
    url, options = store.put(images(PETS)), {"key": "dummy", "secret": SECRET}
    store.trouble = lambda: failure
    with pytest.raises(rg.ResourceError, match=failure[1]) as caught:
        rg.Catalog.open(url, storage_options=options, on_error="skip")
    store.trouble = None
    assert len(rg.Catalog.open(url, storage_options=options).load(PIXELS)) == len(PETS)
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + caplog.text
    assert not any(SECRET.encode() in file.read_bytes() for file in cache_dir.iterdir())


def test_refusals(store, tmp_path):
    url = store.put(images(PETS))
    for absent in (url + "owl", "s3://no-such-bucket/data"):
        with pytest.raises(rg.DataError, match="does not exist"):
            rg.Catalog.open(absent)
    for root, options, message in [
        (url.replace("//", f"//dummy:{SECRET}/x@"), None, "must not hold credentials"),
        (f"{store.endpoint}/a.zip?signature={SECRET}", None, "download the data"),
        (url, {"passphrase": SECRET}, "storage_options .'passphrase'"),
        (url, SECRET, "must be a dict"),
        (tmp_path, {"secret": SECRET}, "is for URLs"),
        ("s3://", None, "names no bucket"),
        ("nothing://bucket", None, "does not know nothing://"),
    ]:
        with pytest.raises(rg.OptionError, match=message) as caught:
            rg.Catalog.open(root, storage_options=options)
        assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_store_without_conditional_reads(pets):
    files = pytest.importorskip("fsspec").filesystem("memory")
    files.pipe({f"/pets/{key}": data for key, data in images(PETS).items()})
    assert_same_items(rg.Catalog.open("memory://pets"), pets)
    catalog = rg.Catalog.open("memory://pets", cache_dir=None)
    files.pipe("/pets/cat/0.png", png("other") + bytes(9999))
    with pytest.raises(rg.ImageError, match="has changed or gone"):
        catalog.load(PIXELS)
    files.rm("/pets", recursive=True)


@pytest.mark.parametrize("form", FORMS)
def test_paths_that_windows_has_joined(store, pets, form, monkeypatch):
    name, files = FORMS[form]
    url = store.put(files()) + name
    windows = SimpleNamespace(**vars(os) | {"path": ntpath, "sep": "\\"})
    with monkeypatch.context() as patch:
        for module_name, module in sys.modules.copy().items():
            if module_name.startswith("refgame._sources.") and hasattr(module, "os"):
                patch.setattr(module, "os", windows)
        catalog = rg.Catalog.open(url, cache_dir=None)
        catalog.load(PIXELS)
    assert_same_items(catalog, pets, keys=False)


def test_pickled_and_forked(store, pets):
    url = store.put(images(PETS))
    assert_same_items(pickle.loads(pickle.dumps(rg.Catalog.open(url, cache_dir=None))), pets)
    code = """
        import os, sys, refgame as rg
        catalog = rg.Catalog.open(sys.argv[1], cache_dir=None, memory=0, threads=1)
        first = catalog.load(rg.Pixels(8), device="cpu").numpy()
        if not os.fork():
            os._exit(int((catalog.load(rg.Pixels(8), device="cpu").numpy() != first).any()))
        print(os.wait()[1])
    """
    assert finish(start_python(code, url, PYTHONWARNINGS="ignore"), 60) == ("0\n", "")


def test_the_commands_take_urls(store, capsys, cache_dir):
    url = store.put(images(PETS))
    for command in (["inspect"], ["check"], ["cache", "build"], ["cache", "clear"]):
        assert main([*command, url]) == 0
    assert "9 images: 0 unreadable" in capsys.readouterr().out
    assert not list(cache_dir.glob("*.rows"))


def test_the_service_takes_urls(store, pets):
    pytest.importorskip("fastapi")
    url = store.put({"a.zip": zipped(images(PETS))}) + "a.zip"
    with service(f"pets={url}", "--pixels=16", **store.variables) as running:
        address = f"http://127.0.0.1:{running.wait().port}"
        assert_same_items(rg.Catalog.connect(address, "pets"), pets)
