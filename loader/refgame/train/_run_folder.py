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

from .._errors import OptionError, warn
from .._options import one_of, whole
from .._runtime.files import replacing
from .._runtime.launchers import warn_of_doubtful_rank
from .._runtime.locks import Lock
from .._runtime.signals import handlers_deferred
from .._text import PathLike
from ._checkpoint import CheckpointError, contents_of, is_damage, load_checkpoint, read, write
from ._random import generator_states
from ._ranks import from_all_ranks, own_rank

_LINKS = ("last", "best")
_NUMBERED = re.compile(r"step-(\d{8}|[1-9]\d{8,})\.pt")
# A save prunes the folder, so two must never overlap, from threads or from a signal handler.
_saving = Lock()


class RunFolder:
    """Keeps `step-<n>.pt`, `last.pt`, `best.pt` and `options.json`. Only rank 0 writes.

    Args:
        path: The folder.
        options: A mapping, a dataclass or an `argparse.Namespace`.
        keep: How many numbered checkpoints to keep, or `None` for all.
        best: Whether the highest score is the best, or the lowest.

    Example:
        from refgame import train

        model = torch.nn.Linear(8, 4)
        run = train.RunFolder("runs/first", {"lr": 0.1})
        saved = run.resume(model=model)  # None, as the run is new.
        run.save(100, score=0.8, model=model)
        assert run.load("best", model=model)["step"] == 100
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
        self.path = Path(path).expanduser()
        self._is_higher_better = best == "max"
        self._keep = None if keep is None else whole("keep", keep, 1)
        self._best_score: float | None = None
        self._is_continued = False
        if options is not None and own_rank() == 0:
            self._record(options)

    def save(self, step: int, /, *, score: float | None = None, **parts: Any) -> None:
        """Every rank must call this, so that each one's random generators are saved."""
        step = whole("step", step, 0)
        if score is not None:
            score = float(score)
        if parts.get("step", step) != step:
            raise OptionError(f"step is {step} here: give the part step={parts['step']} a new name")
        warn_of_doubtful_rank(None, None)
        with handlers_deferred(), _saving:
            self._save(step, score, parts)

    def _save(self, step: int, score: float | None, parts: dict[str, Any]) -> None:
        generators = from_all_ranks(generator_states())
        problem = None
        cause = None
        if own_rank() == 0:
            try:
                contents = contents_of({**parts, "step": step, "score": score}, generators)
                self._store(step, score, contents)
            except Exception as error:  # Whatever it is, the other ranks must not wait for ever.
                problem = str(error) or repr(error)
                cause = error
        # All ranks wait for the file, and fail together.
        problem = from_all_ranks(problem)[0]
        if problem:
            raise CheckpointError(problem) from cause

    def load(
        self,
        which: Literal["last", "best"] | int = "last",
        /,
        *,
        restore_random: bool = False,
        **parts: Any,
    ) -> dict[str, Any]:
        """As `load_checkpoint`, but by default without the generators. Gives `step` and `score`."""
        if isinstance(which, str):
            one_of("which", which, _LINKS)
            path = self.path / f"{which}.pt"
        else:
            path = self._numbered(whole("step", which, 0))
        values = load_checkpoint(path, restore_random=restore_random, **parts)
        self._is_continued = True
        return values

    def resume(self, *, restore_random: bool = True, **parts: Any) -> dict[str, Any] | None:
        """Loads the last checkpoint and its generators, or gives `None` if the run is new."""
        if (self.path / "last.pt").exists():
            return self.load("last", restore_random=restore_random, **parts)
        steps = self._steps()
        if not steps:
            return None
        values = self.load(max(steps), restore_random=restore_random, **parts)
        if own_rank() == 0:  # The first save may have been killed before it made its links.
            self._publish(max(steps), values["score"])
        return values

    def _store(self, step: int, score: float | None, contents: dict[str, Any]) -> None:
        if not self._is_continued and self._holds_a_run():
            raise CheckpointError(
                f"{self.path} holds an earlier run: resume or load it first, or use another folder"
            )
        self._is_continued = True
        write(self._numbered(step), contents)
        self._publish(step, score)
        self._prune(step)

    def _prune(self, step: int) -> None:
        if self._keep is not None:
            steps = sorted(self._steps())
            # A run that went back to an earlier checkpoint has abandoned its later ones.
            abandoned = [other for other in steps if other > step]
            reached = [other for other in steps if other <= step]
            for old in (abandoned + reached)[: -self._keep]:
                self._numbered(old).unlink()
        for leftover in self.path.glob(".*.pt.*partial"):
            leftover.unlink()

    def _publish(self, step: int, score: float | None) -> None:
        """Points `best.pt` and `last.pt` at a step."""
        # In this order, a run that is killed between the two repeats the step and loses no best.
        if score is not None and not math.isnan(score) and self._is_best(score):
            self._link(self._numbered(step), "best.pt")
            self._best_score = score
        self._link(self._numbered(step), "last.pt")

    def _holds_a_run(self) -> bool:
        return bool(self._steps()) or any((self.path / f"{name}.pt").exists() for name in _LINKS)

    def _steps(self) -> list[int]:
        names = (_NUMBERED.fullmatch(file.name) for file in self.path.glob("step-*.pt"))
        return [int(name[1]) for name in names if name]

    def _is_best(self, score: float) -> bool:
        if self._best_score is None and (self.path / "best.pt").exists():
            try:
                self._best_score = read(self.path / "best.pt")["values"].get("score")
            except CheckpointError as error:
                if not is_damage(error):
                    raise
                warn(f"{error}. This step takes its place")
        if self._best_score is None:
            return True
        return score > self._best_score if self._is_higher_better else score < self._best_score

    def _link(self, source: Path, name: str) -> None:
        """A hard link takes no room, and survives both pruning and moving the folder."""
        partial = self.path / f".{name}.partial"
        partial.unlink(missing_ok=True)
        try:
            os.link(source, partial)
        except OSError:  # This file system has no hard links.
            with replacing(self.path / name) as copy, open(source, "rb") as original:
                shutil.copyfileobj(original, copy)
        else:
            os.replace(partial, self.path / name)

    def _numbered(self, step: int) -> Path:
        return self.path / f"step-{step:08}.pt"

    def _record(self, options: Any) -> None:
        """Writes the options to the first free name, unless a file has the same ones already."""
        if dataclasses.is_dataclass(options) and not isinstance(options, type):
            options = dataclasses.asdict(options)
        elif hasattr(options, "_asdict"):
            options = options._asdict()
        values = _as_json(options if isinstance(options, Mapping) else vars(options))
        text = json.dumps(values, indent=2, sort_keys=True).encode() + b"\n"
        for number in count(1):
            path = self.path / ("options.json" if number == 1 else f"options-{number}.json")
            if not path.exists():
                if number > 1:
                    warn(f"this run began with other options; the new ones are in {path}")
                with replacing(path) as file:
                    file.write(text)
            if path.read_bytes() == text:
                return


def _as_json(value: Any) -> Any:
    """As JSON that is the same in every process: sets are sorted, and addresses left out."""
    if isinstance(value, Mapping):
        return {str(key): _as_json(inner) for key, inner in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_as_json, value), key=str)
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, str | int | float | None):
        return value
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))
