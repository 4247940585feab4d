"""Real loaders on the tests' own accelerator. None of this is a GPU run."""

import ast
import gc
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

import refgame as rg
from refgame._kernels import choose
from refgame._kernels.devices import accelerator
from refgame._kernels.devices.device import Upload
from refgame._rows import task
from refgame._rows.producers.decoding import DecodingProducer
from refgame._rows.tiers.disk import DiskTier
from refgame._rows.tiers.memory import MemoryTier
from refgame._serving import Served
from support import rehearsal as parts
from support.helpers import assert_same_batches

pytestmark = pytest.mark.filterwarnings("ignore:rows do not fit")

PIXELS, ROW = rg.Pixels(16), 3 * 16 * 16
AUGMENTED = rg.Pixels(16, augment=rg.Augment(crop=(0.3, 1), flip=0.5, contrast=0.4))
# Of 60 rows: all on the device; 20 there, 20 in RAM and 20 nowhere; 30 and 30; none kept.
MEMORIES = [None, 20 * ROW, 30 * ROW, 0]
# The target, and the five entries of `info`.
FIELDS = 6


def make(root, memory=None, cache_dir=None, **options):
    catalog = rg.Catalog.open(root, memory=memory, cache_dir=cache_dir, threads=2)
    options = {"pixels": PIXELS, "games": 100, "device": "cpu", **options}
    return rg.GameLoader(catalog, rg.Game(3), 8, **options)


def warmed(loader):
    for batch in loader:
        batch.candidates.cpu()
    assert loader.stats.decoded + loader.stats.from_disk >= 60
    return loader


def filled(loader):
    """All rows have been offered to the tiers, in order, and no stream has waited for them."""
    for chunk in np.arange(60).reshape(6, 10):
        loader._planner.gatherers[0].store.fill(chunk)
    return loader


def counts_of_each_batch(rehearsal, loader):
    batches, counted = iter(loader), []
    for _ in range(len(loader)):
        with rehearsal.counting() as counts:
            batch = next(batches)
        counted.append(counts)
        batch.candidates.cpu()
    return counted


@pytest.mark.parametrize("pixels", [PIXELS, AUGMENTED], ids=["plain", "augmented"])
@pytest.mark.parametrize("memory", MEMORIES)
def test_batches_equal_the_hosts_from_every_tier(rehearsal, paired_root, memory, pixels):
    loader = rehearsal.adopt(make(paired_root, memory, pixels=pixels))
    expected = make(paired_root, pixels=pixels)
    assert_same_batches(loader, expected)
    assert_same_batches(list(loader), expected)  # Now the host runs a whole epoch ahead.
    assert loader.stats.kernel == "rehearsal"


@pytest.mark.parametrize("memory", [None, 0], ids=["kept", "staged"])
@pytest.mark.parametrize("augment", [None, AUGMENTED.augment], ids=["plain", "augmented"])
def test_rows_cross_to_the_device_packed(rehearsal, paired_root, memory, augment):
    crossed = []
    for packed in (False, True):
        pixels = rg.Pixels(64, augment=augment, packed=packed)
        loader = rehearsal.adopt(make(paired_root, memory, pixels=pixels))
        assert loader.stats.kernel == "rehearsal"  # Its check at the start copies rows too.
        before = rehearsal.copied_bytes
        assert_same_batches(loader, make(paired_root, pixels=pixels))
        crossed.append(rehearsal.copied_bytes - before)
    # Addresses, labels and draws cross as well.
    assert 0.25 <= crossed[1] / crossed[0] < 0.3


@pytest.mark.parametrize("memory", [None, 20 * ROW])
def test_plain_torch_serves_without_triton(rehearsal, paired_root, monkeypatch, memory):
    monkeypatch.setattr(choose, "has_triton", lambda: False)
    loader = rehearsal.adopt(make(paired_root, memory))
    assert_same_batches(loader, make(paired_root))
    assert loader.stats.kernel == "torch"


@pytest.mark.parametrize("memory", [None, 400, 0])
def test_vectors_keep_their_values(rehearsal, memory):
    vectors = np.random.default_rng(0).normal(size=(40, 5)).astype(np.float16)
    catalog = rg.Catalog.from_arrays(vectors, np.arange(40) % 8, memory=memory)
    for batch in rehearsal.adopt(rg.GameLoader(catalog, rg.Game(3), 7)):
        assert np.array_equal(batch.candidates.cpu(), vectors[batch.info["candidate_index"].cpu()])


