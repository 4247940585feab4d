"""How the DALI decoder shares its pipelines, with real DALI."""

import gc
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import refgame as rg
from refgame._images.choose import make_decoder
from refgame._images.header import probe
from refgame._pixels import row_format
from support.pictures import encode, picture

dali = pytest.importorskip("nvidia.dali")
pytestmark = pytest.mark.dali

FORMAT = row_format(rg.Pixels(24))
CHUNKS = [[encode(picture(f"{chunk} {n}")) for n in range(5)] for chunk in range(2)]


@pytest.fixture
def decoder(device):
    return make_decoder("dali", FORMAT, torch.empty(0, device=device).device, 1)


def rows_of(decoder, files):
    out = np.zeros((len(files), *FORMAT.shape), np.uint8)
    return out, decoder.decode(dict(enumerate(map(probe, files))), out)


@pytest.mark.parametrize("damaged", [False, True])
def test_the_next_chunk_is_fed_while_one_decodes(decoder, monkeypatch, damaged):
    expected = [rows_of(decoder, files)[0] for files in CHUNKS]
    chunks = [list(files) for files in CHUNKS]
    if damaged:
        start = (good := chunks[0][4]).index(b"IDAT") + 4
        chunks[0][4] = good[:start] + bytes(40) + good[start + 40 :]
    both_fed, waited, outputs = threading.Barrier(2, timeout=20), set(), dali.Pipeline.outputs

    def once_both_are_fed(pipeline, *arguments, **options):
        if threading.get_ident() not in waited:
            waited.add(threading.get_ident())
            both_fed.wait()
        return outputs(pipeline, *arguments, **options)

    monkeypatch.setattr(dali.Pipeline, "outputs", once_both_are_fed)
    with ThreadPoolExecutor(2) as pool:
        (first, refused), (second, none) = pool.map(rows_of, [decoder] * 2, chunks)
    assert (len(waited), both_fed.broken) == (2, False)
    assert (list(refused), none) == ([4] * damaged, {})
    assert np.array_equal(first[: 5 - damaged], expected[0][: 5 - damaged])
    assert np.array_equal(second, expected[1])


def test_an_interrupted_chunks_pixels_never_reach_the_next(decoder, monkeypatch):
    expected, _ = rows_of(decoder, CHUNKS[1])

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(dali.Pipeline, "outputs", interrupt)
        with pytest.raises(KeyboardInterrupt):
            rows_of(decoder, CHUNKS[0])
    assert np.array_equal(rows_of(decoder, CHUNKS[1])[0], expected)


@pytest.mark.parametrize(
    ("cause", "error"), [(RuntimeError, rg.BackendError), (MemoryError, MemoryError)]
)
def test_a_broken_pipeline_keeps_its_cause(decoder, monkeypatch, cause, error):
    """Lack of memory stays what it is, so that the producer reports it as a passing fault."""

    def fail(*_, **__):
        raise cause("it broke\nfor this reason")

    monkeypatch.setattr(dali.Pipeline, "outputs", fail)
    with pytest.raises(error) as caught:
        rows_of(decoder, CHUNKS[0])
    assert repr(caught.value.__cause__) == repr(cause("it broke\nfor this reason"))
    assert error is MemoryError or "for this reason" in str(caught.value)


def test_auto_takes_dali_on_cuda_alone_and_not_for_opencvs_pixels():
    cuda = torch.device("cuda")  # Without an index, DALI stays on the CPU.
    assert make_decoder("auto", FORMAT, cuda, 1).name == "dali"
    assert make_decoder("auto", row_format(rg.Pixels.opencv()), cuda, 1).name == "opencv"
    for other in ("cpu", "mps"):
        assert make_decoder("auto", FORMAT, torch.device(other), 1).name == "opencv"


def test_a_run_is_bounded_by_its_pixels(decoder, monkeypatch):
    expected, _ = rows_of(decoder, CHUNKS[0])
    pixels = max(image.height * image.width for image in map(probe, CHUNKS[0]))
    fed, run = [], dali.Pipeline.run

    def counted(pipeline, encoded, **inputs):
        fed.append(sum(image.height * image.width for image in map(probe, map(bytes, encoded))))
        return run(pipeline, encoded=encoded, **inputs)

    monkeypatch.setattr(dali.Pipeline, "run", counted)
    monkeypatch.setattr("refgame._images.dali._MOST_PIXELS_PER_RUN", 2 * pixels)
    assert np.array_equal(rows_of(decoder, CHUNKS[0])[0], expected)
    assert 1 < len(fed) < len(CHUNKS[0])
    assert max(fed) <= 2 * pixels


def test_closing_a_loader_ends_its_pipelines(paired_root, device):
    def pipelines():
        return sum(type(one) is dali.Pipeline for one in gc.get_objects())

    gc.collect()
    before = pipelines()
    catalog = rg.Catalog.open(paired_root, cache_dir=None)
    loader = rg.GameLoader(catalog, rg.Game(3), 8, decoder="dali", device=device)
    first = loader.batch(0)
    assert pipelines() > before
    with loader.paused():
        loader.close()
    gc.collect()
    assert pipelines() == before
    assert not torch.equal(loader.batch(1).sender, first.sender)


def test_helpers_have_stopped_when_dali_ends_its_pipelines():
    program = """
        import atexit
        from refgame._runtime import forks
        import nvidia.dali
        # It runs just before DALI's own hooks.
        atexit.register(lambda: print("stopped:", forks.LIBRARIES._depth > 0))
        import refgame._images.dali
    """
    output = subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)], text=True)
    assert "stopped: True" in output


@pytest.mark.parametrize("is_cropping", [False, True])
def test_dali_accepts_the_mixed_graph_as_far_as_it_can_without_a_gpu(is_cropping):
    from refgame._images.dali import _define_pipeline

    pipeline = _define_pipeline(FORMAT, 0, 64, 1, is_cropping)
    pipeline._build_graph()
    places = [step._op.device for step in pipeline._ops]
    outputs = 1 + is_cropping
    assert [place for place in places if place != "cpu"] == ["mixed", *["gpu"] * 3 * outputs]
    assert [output.device for output in pipeline._graph_outputs] == ["gpu"] * outputs
