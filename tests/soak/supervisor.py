"""Starts the soak's processes, deals out mishaps, and judges the outcome. Linux only."""

import math
import os
import random
import signal
import socket
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks.timing.measure import Figure
from benchmarks.timing.processes import private_bytes

from . import roles
from .process import DEEDS, Process, SoakFailure
from .truth import Data

_SECONDS_PER_MISHAP, _INTERRUPTS_PER_MISHAP = 0.2, 5
_MOST_GROWTH = {"MB": 40, "open files": 40, "threads": 20}


class Soak:
    """The seed fixes the mishaps and their order. Where each one hits is left to timing.

    Args:
        patience: The seconds without a batch that make a hang. Some stops last longer, so that a
            trainer that waits for a stopped process fails.
        plant: Runs first in each trainer, to show that a fault is found.
    """

    def __init__(
        self, folder: Path, seed: int = 0, patience: float = 20, plant: Callable[[], object] = int
    ) -> None:
        self._folder, self._seed, self._patience, self._plant = folder, seed, patience, plant
        self._mishaps: Counter[str] = Counter()
        self._usage: defaultdict[tuple[Process, str], list[float]] = defaultdict(list)

    def run(self, seconds: float) -> list[Figure]:
        """Raises `SoakFailure` at the first fault."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._data, _ = Data(self._folder / "changing"), Data(self._folder / "steady")
        with ExitStack() as cleanup:
            self._start(cleanup)
            self._await_progress()
            chance, end = random.Random(self._seed), time.monotonic() + seconds
            while time.monotonic() < end:
                self._cause_mishap(random.Random(chance.random()), seconds)
                for _ in range(_INTERRUPTS_PER_MISHAP):
                    chance.choice(self._trainers).signal(signal.SIGINT)
                    time.sleep(_SECONDS_PER_MISHAP / _INTERRUPTS_PER_MISHAP)
                self._watch()
                self._measure()
            for process in self._all:
                process.stop(0)
            self._await_progress()
        deeds = {deed: sum(p.deeds[at] for p in self._all) for at, deed in enumerate(DEEDS)}
        counts = deeds | dict(sorted(self._mishaps.items()))
        return [*(Figure(name, [count], "") for name, count in counts.items()), *self._growth()]

    def _start(self, cleanup: ExitStack) -> None:
        def start(name: str, role: Callable[..., None], *arguments: object) -> Process:
            cleanup.callback((process := Process(name, self._folder, role, *arguments)).kill)
            return process

        with _listener() as one, _listener() as other:
            ports = [listener.getsockname()[1] for listener in (one, other)]
        urls = [f"http://127.0.0.1:{port}" for port in ports]
        self._ports = {
            start(f"replica {n}", roles.serve, port): port for n, port in enumerate(ports)
        }
        self._replicas, self._builder = list(self._ports), start("builder", roles.build)
        self._trainers = [
            start(f"trainer {n}", roles.train, urls, 2 * self._seed + n, self._plant)
            for n in (0, 1)
        ]
        self._all = [*self._trainers, self._builder, *self._replicas]

    def _cause_mishap(self, chance: random.Random, seconds: float) -> None:
        weights = {"files replaced": 5, "folders swapped": 3, "cache files damaged": 3}
        (kind,) = chance.choices([*weights, "stops", "kills"], [*weights.values(), 3, 1])
        # The first trainer and replica are never killed, so that a leak has time to show.
        mortal = [self._trainers[1], self._builder, self._replicas[1]]
        victim = chance.choice(mortal if kind == "kills" else self._all)
        if kind == "files replaced":
            self._data.replace_file(chance)
        elif kind == "folders swapped":
            self._data.swap_folders(chance)
        elif kind == "cache files damaged":
            if not _damage(self._folder / "cache", chance):
                return
        elif not self._can_be_spared(victim):
            return
        elif kind == "kills":
            victim.kill()
            victim.start()
        else:
            is_long = chance.random() < 0.05 and victim in mortal
            victim.stop(min(1.5 * self._patience, seconds / 4) if is_long else chance.random())
        self._mishaps[kind] += 1

    def _can_be_spared(self, victim: Process) -> bool:
        """One replica must stay, or the trainers would be right to wait."""
        others = [other for other in self._replicas if other is not victim]
        return not victim.is_stopped and any(map(self._is_serving, others))

    def _is_serving(self, replica: Process) -> bool:
        with socket.socket() as probe:
            return not (replica.is_stopped or probe.connect_ex(("127.0.0.1", self._ports[replica])))

    def _watch(self) -> None:
        # The builder may wait for a stopped process. It must only go on in the end.
        for process in self._all:
            process.watch(self._patience if process in self._trainers else math.inf)

    def _await_progress(self) -> None:
        before = {process: process.progress for process in (*self._trainers, self._builder)}
        end = time.monotonic() + 3 * self._patience
        while True:
            self._watch()
            late = [process for process, done in before.items() if process.progress == done]
            if not (late := late + [one for one in self._replicas if not self._is_serving(one)]):
                return
            if time.monotonic() > end:
                raise late[0].hang()
            time.sleep(0.1)

    def _measure(self) -> None:
        for process in (self._trainers[0], self._replicas[0]):
            with suppress(OSError, ValueError):  # The next watch tells why it has gone.
                self._usage[process, "MB"].append(private_bytes(process.id) / 1e6)
                for unit, folder in (("open files", "fd"), ("threads", "task")):
                    self._usage[process, unit].append(
                        len(os.listdir(f"/proc/{process.id}/{folder}"))
                    )

    def _growth(self) -> list[Figure]:
        """From the second quarter of the run to the last, since the first is the warm-up."""
        figures = []
        for (process, unit), values in self._usage.items():
            quarter = max(1, len(values) // 4)
            early, late = map(statistics.median, (values[quarter:][:quarter], values[-quarter:]))
            if late - early > _MOST_GROWTH[unit]:
                raise SoakFailure(f"{process.name} grows, from {early:.0f} to {late:.0f} {unit}")
            figures.append(Figure(f"growth of {process.name}", [late - early], unit))
        return figures


def _listener() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0))


def _damage(cache: Path, chance: random.Random) -> bool:
    """Deletes a file, cuts it short or overwrites a part, unless a lease keeps writers out."""
    suffix = chance.choice(["rows", "rows", "rows", "index", "origins", "scan", "digests"])
    with suppress(IndexError, OSError):
        path, how = chance.choice(sorted(cache.glob(f"*.{suffix}"))), chance.random()
        if how < 0.2:
            path.unlink()
            return True
        with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(int(size * chance.random()))
            if how < 0.5:
                file.truncate()
            else:
                file.write(chance.randbytes(size // 10))
        return True
    return False
