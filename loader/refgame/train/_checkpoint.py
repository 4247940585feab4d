"""One file with all that a run needs to go on."""

import copy
import errno
import pickle
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._errors import RefgameError
from .._system.files import replacing
from .._text import PathLike
from ._random import generator_states, restore_generators
from ._ranks import own_rank

VERSION = 1
_PASSING_ERRORS = (errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ETIMEDOUT)
_SECONDS_BEFORE_RETRIES = (0.1, 1, 5)


class CheckpointError(RefgameError):
    """A checkpoint cannot be written or read, or does not fit what it is loaded into."""


def save_checkpoint(path: PathLike, /, **parts: Any) -> None:
    """Saves anything with a `state_dict`, plain values, and the global random generators.

    The file is replaced whole or not at all.
    """
    write(Path(path), pack(parts, [generator_states()]))


def load_checkpoint(
    path: PathLike, /, *, restore_random: bool = True, **parts: Any
) -> dict[str, Any]:
    """Restores the given parts, and the random generators. Parts left out stay as they are.

    Returns:
        The saved plain values, with tensors on the CPU. A plain value given here is a default.
    """
    saved = read(Path(path))
    stateful = {name: part for name, part in parts.items() if _has_state(part)}
    if absent := sorted(stateful.keys() - saved["states"].keys()):
        raise CheckpointError(f"{path} has no state for {absent}, only for {list(saved['states'])}")
    for name, part in stateful.items():
        load = part.set_state if isinstance(part, torch.Generator) else part.load_state_dict
        try:
            load(saved["states"][name])
        except (RuntimeError, ValueError, KeyError) as error:
            raise CheckpointError(f"{name} in {path} does not fit: {error}") from error
    if restore_random:
        restore_generators(saved["random"], own_rank())
    return {name: part for name, part in parts.items() if name not in stateful} | dict(
        saved["values"]
    )


def pack(parts: Mapping[str, Any], generators: list[dict[str, Any]]) -> dict[str, Any]:
    states, values = {}, {}
    for name, part in parts.items():
        if _has_state(part):
            state = part.get_state() if isinstance(part, torch.Generator) else part.state_dict()
            states[name] = _plain(state)
        else:
            values[name] = _plain(part)
    return {"version": VERSION, "states": states, "values": values, "random": generators}


def write(path: Path, contents: dict[str, Any]) -> None:
    for pause in (*_SECONDS_BEFORE_RETRIES, None):
        try:
            with replacing(path) as file:
                torch.save(contents, file)
                file.flush()
                # What `weights_only` refuses must fail now, and not when the run is to resume.
                torch.load(file.name, "cpu", weights_only=True, mmap=True)
        except (pickle.PickleError, AttributeError, TypeError) as error:
            raise CheckpointError(
                f"{path} was not written: parts must hold only tensors, numbers, texts, and "
                f"lists and dicts of those. {_refused_type(error)}"
            ) from error
        except (OSError, RuntimeError) as error:
            # torch reports a failed write as an error of its own.
            cause = error if isinstance(error, OSError) else error.__context__
            if pause is None or getattr(cause, "errno", None) not in _PASSING_ERRORS:
                raise CheckpointError(f"cannot write {path}: {cause or error}") from error
            time.sleep(pause)
        else:
            return


def read(path: Path) -> dict[str, Any]:
    try:
        saved = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # A damaged archive raises many kinds.
        raise CheckpointError(f"cannot read {path}: {_refused_type(error)}") from error
    if not isinstance(saved, dict) or not {"version", "states", "values", "random"} <= saved.keys():
        raise CheckpointError(
            f"{path} is not from save_checkpoint; for bare weights, use load_matching"
        )
    if saved["version"] > VERSION:
        raise CheckpointError(f"{path} has version {saved['version']}, which needs a newer refgame")
    return saved


def _has_state(part: object) -> bool:
    return hasattr(part, "state_dict") or isinstance(part, torch.Generator)


def _plain(value: Any) -> Any:
    """NumPy's scalars slip in through metrics, and `weights_only` refuses them."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        changed = copy.copy(value)  # Keeps a module's `_metadata`.
        for key, inner in value.items():
            changed[key] = _plain(inner)
        return changed
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def _refused_type(error: Exception) -> str:
    """torch's message goes on to advise loading without `weights_only`."""
    _, found, rest = str(error).partition("Unsupported global: GLOBAL ")
    return f"It holds a {rest.split()[0]}" if found else str(error).partition("\n")[0]
