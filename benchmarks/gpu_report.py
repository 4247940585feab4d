"""Checks and times the CUDA path, and saves a report to send in. It needs no extras."""

import subprocess
import sys
from pathlib import Path

import torch

from .peers import installed

_REPORT = Path("bench-results/gpu-report.txt")
_OPTIONAL = ("triton", "nvidia.dali", "torchvision")
# The test files that need more than pytest and hypothesis.
_NEEDS = {
    "test_client.py": "fastapi",
    "test_layouts.py": "pyarrow",
    "test_lightning.py": "lightning",
    "test_service.py": "schemathesis",
}


def plan() -> tuple[dict[str, list[str]], list[str]]:
    """The modules to run with their arguments, and what cannot run here."""
    steps = {"doctor": ["refgame", "doctor"]}
    skipped = [f"whatever needs {name}: not installed" for name in _OPTIONAL if not installed(name)]
    if not torch.cuda.is_available():
        return steps, [*skipped, "the gpu tests and the benchmarks: torch finds no CUDA device"]
    if installed("pytest") and installed("hypothesis"):
        left_out = [file for file, module in _NEEDS.items() if not installed(module)]
        skipped += [f"{file}: it needs {_NEEDS[file]}" for file in left_out]
        steps["gpu tests"] = ["pytest", "-q", "-m", "gpu"]
        steps["gpu tests"] += [f"--ignore=tests/{file}" for file in left_out]
    else:
        skipped.append("the gpu tests: pip install pytest hypothesis")
    return steps | {"benchmarks": ["benchmarks", "cuda", "--rounds", "5"]}, skipped


def main() -> int:
    steps, skipped = plan()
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
        if done.returncode:
            failed.append(name)
    for title, lines in (("skipped", skipped), ("failed", failed)):
        sections.append("\n".join([f"== {title}", *(lines or ["nothing"]), ""]))
    _REPORT.parent.mkdir(exist_ok=True)
    _REPORT.write_text(report := "\n".join(sections), encoding="utf-8")
    print(f"{report}\nSaved to {_REPORT}.")
    return int(bool(failed))


if __name__ == "__main__":
    raise SystemExit(main())
