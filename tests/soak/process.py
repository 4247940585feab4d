"""One of the soak's processes, as its supervisor sees it."""

import faulthandler
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

DEEDS = ("batches checked", "forks", "interrupts inside the loader", "cache builds")
# A new process then need not import torch again.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([f"{__package__}.roles", "refgame_service.main"])


class SoakFailure(Exception):
    """A wrong result, an error, a hang or growing memory."""


class Process:
    """Runs `role(beat, folder, *arguments)`, and can be stopped, killed and started again."""

    def __init__(self, name: str, folder: Path, role: Callable[..., None], *arguments: Any) -> None:
        self.name, self._log = name, folder / f"{name}.log"
        self.deeds = _CONTEXT.RawArray("q", len(DEEDS))
        self._arguments = (self._log, self.deeds, role, folder, arguments)
        self.start()

    def start(self) -> None:
        self._process = _CONTEXT.Process(target=_main, args=self._arguments)
        self._process.start()
        self.id = self._process.pid or 0
        self._stopped_until: float | None = None
        self._progress, self._seen_at = self.progress, time.monotonic()

    @property
    def progress(self) -> int:
        return int(self.deeds[0] + self.deeds[-1])

    @property
    def is_stopped(self) -> bool:
        return self._stopped_until is not None

    def signal(self, number: int) -> None:
        """Its forked children get it too."""
        with suppress(ProcessLookupError):
            os.killpg(self.id, number)

    def stop(self, seconds: float) -> None:
        self._stopped_until = time.monotonic() + seconds
        self.signal(signal.SIGSTOP)

    def kill(self) -> None:
        self._process.kill()
        self.signal(signal.SIGKILL)
        self._process.join()

    def watch(self, patience: float) -> None:
        """Ends a stop that is over. Raises if it has died, or done nothing for that long."""
        now = time.monotonic()
        if self.is_stopped or self.progress != self._progress:
            self._progress, self._seen_at = self.progress, now
        if self._stopped_until is not None and now >= self._stopped_until:
            self._stopped_until = None
        if not self.is_stopped:  # Again and again, as a child that is being forked can miss it.
            self.signal(signal.SIGCONT)
        if not self._process.is_alive():
            raise self.failure("has failed")
        if now - self._seen_at > patience:
            raise self.hang()

    def hang(self) -> SoakFailure:
        self.signal(signal.SIGUSR2)
        time.sleep(0.5)
        return self.failure("hangs")

    def failure(self, what: str) -> SoakFailure:
        log = self._log.read_text(errors="replace")[-6000:]
        return SoakFailure(f"{self.name} {what}. Its log ends:\n{log}")


def _main(log: Path, deeds: Any, role: Callable[..., None], folder: Path, arguments: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.setpgid(0, 0)
    with open(log, "a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR2)
    os.environ["REFGAME_CACHE_DIR"] = str(folder / "cache")

    def beat(deed: str) -> None:
        deeds[DEEDS.index(deed)] += 1

    role(beat, folder, *arguments)