def test_host_rows_are_sent_before_the_batch_is_asked_for(rehearsal, paired_root):
    loader = filled(rehearsal.adopt(make(paired_root, 30 * ROW)))
    batches = iter(loader)
    before = rehearsal.counts["copies"]
    next(batches)
    deadline = time.monotonic() + 30
    while rehearsal.counts["copies"] < before + FIELDS + 2 + 2:
        assert time.monotonic() < deadline
        time.sleep(0.001)
    with loader.paused(), rehearsal.counting() as counts:
        second = next(batches)
    assert (counts["copies"], counts["launches"]) == (0, 2)
    assert_same_batches([second], [make(paired_root).batch(1)])


def play_on_changing_streams(rehearsal, root, memory, is_warm=False):
    """No stream runs until the loader and its rows are gone. Then the last to begin runs first."""
    streams, played = [rehearsal.new_stream() for _ in range(3)], []
    loader = rehearsal.adopt(make(root, memory))
    batches = iter(filled(loader) if is_warm else loader)
    for step in range(len(loader)):
        with rehearsal.on_stream(stream := streams[step // 2 % 3]):
            played.append((stream, next(batches)))
    with loader.paused():
        del loader, batches
        gc.collect()
    pairs = zip(played, make(root), strict=True)
    for (stream, batch), expected in sorted(pairs, key=lambda pair: -streams.index(pair[0][0])):
        with rehearsal.on_stream(stream):
            assert_same_batches([batch], [expected])


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("is_warm", [False, True], ids=["cold", "warm"])
def test_streams_may_change_and_outlive_the_loader(rehearsal, paired_root, memory, is_warm):
    play_on_changing_streams(rehearsal, paired_root, memory, is_warm)


SAFEGUARDS = {
    "wait_event": parts.Stream,
    "synchronize": parts.Event,
    "record_stream": parts.Rehearsal,
}


@pytest.mark.parametrize("memory", [None, 0], ids=["tier", "passing"])
@pytest.mark.parametrize(
    ("name", "is_decoded_there"),
    [*((name, False) for name in SAFEGUARDS), ("wait_event", True), ("record_stream", True)],
)
def test_taking_out_any_safeguard_spoils_batches(
    rehearsal, paired_root, monkeypatch, name, is_decoded_there, memory
):
    if is_decoded_there:
        rehearsal.decode_on_device(monkeypatch)
    monkeypatch.setattr(accelerator, "MOST_IN_FLIGHT", 1)  # This data set has few chunks.
    monkeypatch.setattr(SAFEGUARDS[name], name, lambda *_: None)
    with pytest.raises(AssertionError, match=r"sender|candidates|not in the device's memory"):
        play_on_changing_streams(rehearsal, paired_root, memory)


def library_nodes():
    root = Path(rg.__file__).parent
    for path in root.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            yield path.relative_to(root).as_posix(), node


def test_only_devices_and_decoders_ask_about_cuda():
    def asks(node):
        if isinstance(node, ast.Compare):
            return "'cuda'" in ast.unparse(node) and ".type" in ast.unparse(node)
        is_attribute = isinstance(node, ast.Attribute)
        return is_attribute and (node.attr == "is_cuda" or ast.unparse(node) == "torch.cuda")

    files = {file for file, node in library_nodes() if asks(node)}
    assert "_kernels/devices/cuda.py" in files
    assert not {file for file in files if not file.startswith(("_kernels/devices/", "_images/"))}


def test_a_kernel_cannot_read_the_host(rehearsal, paired_root, monkeypatch):
    loader = rehearsal.adopt(make(paired_root, 0))
    for gatherer in loader._planner.gatherers:
        gatherer.writer = gatherer.kernel
    with pytest.raises(parts.Fault, match="not in the device's memory"):
        loader.batch(0).sender.cpu()


@pytest.mark.parametrize("pixels", [PIXELS, AUGMENTED], ids=["plain", "augmented"])
def test_a_warm_batch_takes_two_launches_and_no_copy_or_wait(rehearsal, paired_root, pixels):
    loader = warmed(rehearsal.adopt(make(paired_root, pixels=pixels, games=240)))
    first, *rest = counts_of_each_batch(rehearsal, loader)
    assert first["launches"] == 2
    assert first["copies"] == FIELDS + (4 if pixels.augment else 2)
    assert not first["stream_waits"] + first["host_waits"] + first["downloads"]
    assert all(counts == {"launches": 2, "allocations": 2} for counts in rest)


def test_writing_to_one_batchs_fields_leaves_anothers_backward_pass_alone(rehearsal, paired_root):
    batches = iter(rehearsal.adopt(make(paired_root)))
    with torch.inference_mode():
        next(batches)
    first, second = next(batches), next(batches)
    assert not any(tensor.is_inference() for tensor in (first.target, *first.info.values()))
    logits = torch.zeros(8, 3, requires_grad=True)
    loss = torch.nn.functional.cross_entropy(logits, first.target)
    second.target.zero_()
    loss.backward()
    assert torch.equal(logits.grad.argmin(1), make(paired_root).batch(1).target)


def test_decoded_rows_take_one_copy_a_chunk_from_reused_memory(rehearsal, paired_root):
    store = rehearsal.adopt(make(paired_root))._planner.gatherers[0].store
    with rehearsal.counting() as counts:
        for chunk in np.arange(60).reshape(10, 6):
            store.fill(chunk)
    assert (counts["copies"], counts["launches"], counts["stream_waits"]) == (10, 0, 0)
    assert counts["pinned"] == accelerator.MOST_IN_FLIGHT


@pytest.mark.parametrize("memory", [30 * ROW, 0])
def test_a_batch_of_host_rows_takes_one_copy_for_each_player(rehearsal, paired_root, memory):
    loader = warmed(rehearsal.adopt(make(paired_root, memory, pixels=AUGMENTED, games=240)))
    with loader.paused():  # A batch's own work is then all done when it is taken.
        first, *rest = counts_of_each_batch(rehearsal, loader)
    assert (first["launches"], first["copies"]) == (2, FIELDS + 2)
    assert {(counts["launches"], counts["copies"]) for counts in rest} == {(2, 2)}
    assert sum(counts["pinned"] for counts in rest) <= accelerator.MOST_IN_FLIGHT


def test_closing_drops_the_pinned_buffers(rehearsal, paired_root):
    loader = warmed(rehearsal.adopt(make(paired_root, 0)))
    with loader.paused():
        assert rehearsal.pinned_bytes()
        loader.close()
        assert not rehearsal.pinned_bytes()


def test_host_tiers_get_their_rows_without_the_device(rehearsal, paired_root, cache_dir):
    loader = rehearsal.adopt(make(paired_root, 20 * ROW, cache_dir))
    store = loader._planner.gatherers[0].store
    before = rehearsal.copied_bytes
    with rehearsal.counting() as counts:
        store.fill(np.arange(60))
    assert [type(tier) for tier in store.tiers] == [MemoryTier, MemoryTier, DiskTier]
    assert store.tiers[1].kept_bytes == rehearsal.copied_bytes - before == 20 * ROW
    assert (counts["copies"], counts["downloads"], counts["launches"]) == (1, 0, 0)

    again = rehearsal.adopt(make(paired_root, 20 * ROW, cache_dir))
    expected = make(paired_root)
    for _ in range(2):
        assert_same_batches(again, expected)
    assert again.stats.decoded == 0


@pytest.fixture
def mapped_loader(rehearsal, paired_root, cache_dir):
    """All of its rows lie in the mapped disk cache."""
    warmed(make(paired_root, None, cache_dir, games=240)).close()
    loader = rehearsal.adopt(make(paired_root, 20 * ROW, cache_dir))
    store, deadline = loader._planner.gatherers[0].store, time.monotonic() + 10
    while (
        not (rows := store.locate(np.arange(60))).addresses.all() or not rows.blocks[-1].can_change
    ):
        if time.monotonic() > deadline:
            pytest.skip("this file system gives no leases")
        store.tiers[2].fill(np.arange(60), np.empty((60, ROW), np.uint8))
        time.sleep(0.01)
    return loader


def test_rows_are_staged_from_the_mapped_disk_cache(mapped_loader, paired_root):
    assert_same_batches(mapped_loader, make(paired_root))
    assert mapped_loader.stats.decoded == mapped_loader.stats.from_disk == 0


def test_a_disk_cache_that_is_damaged_under_staging_gives_no_wrong_pixel(
    mapped_loader, paired_root
):
    batches, file = (
        iter(mapped_loader),
        Path(mapped_loader._planner.gatherers[0].store.tiers[2]._file.path),
    )
    first = next(batches)
    with file.open("r+b") as opened:
        opened.write(bytes(file.stat().st_size))
    assert_same_batches([first, *batches], make(paired_root))
    assert mapped_loader.stats.decoded


@pytest.mark.parametrize("dtype", [bool, np.float16, np.int32])
@pytest.mark.parametrize("shape", [(3, 1), (1, 5, 3), (3, 5, 0)])
def test_fields_of_any_type_and_shape_are_cut(rehearsal, shape, dtype):
    odd = (np.arange(np.prod(shape)) % 3).reshape(shape).astype(dtype)
    arrays = odd, np.arange(len(odd) * 2).reshape(-1, 2)
    upload = Upload(rehearsal, *arrays)
    for step in [*range(len(odd)), 0]:
        for tensor, array in zip(rehearsal.cut(upload, step), arrays, strict=True):
            torch.testing.assert_close(tensor.cpu(), torch.from_numpy(array[step]), rtol=0, atol=0)


def test_the_services_replies_never_visit_the_device(rehearsal, catalog, monkeypatch):
    monkeypatch.setattr("refgame._serving.find_device", lambda _: rehearsal.torch_device)
    images = Served(catalog, "opencv", "auto").images(PIXELS, [0, 5], None)
    assert type(images) is torch.Tensor
    assert len(images) == 2
    assert not rehearsal.counts


@pytest.fixture
def busy_helpers(rehearsal, paired_root, monkeypatch):
    """A loader, a request whose helpers are held in the midst of decoding, and their release."""
    loader, usual = rehearsal.adopt(make(paired_root)), DecodingProducer.fill
    store, begun, release = loader._planner.gatherers[0].store, threading.Event(), threading.Event()

    def held(*arguments):
        begun.set()
        release.wait(30)
        return usual(*arguments)

    monkeypatch.setattr(DecodingProducer, "fill", held)
    store._chunk_size = 2  # More tasks than any machine has helpers.
    request = store.request(np.arange(60))
    assert begun.wait(30)
    yield loader, request, release
    release.set()


def test_helpers_spoil_a_capture(rehearsal, busy_helpers):
    _, request, release = busy_helpers
    with pytest.raises(parts.Fault, match="spoilt the capture"), rehearsal.capturing():  # noqa: PT012
        release.set()
        request.wait()


def test_paused_helpers_leave_a_capture_alone(rehearsal, busy_helpers, paired_root):
    loader, request, release = busy_helpers
    threading.Timer(0.05, release.set).start()
    with loader.paused(), rehearsal.capturing():
        assert release.is_set()
        time.sleep(0.05)
        assert not request.is_ready
        assert_same_batches(loader, make(paired_root))


def test_batches_taken_in_a_pause_are_not_kept(paired_root):
    loader = warmed(make(paired_root, pixels=rg.Pixels(128), games=160))
    with loader.paused():
        outputs = [weakref.ref(batch.candidates) for batch in loader]
        assert not any(output() is not None for output in outputs)


def test_a_helpers_error_keeps_its_cause(rehearsal, paired_root, caplog):
    store = rehearsal.adopt(make(paired_root))._planner.gatherers[0].store
    errors = iter(["an illegal address", "the context is broken"])

    def broken(*_):
        raise RuntimeError(next(errors))

    rehearsal.copy = broken
    task._log_once.cache_clear()
    request, deadline = store.request(np.arange(2)), time.monotonic() + 30
    while "an illegal address" not in caplog.text:
        assert time.monotonic() < deadline
        time.sleep(0.001)
    with pytest.raises(RuntimeError, match="the context is broken") as raised:
        request.wait()
    assert "an illegal address" in raised.value.__notes__[0]
