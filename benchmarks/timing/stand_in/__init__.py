"""Lets Triton's real binder, compiler and launcher run without a GPU. No kernel's body runs."""

import ctypes
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any


class Launches(ctypes.Structure):
    """How many launches the driver has been given, and the last of them."""

    _fields_ = (
        ("count", ctypes.c_uint64),
        ("grid", ctypes.c_uint64 * 3),
        ("threads", ctypes.c_uint64),
        ("stream", ctypes.c_uint64),
        ("function", ctypes.c_uint64),
        ("parameters", ctypes.c_uint64 * 4),
    )


class StandInDriver:
    """Builds a `libcuda.so.1` in `folder`, and has Triton use it for the rest of the process.

    The process must not have loaded the real one. `device` and `stream` are the current ones.
    """

    ARCHITECTURES = (90, 80, 75, 100, 120)
    """The compute capability of each of its devices."""

    def __init__(self, folder: Path) -> None:
        library, source = folder / "libcuda.so.1", Path(__file__).with_name("libcuda.c")
        build = ["gcc", "-shared", "-fPIC", "-O2", f"-Wl,-soname,{library.name}"]
        subprocess.run([*build, source, "-o", library], check=True)
        # Older Tritons link against this name.
        (folder / "libcuda.so").symlink_to(library)
        self.launches = Launches.in_dll(ctypes.CDLL(str(library)), "launches")
        self.device = self.stream = 0
        # What is built against the stand-in must stay out of the user's cache.
        os.environ.update(TRITON_LIBCUDA_PATH=str(folder), TRITON_CACHE_DIR=str(folder / "cache"))

        from triton.backends.nvidia.driver import CudaDriver
        from triton.runtime import driver

        active = CudaDriver()
        active.get_current_device = lambda: self.device
        active.get_current_stream = lambda device: self.stream
        active.get_device_capability = lambda device: divmod(self.ARCHITECTURES[device], 10)
        driver.set_active(active)


def instructions(compiled: Any) -> list[str]:
    """The names of a compiled kernel's SASS instructions, padding included."""
    return _disassembled(compiled.asm["cubin"])


def fused_multiply_adds(compiled: Any) -> tuple[int, int]:
    """How many of them, in float32, a kernel's PTX asks for, and how many `ptxas` makes.

    `ptxas` builds each exact division from a varying number of them, and its line numbers do not
    tell those from the rest. So the PTX is assembled again with a `max` for each division.
    """
    from triton.compiler import make_backend

    ptx = re.sub(r"\bdiv\.rn(\.ftz)?\.f32", "max.f32", compiled.asm["ptx"])
    target = compiled.metadata.target
    cubin = make_backend(target).make_cubin(ptx, {}, compiled.metadata, target.arch)
    asked = re.findall(r"\bfma\.\S+", ptx)
    made = [name for name in _disassembled(cubin) if "FFMA" in name]
    # Newer cards also have instructions that work on two values at once.
    asked_pairs = [name for name in asked if name.endswith("f32x2")]
    made_pairs = [name for name in made if "FFMA2" in name]
    return len(asked) + len(asked_pairs), len(made) + len(made_pairs)


def _disassembled(code: bytes) -> list[str]:
    import triton

    disassembler = Path(triton.__file__).parent / "backends/nvidia/bin/nvdisasm"
    with tempfile.NamedTemporaryFile() as cubin:
        Path(cubin.name).write_bytes(code)
        listing = subprocess.check_output([disassembler, "--print-code", cubin.name], text=True)
    return re.findall(r"^\s+/\*[0-9a-f]{4,}\*/\s+(?:@\S+ )?([\w.]+)", listing, re.MULTILINE)
