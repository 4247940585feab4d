"""The two processes of `test_triton.py`. Triton is set up once for each, so they must be apart."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))

FUSION_ARCHITECTURES = (80, 90, 100, 120)


def launch_on_the_stand_in(folder):
    """Prints what the compiler made, and what the driver was given."""
    from benchmarks.timing.stand_in import StandInDriver, instructions

    # Before torch, which may load a real driver.
    driver = StandInDriver(Path(folder))

    import torch

    from benchmarks.claims.launch import Launcher
    from support.kernels import BLURRED, CASES

    def launch(launcher, step, out):
        seen, before = driver.launches, driver.launches.count
        launcher.kernel.write(launcher.given, step, out)
        addresses, *draws = (tensor.data_ptr() for tensor in launcher.given.upload.tensors())
        names = {out.data_ptr(): "out", addresses: "addresses"} | dict.fromkeys(draws, "draws")
        facts = {name: getattr(seen, name) for name in ("threads", "stream", "function")}
        facts |= {"count": seen.count - before, "grid": list(seen.grid)}
        return facts | {"parameters": [names.get(value, value) for value in seen.parameters]}

    found = {}
    for name, (output, architecture) in CASES.items():
        driver.device, driver.stream = driver.ARCHITECTURES.index(architecture), 7
        launcher = Launcher(output, driver)
        first = launch(launcher, 1, launcher.out)
        driver.stream = 8
        later = launch(launcher, 2, torch.empty_like(launcher.out))
        compiled = launcher.kernel.plan.compiled[True]
        found[name] = {"first": first, "later": later, "sass": instructions(compiled)}
        found[name]["target"] = re.search(r"\.target sm_(\d+)", compiled.asm["ptx"])[1]
        header = re.search(r"tt.func public.*", compiled.asm["ttir"])[0]
        found[name]["taken_as_aligned"] = header.count("tt.divisibility")

    launcher = Launcher(BLURRED, driver)
    found["blurred"] = {"launches": [launch(launcher, step, launcher.out) for step in (1, 2)]}

    launcher = Launcher(CASES["float32"][0], driver)
    shifted = torch.empty(launcher.out.numel() + 1)[1:]
    outs = [launcher.out, shifted] * 2
    found["alignments"] = [launch(launcher, 0, out)["function"] for out in outs]
    found["unaligned"] = instructions(launcher.kernel.plan.compiled[False])
    found["params"] = _launch_an_argument_named_params(launcher.out)
    for architecture in FUSION_ARCHITECTURES:
        driver.device = driver.ARCHITECTURES.index(architecture)
        found[f"sm_{architecture}"] = _count_fused_multiply_adds(driver)
    print(json.dumps(found))


def _count_fused_multiply_adds(driver):
    """Between them, these two outputs have every product of floats in our kernels."""
    import refgame as rg
    from benchmarks.claims.launch import Launcher
    from benchmarks.timing.stand_in import fused_multiply_adds
    from support.kernels import CASES, EVERYTHING

    augment = replace(EVERYTHING, blur=0.5)
    outputs = {
        "augmented": rg.Pixels(64, color="gray", mean=0.4, std=0.3, augment=augment),
        "normalised": CASES["bfloat16"][0],
    }
    counts = {}
    for name, output in outputs.items():
        launcher = Launcher(output, driver)
        launcher.ours()
        plans = [launcher.kernel.plan, *launcher.kernel.blurs]
        counts[name] = [fused_multiply_adds(plan.compiled[True]) for plan in plans]
    return counts


def _launch_an_argument_named_params(out):
    import triton

    @triton.jit
    def fine(out, a, b, c):
        pass

    @triton.jit
    def clashing(out, a, b, params):
        pass

    errors = []
    for kernel in (fine, clashing):
        try:
            kernel[(1,)](out, out, out, out)
            errors.append(None)
        except Exception as error:
            errors.append(repr(error))
    return errors


def check_values_in_the_interpreter():
    import torch

    import refgame as rg
    from refgame._kernels.devices.device import HOST
    from refgame._kernels.located import RowType
    from refgame._kernels.triton.launch import TritonKernel
    from support import kernels

    _make_fma_round_once()
    _interpret_inline_products()
    for row_type in [*kernels.ROW_TYPES, RowType((64,), torch.float32)]:
        kernels.assert_copies(TritonKernel(row_type, HOST))
    # The interpreter is slow. A fifth of the floats still has each type, colour, layout and scale.
    plain = list(kernels.every_pixels((13, 21)))
    for pixels in [*plain[:-6:5], *plain[-6:], rg.Pixels((47, 45), mean=0.5, std=0.2)]:
        kernels.assert_matches_reference(TritonKernel(pixels, HOST))
    kernels.assert_matches_reference(TritonKernel(rg.Pixels(40, channels_last=True), HOST))
    kernels.assert_every_level_is_exact(lambda pixels: TritonKernel(pixels, HOST), 6)

    # These have several programs for each image, and some of those take two blocks.
    shared = [rg.Pixels(67, augment=kernels.EVERYTHING)]
    shared += [rg.Pixels(24, dtype=torch.bfloat16, augment=rg.Augment(stored_size=9, flip=0.5))]
    shared += [rg.Pixels(33, augment=rg.Augment(stored_size=40, contrast=0.5, crop=(0.1, 1)))]
    for pixels in [*list(kernels.every_augmented_pixels())[3::2], *shared]:
        kernels.assert_equals_plain_torch(TritonKernel(pixels, HOST))

    check_packed_values()
    check_blurred_values()

    rows = torch.empty((90_000, 3, 128, 128), dtype=torch.uint8)
    rows[-1] = 7
    kernel = TritonKernel(rg.Pixels(dtype=torch.uint8), HOST)
    assert (kernels.run(kernel, rows, [89_999]) == 7).all()


def check_packed_values():
    """`checked` unpacks arbitrary bytes, which clip at both ends as no packed image does."""
    import torch

    import refgame as rg
    from refgame._kernels.choose import checked
    from refgame._kernels.devices.device import HOST
    from refgame._kernels.triton.launch import TritonKernel
    from support import kernels

    cases = [*kernels.every_pixels((13, 21))][::7]
    sizes = [1, (1, 9), (9, 2), 8, (16, 28), (47, 45)]
    cases += [rg.Pixels(size, dtype=torch.uint8) for size in sizes]
    cases += [rg.Pixels(11, dtype=torch.uint8, color="gray")]
    cases += [*kernels.every_augmented_pixels()][::5]
    cases += [rg.Pixels(35, augment=kernels.EVERYTHING)]
    for pixels in cases:
        checked(TritonKernel(replace(pixels, packed=True), HOST))


def check_blurred_values():
    import torch

    import refgame as rg
    from refgame._kernels.choose import checked
    from refgame._kernels.devices.device import HOST
    from refgame._kernels.triton.launch import TritonKernel
    from support.kernels import BLURRED, assert_equals_plain_torch

    checked(TritonKernel(BLURRED, HOST))
    blur = rg.Augment(blur=0.6, stored_size=9)
    for pixels in (
        rg.Pixels((2, 5), mean=0.5, std=0.2, color="bgr", augment=blur),
        rg.Pixels((7, 4), dtype=torch.uint8, color="gray", augment=blur),
    ):
        assert_equals_plain_torch(TritonKernel(pixels, HOST))


def _make_fma_round_once():
    """As a GPU's does. The interpreters of Triton 3.3 and 3.6 round the product too."""
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    def fma(_, x, y, z):
        exact = x.data.astype("float64") * y.data + z.data
        return TensorHandle(exact.astype("float32"), z.dtype.scalar)

    InterpreterBuilder.create_fma = fma


def _interpret_inline_products():
    """The interpreter runs no assembly, so it is taught the one instruction that we use."""
    import triton.language as tl

    def multiply(assembly, constraints, operands, dtype, is_pure, pack):
        assert assembly == "mul.rn.f32 $0, $1, $2;"
        left, right = operands
        result = left * right
        assert left.dtype == result.dtype == dtype
        return result

    tl.inline_asm_elementwise = multiply
