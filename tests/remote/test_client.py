import json
import os
import pickle
import shutil
import signal
import time
from contextlib import ExitStack, suppress

import pytest
import torch
from hypothesis import given, settings, strategies as st

import refgame as rg
from refgame import samplers
from refgame._remote import wire
from support.clients import UNCACHED, make
from support.helpers import assert_same_batches, finish, run_python, start_torchrun, write_images
from support.kernels import EVERYTHING
from support.playing import games_of
from support.serving import SERVED, nginx, service


@pytest.mark.filterwarnings("ignore:rows do not fit")
@pytest.mark.parametrize("memory", [None, 0, 50_000])
@pytest.mark.parametrize(
    "options",
    [
        {"sender_pixels": rg.Pixels.opencv(16, dtype=torch.float16)},
        {"pixels": rg.Pixels(16, augment=EVERYTHING), "game": rg.Game(distractors="batch")},
        {"game": samplers.SenderSeesAll(rg.Game(3)), "rank": 1, "world_size": 3},
    ],
)
def test_remote_batches_equal_local_ones(server, paired_root, memory, options, device):
    chosen = {"classes": ["class0", "class2", "class3", "class5"], "per_class": 4}
    remote = rg.Catalog.connect(server.url, "toy", memory=memory, cache_dir=None, **chosen)
    local = rg.Catalog.open(paired_root, **chosen)
    remote, local = (catalog.split(instances=1)[0] for catalog in (remote, local))
    assert_same_batches(make(remote, device=device, **options), make(local, **options))


def test_an_image_crosses_the_network_once(server, catalog):
    for downloads in (60, 0):  # The second run has the disk cache.
        loader = make(rg.Catalog.connect(server.url, "toy"), games=400)
        assert_same_batches(loader, make(catalog, games=400))
        assert loader.stats.downloaded == downloads


def test_states_and_pickles_pass_between_local_and_remote(server, catalog):
    local, remote = make(catalog), make(rg.Catalog.connect(server.url, "toy"))
    next(batches := iter(local))
    remote.load_state_dict(local.state_dict())
    assert_same_batches(pickle.loads(pickle.dumps(remote)), batches)


def test_trainers_need_no_web_framework(server):
    code = """
        import sys, refgame as rg
        catalog = rg.Catalog.connect(sys.argv[1], "toy")
        list(rg.GameLoader(catalog, rg.Game(), 8, pixels=rg.Pixels(32)))
        assert not {"fastapi", "uvicorn", "refgame_service"} & sys.modules.keys()
    """
    run_python(code, server.url)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (
            lambda url: rg.Catalog.connect(url, "other"),
            "404, no data set has this name, only 'toy'",
        ),
        (lambda url: rg.Catalog.connect(url.removeprefix("http://"), "toy"), "is like 'http://"),
        (lambda url: rg.Catalog.connect([], "toy"), "urls must be"),
        (lambda url: rg.Catalog.connect(url, "toy", token="a\nb"), "printable ASCII"),
        (lambda url: make(rg.Catalog.connect(url, "toy"), pixels=rg.Pixels(9)), "only 32x32"),
        (lambda url: make(rg.Catalog.connect(url, "toy"), decoder="pillow"), "these with opencv"),
    ],
)
def test_mistakes_are_named_at_once(server, attempt, message):
    with pytest.raises(rg.RefgameError, match=message):
        attempt(server.url)


@pytest.fixture
def replicas(paired_root):
    with ExitStack() as stack:
        pair = [stack.enter_context(service(f"toy={paired_root}", "--pixels=32")) for _ in range(2)]
        yield [replica.wait() for replica in pair]


def test_no_game_is_lost_as_replicas_die_hang_and_return(replicas, catalog):
    first, second = replicas
    path = "/v1/datasets/toy/batches/0?seed=3"
    assert first.request(path)[2] == second.request(path)[2]
    remote = rg.Catalog.connect([first.url, second.url], "toy", timeout=2, **UNCACHED)
    mishaps = {
        20: lambda: os.kill(first.process.pid, signal.SIGSTOP),
        60: first.kill,
        100: lambda: (second.kill(), second.launch()),
    }
    for step, batches in enumerate(
        zip(make(remote, games=1200), make(catalog, games=1200), strict=True)
    ):
        assert_same_batches(*([batch] for batch in batches))
        mishaps.get(step, int)()


def test_with_all_replicas_gone_the_error_leaves_a_good_state(paired_root, catalog):
    with service(f"toy={paired_root}", "--pixels=32") as only:
        remote = rg.Catalog.connect(only.wait().url, "toy", retry_for=1, **UNCACHED)
        loader = make(remote, games=800)
        played = [next(batches := iter(loader))]
        only.kill()
        with pytest.raises(rg.ServiceError, match=r"no replica has served 'toy' for 1 s.*refused"):
            played.extend(batches)
        assert loader.state_dict()["games_done"] == 8 * len(played)
        only.launch()
        only.wait()
        assert_same_batches([*played, *batches], make(catalog, games=800))


@pytest.mark.parametrize("difference", ["data", "decoder"])
def test_a_replica_that_differs_is_refused(server, paired_root, tmp_path, difference):
    root = shutil.copytree(paired_root, tmp_path / "data")
    if difference == "data":
        write_images(root, ["class0/n_0_img.jpg"], size=(41, 48))
    flags = [*SERVED, f"--decoder={'pillow' if difference == 'decoder' else 'auto'}"]
    with service(f"toy={root}", *flags) as other:
        urls = [server.url, other.wait().url]
        with pytest.raises(rg.ServiceError, match="has other data or another decoder"):
            rg.Catalog.connect(urls, "toy")
        # One that was down at first is passed over later.
        other.kill()
        remote = rg.Catalog.connect(urls, "toy", **UNCACHED)
        other.launch()
        other.wait()
        assert_same_batches(make(remote, games=400), make(rg.Catalog.open(paired_root), games=400))
        assert '"POST' in other.log


