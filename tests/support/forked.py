"""Python processes that start at once, as forks of one that has already imported torch.

They skip the interpreter's own start and exit, so a test of those needs `helpers.start_python`.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_PRELOADED = ["refgame", "refgame_service.app", "uvicorn"]


class Forked:
    """Runs `python -c code arguments`, with the part of `Popen` that the tests use."""

    def __init__(self, code, arguments, environment, log=None):
        self._folder = None if log else tempfile.TemporaryDirectory(prefix="refgame-test-")
        self._logs = [log or f"{self._folder.name}/{name}" for name in ("stdout", "stderr")]
        _CONTEXT.set_forkserver_preload(_PRELOADED)
        given = (code, list(map(str, arguments)), environment, self._logs)
        self._process = process = _CONTEXT.Process(target=_main, args=given)
        process.start()
        self.pid, self.kill, self.terminate = process.pid, process.kill, process.terminate

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("python", timeout)
        return self.poll()

    def communicate(self, timeout=None):
        with self._folder:
            self.wait(timeout)
            return tuple(log.read_text() if log.exists() else "" for log in map(Path, self._logs))


def _main(code, arguments, environment, logs):
    for stream, log in enumerate(logs, 1):
        with open(log, "ab") as file:
            os.dup2(file.fileno(), stream)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["-c", *arguments]
    exec(code, {"__name__": "__main__"})
