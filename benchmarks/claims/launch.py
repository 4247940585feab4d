"""The host's time for a launch and for a warm batch. On a stand-in driver, never a GPU."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import refgame as rg
from refgame._kernels.augmenting import draw_count
from refgame._kernels.devices.device import HOST
from refgame._kernels.kernel import KernelInput, Output
from refgame._kernels.located import LocatedRows, RowBlock, RowType

from ..peers import installed
from ..timing.measure import Figure, duration, race, speedup
from ..timing.stand_in import StandInDriver
from ..timing.stand_in.device import IdleGpu
from ..timing.workload import BATCH_SIZE, ENDLESS, Setting

_ROWS, _STEPS = 64, 3


class Launcher:
    """A kernel with all that a launch takes. The stand-in reads none of it."""

    def __init__(self, output: Output, driver: StandInDriver) -> None:
        from refgame._kernels.triton.launch import TritonKernel

        block = RowBlock(torch.empty((1, 16), dtype=torch.uint8))
        rows = LocatedRows(block.addresses(np.zeros((_STEPS, _ROWS), np.int64)), [block])
        draws = None
        if isinstance(output, rg.Pixels) and output.augment:
            draws = np.zeros((_STEPS, _ROWS, draw_count(output)), np.float32)
        self.kernel = TritonKernel(output, IdleGpu(driver))
        self.given = KernelInput(HOST, rows, draws)
        self.out = torch.empty(_ROWS * math.prod(output.shape), dtype=output.dtype)

    def ours(self) -> None:
        self.kernel.write(self.given, 1, self.out)

    def usual(self) -> None:
        """`kernel[grid](...)` with keyword constants, on tensors that are ready."""
        plan, out = self.kernel.plan, self.out
        out = out.view(torch.uint8) if isinstance(self.kernel.output, RowType) else out
        with HOST.as_current():
            launch = plan.code[plan.grid(_ROWS)]
            launch(out, *plan.arguments(self.given, 1), **plan.constants, **plan.options)


def run(setting: Setting) -> Iterator[Figure]:
    if not (installed("triton") and shutil.which("gcc")) or setting.device.type != "cpu":
        print("  skipped: needs Triton, gcc and --device=cpu")
        return
    with tempfile.TemporaryDirectory() as folder:
        driver = StandInDriver(Path(folder))
        launcher = Launcher(rg.Pixels(64), driver)
        launcher.ours()
        assert driver.launches.count == 1, "the launch did not reach the stand-in driver"
        times = race({"ours": launcher.ours, "usual": launcher.usual}, setting.rounds)
        yield speedup("a launch / Triton's usual call", times["ours"], times["usual"])
        batches = warm_batches(driver)
        times = race({"batch": batches.__next__}, setting.rounds, seconds=0.5)
        yield duration("the host's mean time for a warm batch of 64", times["batch"], "µs")


def warm_batches(driver: StandInDriver) -> Iterator[rg.Batch]:
    """Images are tiny, since malloc is slower at large blocks than a GPU's allocator."""
    images = np.zeros((2000, 3, 4, 4), np.uint8)
    catalog = rg.Catalog.from_arrays(images, np.arange(2000) % 50, channels_first=True)
    loader = rg.GameLoader(catalog, rg.Game(5), BATCH_SIZE, pixels=rg.Pixels(4), games=ENDLESS)
    with (
        patch("refgame._loader.loader.device_at", return_value=IdleGpu(driver)),
        patch("refgame._kernels.choose.checked", lambda kernel: kernel),  # No kernel's body runs.
    ):
        batches = iter(loader)
        for _ in range(500):
            next(batches)
    return batches