def test_replicas_with_other_pixels_are_refused(server, paired_root):
    with (
        service(f"toy={paired_root}", "--pixels=8") as other,
        pytest.raises(rg.ServiceError, match=r"must have the same --pixels.*8x8"),
    ):
        rg.Catalog.connect([server.url, other.wait().url], "toy")


def test_a_replica_that_loses_files_is_passed_over(server, paired_root, catalog, tmp_path):
    root = shutil.copytree(paired_root, tmp_path / "data")
    with service(f"toy={root}", *SERVED, "--memory=0", "--cache-dir=none") as sick:
        remote = rg.Catalog.connect([server.url, sick.wait().url], "toy", **UNCACHED)
        for folder in sorted(root.iterdir()):
            assert sick.request("/readyz")[0] == 200
            shutil.rmtree(folder)
            assert_same_batches(make(remote), make(catalog))
        assert '" 424' in sick.log
        assert [sick.request(path)[0] for path in ("/readyz", "/v1/datasets/toy/batches/0")] == [
            503
        ] * 2


JOB = """
import json, pathlib, sys
import torch.distributed as dist
import refgame as rg
from support.clients import UNCACHED, make
from support.playing import games_of

dist.init_process_group("gloo")
loader = make(rg.Catalog.connect(sys.argv[1], "toy", **UNCACHED), games=203)
played = [(games_of(batch), batch.candidates.double().sum().item()) for batch in loader]
pathlib.Path(sys.argv[2], str(dist.get_rank())).write_text(json.dumps(played))
dist.destroy_process_group()
"""


def test_two_ranks_through_nginx(replicas, catalog, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    with nginx(tmp_path, *replicas) as proxy:
        job = start_torchrun(2, tmp_path / "job.py", proxy.url, tmp_path)
        errors = finish(job)[1]
        assert job.returncode == 0, errors
        assert all('"POST' in replica.log for replica in replicas)
        replicas[0].kill()
        assert_same_batches(make(rg.Catalog.connect(proxy.url, "toy", **UNCACHED)), make(catalog))
    for rank in range(2):
        local = make(catalog, games=203, rank=rank, world_size=2)
        expected = [[games_of(batch), batch.candidates.double().sum().item()] for batch in local]
        assert json.loads((tmp_path / str(rank)).read_text()) == expected


def connect_through(meddler, **options):
    meddler.change = bytes
    return rg.Catalog.connect(meddler.url, "toy", **UNCACHED, **options)


@settings(max_examples=300)
@given(
    place=st.one_of(st.integers(0, 500), st.integers(0, 5000)),
    removed=st.sampled_from([0, 1, 2, 8, 10**6]),
    added=st.one_of(
        st.binary(max_size=8), st.sampled_from([b"9" * 30, b"-1", b"[", b"null", b"\r\n"])
    ),
    at_connect=st.booleans(),
)
def test_a_damaged_reply_is_never_used(meddler, paired_root, place, removed, added, at_connect):
    remote = connect_through(meddler, retry_for=0)
    meddler.change = lambda reply: reply[:place] + added + reply[place + removed :]
    with suppress(rg.ServiceError):
        if at_connect:
            remote = rg.Catalog.connect(meddler.url, "toy", retry_for=0, **UNCACHED)
            meddler.change = bytes
        got = make(remote, games=1).batch(0)
        assert_same_batches(
            [got], [make(rg.Catalog.open(paired_root, cache_dir=None), games=1).batch(0)]
        )


def test_a_passing_fault_is_retried(meddler, catalog):
    remote, faults = (
        connect_through(meddler),
        [lambda r: r[:-1] + bytes([r[-1] ^ 1]), lambda r: r[:-9]],
    )
    meddler.change = lambda reply: faults.pop()(reply) if faults else reply
    assert_same_batches(make(remote), make(catalog))
    assert not faults


def test_a_sound_reply_to_another_request_is_refused(meddler):
    def reversed_items(reply):
        head, _, _ = reply.partition(b"\r\n\r\n")
        rows = {"items": torch.tensor([59]), "images": torch.zeros(1, 3, 32, 32, dtype=torch.uint8)}
        pieces = wire.encode(rows, {})
        old = head.partition(b"etag: ")[2][:18]
        return head.replace(old, wire.etag(pieces).encode()) + b"\r\n\r\n" + b"".join(pieces)

    remote = connect_through(meddler, retry_for=0)
    meddler.change = reversed_items
    with pytest.raises(rg.ServiceError, match="other images than were asked for"):
        remote.load(rg.Pixels(32), [0], device="cpu")


def test_a_refusal_waits_for_a_replica_that_is_only_busy(meddler, paired_root, catalog, tmp_path):
    root, meddler.change = shutil.copytree(paired_root, tmp_path / "data"), bytes
    with service(f"toy={root}", *SERVED) as sick:
        remote = rg.Catalog.connect([meddler.url, sick.wait().url], "toy", **UNCACHED)
        shutil.rmtree(root / "class0")
        busy = [b"HTTP/1.1 503 Busy\r\n\r\n"] * 3
        meddler.change = lambda reply: busy.pop() if busy else reply
        assert_same_batches(make(remote), make(catalog))
        assert not busy


def test_retry_after_is_honoured(meddler):
    times = []

    def busy_once(reply):
        times.append(time.monotonic())
        return reply if len(times) > 1 else b"HTTP/1.1 503 Busy\r\nRetry-After: 1\r\n\r\n"

    meddler.change = busy_once
    rg.Catalog.connect(meddler.url, "toy")
    assert times[1] - times[0] >= 1
