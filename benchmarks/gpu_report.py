"""Checks and times the CUDA path, and saves a report to send in. It needs no extras."""

import subprocess
import sys
from pathlib import Path

import torch

from .peers import installed

_REPORT = Path("bench-results/gpu-report.txt")
_TESTS = (
    "cuda",
    "kernels",
    "decoders",
    "loader",
    "ownership",
    "augment",
    "arrays",
    "cache",
    "compat",
    "resume",
    "train",
)


def main() -> int:
    steps = {"doctor": ["refgame", "doctor"]}
    skipped = [
        f"{name}: not installed"
        for name in ("triton", "nvidia.dali", "torchvision")
        if not installed(name)
    ]
    if not torch.cuda.is_available():
        skipped.append("the gpu tests and the CUDA benchmarks: torch finds no CUDA device")
    else:
        if installed("pytest") and installed("hypothesis"):
            steps["gpu tests"] = [
                "pytest",
                "-q",
                "-m",
                "gpu",
                *(f"tests/test_{name}.py" for name in _TESTS),
            ]
        else:
            skipped.append("the gpu tests: pip install pytest hypothesis")
        steps["benchmarks"] = ["benchmarks", "cuda", "--rounds", "5"]

    sections, failed = [], []
    for name, command in steps.items():
        print(f"Running {name} ...", file=sys.stderr, flush=True)
        done = subprocess.run(
            [sys.executable, "-m", *command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        sections.append(f"== {name}\n{done.stdout}")
        failed += [name] * bool(done.returncode)
    sections.append("== skipped\n" + "\n".join(skipped or ["nothing"]) + "\n")
    sections.append("== failed\n" + "\n".join(failed or ["nothing"]) + "\n")
    _REPORT.parent.mkdir(exist_ok=True)
    _REPORT.write_text(report := "\n".join(sections), encoding="utf-8")
    print(f"{report}\nSaved to {_REPORT}.")
    return int(bool(failed))


if __name__ == "__main__":
    raise SystemExit(main())
