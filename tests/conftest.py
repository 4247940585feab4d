import gc
import sys
from importlib.metadata import distributions
from importlib.util import find_spec
from unittest.mock import MagicMock

import pytest
import torch

import refgame as rg
from refgame._cli.demo_set import draw_demo_set
from refgame._images.choose import has_dali
from support.helpers import write_paired
from support.rehearsal import Rehearsal
from support.serving import SERVED, service

if find_spec("hypothesis"):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")
else:
    # The GPU report runs without it, and needs the other tests in the property tests' files.
    skips = MagicMock(return_value=pytest.mark.skip(reason="needs hypothesis"))
    sys.modules["hypothesis"] = MagicMock(
        given=skips, settings=skips, __spec__=MagicMock(origin=None)
    )

NEEDS = {
    "gpu": (torch.cuda.is_available(), "needs a CUDA device"),
    "dali": (has_dali(), "needs NVIDIA DALI"),
    "triton": (any(distributions(name="triton")), "needs Triton"),
}


# These start first, so that no core is left alone with a long file at the end.
SLOW_FILES = {"examples", "triton", "train", "service", "soak", "resume", "client"}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in SLOW_FILES)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # Each full collection would otherwise walk all that has been imported.


def pytest_unconfigure():
    gc.unfreeze()


def pytest_runtest_setup(item):
    for marker, (present, reason) in NEEDS.items():
        if item.get_closest_marker(marker) and not present:
            pytest.skip(reason)


@pytest.fixture(autouse=True)
def cache_dir(tmp_path_factory, monkeypatch):
    """Each test starts with an empty disk cache, and leaves the user's alone."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("REFGAME_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def paired_root(tmp_path_factory):
    """6 classes of 5 photos, each with a sketch."""
    return write_paired(tmp_path_factory.mktemp("paired"), classes=6, per_class=5)


@pytest.fixture
def catalog(paired_root):
    return rg.Catalog.open(paired_root, cache_dir=None)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def rehearsal(monkeypatch):
    """The tests' own accelerator. `rehearsal.adopt(loader)` moves a loader to it."""
    return Rehearsal().install(monkeypatch)


@pytest.fixture(scope="session")
def demo_root(tmp_path_factory):
    return draw_demo_set(tmp_path_factory.mktemp("demo") / "data")


@pytest.fixture(scope="session")
def server(paired_root):
    pytest.importorskip("fastapi")
    with service(f"toy={paired_root}", *SERVED, "--max-response=20MB") as running:
        yield running.wait()
