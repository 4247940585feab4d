"""The Triton kernels, without a GPU.

A stand-in driver shows that they bind, compile and launch, and the interpreter gives their values.
"""

import json
import shutil

import pytest

from refgame._kernels.located import RowType
from support.helpers import run_python
from support.kernels import CASES
from support.triton_rehearsal import FUSION_ARCHITECTURES

pytestmark = pytest.mark.triton


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """What came of launching each case for 64 rows: first step 1, and later step 2."""
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    code = "import sys, support.triton_rehearsal as r; r.launch_on_the_stand_in(sys.argv[1])"
    return json.loads(run_python(code, tmp_path_factory.mktemp("driver")))


def accesses(sass, kind):
    return [name for name in sass if name.startswith(kind)]


def test_values_equal_the_reference_in_the_interpreter():
    code = "import support.triton_rehearsal as r; r.check_values_in_the_interpreter()"
    run_python(code, TRITON_INTERPRET="1")


@pytest.mark.parametrize("name", CASES)
def test_a_kept_kernel_is_launched_as_triton_launches_it(found, name):
    (output, architecture), first, later = CASES[name], found[name]["first"], found[name]["later"]
    last = [64] if isinstance(output, RowType) else ["draws"] if output.augment else []
    for launch, step, stream in ((first, 1, 7), (later, 2, 8)):
        assert (launch["count"], launch["stream"]) == (1, stream)
        assert launch["parameters"][: 3 + len(last)] == ["out", "addresses", 64 * step, *last]
    assert all(first[fact] == later[fact] for fact in ("function", "grid", "threads"))
    assert found[name]["target"] == str(architecture)
    # Only the output: the addresses start on 16 bytes here, but need not next time.
    assert found[name]["taken_as_aligned"] == 1


def test_blur_takes_three_launches_and_the_last_writes_the_output(found):
    for step, launch in enumerate(found["blurred"]["launches"], 1):
        out, _, first, draws, *_ = launch["parameters"]
        assert (launch["count"], out, first, draws) == (3, "out", 64 * step, "draws")
        assert launch["grid"] == [64 * 3 * 4, 1, 1]


def test_an_unaligned_output_gets_a_kernel_of_its_own(found):
    aligned, unaligned, *again = found["alignments"]
    assert aligned != unaligned
    assert again == [aligned, unaligned]
    assert {name.endswith(".128") for name in accesses(found["unaligned"], "STG")} == {False}


def test_the_rehearsal_catches_an_argument_named_params(found):
    fine, clashing = found["params"]
    assert fine is None
    assert "dict" in clashing


@pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("augmented", [64, 8, 1]),
        ("cropped", [64, 32, 1]),
        ("packed", [64 * 4, 1, 1]),
        ("features", [8, 1, 1]),
        ("float32", [64 * 3 * 2, 1, 1]),
    ],
)
def test_grids(found, name, grid):
    assert found[name]["later"]["grid"] == grid


def test_a_batch_that_fills_the_card_takes_each_mean_once():
    from refgame._kernels.devices.device import HOST
    from refgame._kernels.triton.launch import TritonKernel

    assert TritonKernel(CASES["augmented"][0], HOST).plan.grid(1024) == (1024, 1, 1)


@pytest.mark.parametrize(
    "name", ["float32", "bfloat16", "float16 bgr", "uint8 gray", "features", "long rows"]
)
def test_planes_and_rows_are_read_16_bytes_at_a_time(found, name):
    # The first load is the row's address.
    _, *loads = accesses(found[name]["sass"], "LDG")
    assert {".128" in load for load in loads} == {True}


def test_outputs_are_written_16_bytes_at_a_time(found):
    narrow = {"odd gray", "one pixel", "odd rows", "one byte", "packed odd gray", "packed last"}
    for name in CASES.keys() - narrow - {"augmented gray", "cropped", "cropped last"}:
        assert {".128" in store for store in accesses(found[name]["sass"], "STG")} == {True}, name


def test_four_packed_pixels_share_their_loads(found):
    # A thread reads the row's address, and nine fields for each of its two quads.
    assert len(accesses(found["packed"]["sass"], "LDG")) <= 1 + 2 * 9


def test_normalised_bfloat16_takes_few_instructions(found):
    assert len(found["bfloat16"]["sass"]) <= 256


@pytest.mark.parametrize("architecture", FUSION_ARCHITECTURES)
def test_no_product_is_fused_with_a_sum_unless_we_ask(found, architecture):
    counts = found[f"sm_{architecture}"]
    # The augmenting kernel, and both passes of the blur.
    assert counts["augmented"] == [[0, 0]] * 3
    # Each thread has 16 values, and divides each of them twice by multiplying.
    assert counts["normalised"] == [[32, 32]]
