"""How the DALI decoder shares its pipelines, with real DALI."""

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


def test_auto_takes_dali_away_from_the_host_except_for_opencvs_pixels():
    elsewhere = torch.device("meta")
    assert make_decoder("auto", FORMAT, elsewhere, 1).name == "dali"
    assert make_decoder("auto", row_format(rg.Pixels.opencv()), elsewhere, 1).name == "opencv"
    assert make_decoder("auto", FORMAT, torch.device("cpu"), 1).name == "opencv"


@pytest.mark.parametrize("is_cropping", [False, True])
def test_dali_accepts_the_mixed_graph_as_far_as_it_can_without_a_gpu(is_cropping):
    from refgame._images.dali import _define_pipeline

    pipeline = _define_pipeline(FORMAT, 0, 64, 1, is_cropping)
    pipeline._build_graph()
    places = [step._op.device for step in pipeline._ops]
    outputs = 1 + is_cropping
    assert [place for place in places if place != "cpu"] == ["mixed", *["gpu"] * 3 * outputs]
    assert [output.device for output in pipeline._graph_outputs] == ["cpu"] * outputs
