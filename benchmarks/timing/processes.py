"""What processes take of the machine. Linux only."""

import multiprocessing
import os
import time
from pathlib import Path


def private_bytes(process: int | str = "self") -> int:
    """A process's resident memory that no file backs."""
    return _kilobytes(Path(f"/proc/{process}/status"), "RssAnon:") * 1024


def shared_out_bytes() -> int:
    """Of this process and its workers, mapped files included, with shared pages counted once."""
    processes = [os.getpid(), *_workers()]
    return sum(_kilobytes(Path(f"/proc/{one}/smaps_rollup"), "Pss:") for one in processes) * 1024


def cpu_seconds() -> float:
    """Of this process and its workers, in all threads."""
    stats = (Path(f"/proc/{one}/stat").read_text().rpartition(")")[2].split() for one in _workers())
    ticks = sum(int(fields[11]) + int(fields[12]) for fields in stats)
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def _workers() -> list[int | None]:
    return [child.pid for child in multiprocessing.active_children()]


def _kilobytes(file: Path, field: str) -> int:
    words = file.read_text().split()
    return int(words[words.index(field) + 1])
