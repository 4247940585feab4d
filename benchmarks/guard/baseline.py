"""Runs the checkout beside another tree, in turns, and finds the cases that have become slower."""

import io
import math
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from ..timing.measure import Figure
from ..timing.workload import Setting
from .player import CASES, CLIENT, FIRST_EPOCH, SECOND_RUN, WAIT, WORKLOADS

CHECKOUT = Path(__file__).resolve().parents[2]
RECORDED = Path(__file__).with_name("baseline.txt").read_text().strip()
PACKAGES = ("loader", "service")
# Midway to a loss of 20%, so that noise neither hides such a loss nor makes one up.
_LEAST_SPEEDS = dict.fromkeys(CASES, 0.89)
# These touch new memory, whose cost varies too much for that.
_LEAST_SPEEDS[FIRST_EPOCH] = _LEAST_SPEEDS[SECOND_RUN] = 0.75
_DOUBT = 0.04
# A process can be a few percent slower than its twin for good, so doubts go to new ones.
_MOST_PAIRS = 3
_USUAL_TURNS, _TURNS = 12, {WAIT: 40, FIRST_EPOCH: 4, CLIENT: 16}
_REST_SECONDS = 0.02
Side = Callable[[str], float]


def export(commit: str, folder: Path) -> bool:
    """Writes that commit's packages, if git and its history are here."""
    try:
        command = ["git", "-C", str(CHECKOUT), "archive", commit, *PACKAGES]
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        return False
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return True


def slower_cases(setting: Setting, baseline: Path, planted: Sequence[str]) -> list[str]:
    for workload in WORKLOADS.values():
        workload.data(setting)

    def speeds_in_new_processes(cases: Sequence[str]) -> dict[str, list[float]]:
        with _side(setting, CHECKOUT, *planted) as ours, _side(setting, baseline) as theirs:
            with ThreadPoolExecutor() as pool:  # Both set up at once.
                list(pool.map(lambda side: list(map(side, cases)), (ours, theirs)))
            os.sync()  # Or writing their caches back would take some turn's cores.
            return {case: _take_turns(case, ours, theirs) for case in cases}

    return judge(speeds_in_new_processes)


def judge(measure: Callable[[Sequence[str]], Mapping[str, list[float]]]) -> list[str]:
    """Measures doubtful cases again, and decides on the median of all their turns."""
    speeds, doubtful = defaultdict[str, list[float]](list), list(CASES)
    for pair in range(_MOST_PAIRS):
        for case, turns in measure(doubtful).items():
            speeds[case] += turns
            print(Figure(f"{case} / the baseline", speeds[case], "x"), flush=True)
        margins = {case: statistics.median(speeds[case]) - _LEAST_SPEEDS[case] for case in CASES}
        least = -_DOUBT if pair else -math.inf  # One pair alone never fails a case.
        doubtful = [case for case in doubtful if least <= margins[case] < _DOUBT]
        if not doubtful:
            break
    return [case for case, margin in margins.items() if margin < 0]


def _take_turns(case: str, ours: Side, theirs: Side) -> list[float]:
    speeds = []
    for turn in range(_TURNS.get(case, _USUAL_TURNS)):
        order = (theirs, ours) if turn % 2 else (ours, theirs)
        seconds = {side: side(case) for side in order}
        speeds.append(seconds[theirs] / seconds[ours])
    return speeds


@contextmanager
def _side(setting: Setting, tree: Path, *planted: str) -> Iterator[Side]:
    command = [sys.executable, "-m", f"{__package__}.player", tree, setting.root, setting.scratch]
    path = os.pathsep.join(map(str, [*(tree / name for name in PACKAGES), CHECKOUT]))
    with (
        tempfile.TemporaryDirectory(dir=setting.scratch) as cache,
        subprocess.Popen(
            [*map(str, command), *planted],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": path, "REFGAME_CACHE_DIR": cache},
        ) as process,
    ):

        def seconds(case: str) -> float:
            assert process.stdout
            time.sleep(_REST_SECONDS)  # The other side finishes the batches that it makes ahead.
            print(case, file=process.stdin, flush=True)
            answer = process.stdout.readline()
            if not answer:
                raise SystemExit(f"The code in {tree} failed to run {case}.")
            return float(answer)

        yield seconds
