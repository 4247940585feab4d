"""List the devices and back ends, and check each against the reference pixels."""

import argparse
import platform
import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distributions, version

import numpy as np
import torch

from .._augment import Augment
from .._errors import BackendError
from .._images.choose import MOST_MEAN_ERROR, DecoderName, has_dali, make_decoder, pixel_errors
from .._kernels.choose import checked, has_triton, make_fast_kernel
from .._kernels.devices.choose import device_at, find_device, list_gpus
from .._kernels.devices.device import HOST
from .._kernels.kernel import Kernel
from .._kernels.reference import TorchKernel
from .._pixels import DTYPES, Pixels, row_format
from .._runtime.buffers import CPU
from .._runtime.launchers import doubt_about_rank, find_launch, find_rank
from .._runtime.limits import default_threads, free_memory, share_of_free_memory
from .._text import readable_size
from .._version import VERSION

# Those that shape pixels or speed, in any of their builds, such as `pillow-simd`.
_PACKAGES = re.compile(r"torch|numpy|llvmlite|triton|(opencv|nvidia-dali)-.*|pillow(-simd)?")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(options: argparse.Namespace) -> int:
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print(f"  refgame {VERSION}")
    names = {str(package.name).lower().replace("_", "-") for package in distributions()}
    installed = sorted(filter(_PACKAGES.fullmatch, names))
    for name in installed:
        print(f"  {name} {version(name)}")
    if sum(name.startswith("opencv") for name in installed) > 1:
        print("  Several OpenCV packages share the `cv2` folder: keep them at one version.")

    _print_launch()
    failures = 0
    host = (CPU, f"{default_threads()} threads", free_memory())
    gpus = list(list_gpus())
    for device, about, free in [host, *gpus]:
        print(f"\n{device}: {about}, {readable_size(free)} free")
        for name, check in _checks(device):
            try:
                verdict = check()
            except Exception as error:  # Whatever goes wrong belongs in the report.
                verdict = f"FAILED: {error}"
                failures += 1
            print(f"  {name:<16}{verdict}", flush=True)
    if not gpus:
        print("\ncuda: no device found")
    return 1 if failures else 0


def _print_launch() -> None:
    launch = find_launch()
    rank, ranks = find_rank(None, None)
    print(f"\nlauncher: {launch.launcher or 'none found, so this process is alone'}")
    if launch.launcher:
        print(f"  {'task':<16}{launch.task} of {launch.tasks}")
        print(f"  {'on this node':<16}{launch.local_task} of {launch.local_tasks}")
        print(f"  {'plays as':<16}rank {rank} of {ranks}, on {find_device(None)}")
        memory = readable_size(share_of_free_memory())
        print(f"  {'its share':<16}{default_threads()} threads, and {memory} of the free memory")
    doubt = doubt_about_rank()
    if doubt:
        print(f"  {doubt}.")


def _checks(device: torch.device) -> Iterator[tuple[str, Callable[[], str]]]:
    for name in ("opencv", "pillow", "dali"):
        yield f"{name} decoder", partial(_check_decoder, name, device)
    fast = partial(make_fast_kernel, device=device_at(device), threads=1)
    if device_at(device) is HOST:
        yield "simd kernel", partial(_check_kernel, fast)
    else:
        yield "triton kernel", partial(_check_kernel, fast) if has_triton() else _not_installed
        yield "torch kernel", partial(_check_kernel, partial(TorchKernel, device=device_at(device)))


def _not_installed() -> str:
    return "not installed"


def _check_decoder(name: DecoderName, device: torch.device) -> str:
    if name == "dali" and not has_dali():
        return _not_installed()
    formats = (row_format(Pixels()), row_format(Pixels.opencv()))
    errors = np.stack([pixel_errors(make_decoder(name, f, device, 1)) for f in formats])
    summary = f"{errors.mean():.2f} grey levels off on average, {errors.max():.0f} at most"
    if errors.mean() > MOST_MEAN_ERROR:
        raise BackendError(summary)
    return f"ok: {summary}"


def _check_kernel(make: Callable[[Pixels], Kernel]) -> str:
    for dtype in DTYPES:
        checked(make(Pixels.opencv(dtype=dtype)))
    checked(make(Pixels(mean=(0.5, 0.4, 0.3), std=(0.2, 0.3, 0.4), channels_last=True)))
    augment = Augment(brightness=1, contrast=1, saturation=1, hue=0.5, gray=1, stored_size=160)
    for packed in (False, True):
        checked(make(Pixels(augment=augment, packed=packed)))
    checked(make(Pixels(augment=Augment(blur=1))))
    checked(make(Pixels((75, 101), packed=True)))
    return "ok: bit for bit"
