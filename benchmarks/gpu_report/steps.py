"""The report's steps, each with a share of the time.

It runs from a bare checkout. This file needs only the standard library: each step is a process of
its own, so that none can take the report down with it.

To try a new case without a GPU, pass `--device cpu`. `--small` makes the cases tiny.
"""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# A case is a function in this package that takes a `Setting` and yields figures. Beside each is
# its share of the time, in about seconds. What one leaves over goes to those after it.
CASES = {
    "cuda.sketch_64": 35,
    "cuda.kernels": 70,
    "cuda.tiers": 20,
    "cuda.imagenet_128": 20,
    "cuda.packed": 20,
    "cuda.feature_games": 25,
    "cuda.decoding": 45,
}
TARGET = "target: "

_GRACE_SECONDS = 3
_ROOT = Path(__file__).resolve().parents[2]


class Step(NamedTuple):
    name: str
    share: float
    arguments: Sequence[str]
    """What follows `python`."""


def plan(device: str, scratch: str, small: bool) -> list[Step]:
    case = ["-m", "benchmarks.gpu_report.case", "--device", device, "--scratch", scratch]
    if small:
        case.append("--small")
    # Other test files may need extras, and cannot hold a `gpu` test.
    tests = sorted(_ROOT.glob("tests/*/test_*.py"))
    files = [str(f) for f in tests if re.search(rb"mark\.gpu|[( ]device[,)]", f.read_bytes())]
    pytest = ["-m", "pytest", "-v", "-m", "gpu", "-p", "no:cacheprovider", "--tb=short"]
    return [
        Step("doctor", 50, ["-m", "refgame", "doctor"]),
        *(Step(name, share, [*case, name]) for name, share in CASES.items()),
        Step("gpu tests", 190, [*pytest, "--continue-on-collection-errors", *files]),
    ]


def run_steps(steps: Sequence[Step], report: Path, seconds: float) -> bool:
    """Appends each step's output to the report as it comes. True if all of them passed."""
    deadline, verdicts = time.monotonic() + seconds, []
    for number, step in enumerate(steps):
        began = time.monotonic()
        budget = (deadline - began) * step.share / sum(later.share for later in steps[number:])
        say(report, f"\n== {step.name}, for at most {budget:.0f} s")
        start = report.stat().st_size
        verdict = _run(step, report, budget)
        verdicts.append(verdict)
        print(report.read_bytes()[start:].decode(errors="replace"), end="")
        say(report, f"\n{verdict} after {time.monotonic() - began:.0f} s")
    lines = report.read_text("utf-8", errors="replace").splitlines()
    targets = [line for line in lines if line.startswith(TARGET)]
    summary = [f"{step.name}: {verdict}" for step, verdict in zip(steps, verdicts, strict=True)]
    say(report, "\n".join(["\n== summary", *summary, *(targets or ["No target was measured."])]))
    return set(verdicts) == {"passed"}


def _run(step: Step, report: Path, budget: float) -> str:
    paths = [str(_ROOT / "loader"), str(_ROOT / "service"), os.environ.get("PYTHONPATH")]
    with report.open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-X", "faulthandler", *step.arguments],
            cwd=_ROOT,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        status = process.wait(budget - _GRACE_SECONDS)
        return f"FAILED with status {status}" if status else "passed"
    except subprocess.TimeoutExpired:
        # An interrupt first, which makes Python and pytest say where they were.
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS - 1)
        return "OUT OF TIME"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # One that is stuck in the driver cannot die.
            process.wait(1)


def say(report: Path, text: str) -> None:
    print(text, flush=True)
    with report.open("a", encoding="utf-8") as output:
        print(text, file=output)
