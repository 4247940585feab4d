"""A run's checkpoints and options."""

import dataclasses
import json
import math
import os
import re
import shutil
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, Literal

from .._errors import warn
from .._options import one_of, whole
from .._system.files import replacing
from .._text import PathLike
from ._checkpoint import CheckpointError, load_checkpoint, pack, read, write
from ._random import generator_states
from ._ranks import from_all_ranks, own_rank

_NUMBERED = re.compile(r"step-(\d+)\.pt")


class RunFolder:
    """Keeps `step-<n>.pt`, `last.pt`, `best.pt` and `options.json`. Only rank 0 writes.

    Args:
        path: The folder.
        options: A mapping, a dataclass or an `argparse.Namespace`.
        keep: How many numbered checkpoints to keep, or `None` for all.
        best: Whether the highest score is the best, or the lowest.
    """

    def __init__(
        self,
        path: PathLike,
        options: Any = None,
        *,
        keep: int | None = 3,
        best: Literal["max", "min"] = "max",
    ) -> None:
        one_of("best", best, ("max", "min"))
        self.path, self._sign = Path(path), 1 if best == "max" else -1
        self._keep = None if keep is None else whole("keep", keep, 1)
        self._best_score: float | None = None
        if options is not None and own_rank() == 0:
            self._record(options)

    def save(self, step: int, /, *, score: float | None = None, **parts: Any) -> None:
        """Every rank must call this, so that each one's random generators are saved."""
        step, score = whole("step", step, 0), None if score is None else float(score)
        generators, problem = from_all_ranks(generator_states()), None
        if own_rank() == 0:
            try:
                self._store(step, score, pack({**parts, "step": step, "score": score}, generators))
            except (CheckpointError, OSError) as error:
                problem = str(error)
        # All ranks wait for the file, and fail together.
        if problem := from_all_ranks(problem)[0]:
            raise CheckpointError(problem)

    def load(
        self, which: Literal["last", "best"] | int = "last", /, **parts: Any
    ) -> dict[str, Any]:
        """As `load_checkpoint`. The values include `step` and `score`."""
        path = self._numbered(which) if isinstance(which, int) else self.path / f"{which}.pt"
        return load_checkpoint(path, **parts)

    def resume(self, **parts: Any) -> dict[str, Any] | None:
        """Loads the last checkpoint, or gives `None` if the run is new."""
        return self.load("last", **parts) if (self.path / "last.pt").exists() else None

    def _store(self, step: int, score: float | None, contents: dict[str, Any]) -> None:
        write(path := self._numbered(step), contents)
        # `last` comes after `best`: a run killed between them does this step again.
        if score is not None and not math.isnan(score) and self._is_best(score):
            self._link(path, "best.pt")
            self._best_score = score
        self._link(path, "last.pt")
        names = (_NUMBERED.fullmatch(file.name) for file in self.path.iterdir())
        others = sorted((int(name[1]), name[0]) for name in names if name and name[0] != path.name)
        for _, name in others[: max(0, len(others) + 1 - (self._keep or len(others) + 1))]:
            (self.path / name).unlink()
        for leftover in self.path.glob(".*.pt.*partial"):
            leftover.unlink()

    def _is_best(self, score: float) -> bool:
        if self._best_score is None and (self.path / "best.pt").exists():
            self._best_score = read(self.path / "best.pt")["values"]["score"]
        return self._best_score is None or self._sign * score > self._sign * self._best_score

    def _link(self, source: Path, name: str) -> None:
        """A hard link takes no room, and survives both pruning and moving the folder."""
        partial = self.path / f".{name}.partial"
        partial.unlink(missing_ok=True)
        try:
            os.link(source, partial)
        except OSError:  # This file system has none.
            with replacing(self.path / name) as copy, open(source, "rb") as original:
                shutil.copyfileobj(original, copy)
        else:
            os.replace(partial, self.path / name)

    def _numbered(self, step: int) -> Path:
        return self.path / f"step-{step:08}.pt"

    def _record(self, options: Any) -> None:
        if dataclasses.is_dataclass(options) and not isinstance(options, type):
            options = dataclasses.asdict(options)
        values = dict(options) if isinstance(options, Mapping) else vars(options)
        text = json.dumps(values, indent=2, sort_keys=True, default=str).encode() + b"\n"
        for number in count(1):
            path = self.path / ("options.json" if number == 1 else f"options-{number}.json")
            if not path.exists():
                if number > 1:
                    warn(f"this run began with other options; the new ones are in {path}")
                with replacing(path) as file:
                    file.write(text)
            if path.read_bytes() == text:
                return
