"""What the workers of one service know of each other: who is alive, and with which rank.

Each holds a lock on a file that is named after it. The system frees that lock when the worker ends,
however it ends.
"""

import multiprocessing
import os
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from prometheus_client import multiprocess

_held: list[BaseFileLock] = []


def take_rank(workers: int) -> int:
    """Enters this worker under a rank that the fewest have, such as that of one that has died."""
    # A process's name ends in its number. A restart replaces living workers in that order.
    number = int(multiprocessing.current_process().name.rpartition("-")[2])
    in_turn = [(number - 1 + offset) % workers for offset in range(workers)]
    with _one_at_a_time():
        rank = min(in_turn, key=_call_roll().count)
        lock = FileLock(_folder() / f"{os.getpid()}-{rank}.worker")
        lock.acquire()
        _held.append(lock)
    return rank


def forget_the_dead() -> None:
    """Takes the workers that have died out of the gauges. Counters keep what they have done."""
    with _one_at_a_time():
        _call_roll()


def _call_roll() -> list[int]:
    """The ranks of the living workers. The others are forgotten."""
    ranks = []
    for path in _folder().glob("*.worker"):
        process, rank = map(int, path.stem.split("-"))
        try:
            with FileLock(path, timeout=0):
                multiprocess.mark_process_dead(process)  # type: ignore[no-untyped-call]
        except Timeout:
            ranks.append(rank)
        else:
            path.unlink(missing_ok=True)
    return ranks


def _one_at_a_time() -> BaseFileLock:
    return FileLock(_folder() / "workers.lock")


def _folder() -> Path:
    return Path(os.environ["PROMETHEUS_MULTIPROC_DIR"])
