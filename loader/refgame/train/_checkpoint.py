"""One file with all that a run needs to go on.

Version 1 is a `torch.save` dict of `version`, `states` (by part), `values` (by name) and `random`
(by rank). It is loaded with `weights_only`, so each save is read back to see that it can be.
"""

import copy
import errno
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tenacity
import torch

from .._errors import RefgameError
from .._runtime.files import replacing
from .._runtime.signals import handlers_deferred
from .._text import PathLike
from ._random import generator_states, restore_generators
from ._ranks import own_rank

VERSION = 1
_TEMPORARY_ERRORS = (errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ETIMEDOUT)
_SECONDS_BEFORE_RETRIES = (0.1, 1, 5)


class CheckpointError(RefgameError):
    """A checkpoint cannot be written or read, or does not fit what it is loaded into.

    Example:
        from refgame import train

        try:
            train.load_checkpoint("absent.pt")
        except train.CheckpointError as error:
            print(error)
    """


def save_checkpoint(path: PathLike, /, **parts: Any) -> None:
    """Saves anything with a `state_dict`, plain values, and the global random generators.

    The file is replaced whole or not at all.
    """
    # A signal handler that saves too has the newer state, so it must write after us.
    with handlers_deferred():
        write(Path(path).expanduser(), contents_of(parts, [generator_states()]))


def load_checkpoint(
    path: PathLike, /, *, restore_random: bool = True, **parts: Any
) -> dict[str, Any]:
    """Restores the given parts, and the random generators. Parts left out stay as they are.

    A tensor, such as a lone parameter, is restored in place.

    Returns:
        The saved plain values, with tensors on the CPU. A plain value given here is a default.
    """
    saved = read(Path(path).expanduser())
    stateful = {name: part for name, part in parts.items() if _is_restored(part)}
    defaults = {name: part for name, part in parts.items() if name not in stateful}
    for name, default in defaults.items():
        if name in saved["states"] or _holds_restorable(default):
            raise CheckpointError(
                f"{name} is a {type(default).__name__}, which nothing can be restored into: "
                "pass each model, optimizer or tensor itself, under its own name"
            )
    states = dict(saved["states"])
    for name, value in saved["values"].items():
        if isinstance(value, torch.Tensor):
            states[name] = value
    absent = sorted(stateful.keys() - states.keys())
    if absent:
        raise CheckpointError(f"{path} has no state for {absent}, only for {list(states)}")
    for name, part in stateful.items():
        try:
            _restore(part, states[name])
        except (RuntimeError, ValueError, KeyError, TypeError) as error:
            raise CheckpointError(f"{name} in {path} does not fit: {error}") from error
    if restore_random:
        restore_generators(saved["random"], own_rank())
    return defaults | dict(saved["values"])


def contents_of(parts: Mapping[str, Any], generators: list[dict[str, Any]]) -> dict[str, Any]:
    """What a checkpoint's file holds. `generators` has the random states of each rank."""
    states = {}
    values = {}
    for name, part in parts.items():
        if isinstance(part, torch.Generator):
            states[name] = part.get_state()
        elif hasattr(part, "state_dict"):
            states[name] = _plain(part.state_dict())
        else:
            values[name] = _plain(part)
    return {"version": VERSION, "states": states, "values": values, "random": generators}


def write(path: Path, contents: dict[str, Any]) -> None:
    try:
        _write_and_read_back(path, contents)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise CheckpointError(
            f"{path} was not written: parts must hold only tensors, numbers, texts, and "
            f"lists and dicts of those. {_reason(error)}"
        ) from error
    except (OSError, RuntimeError) as error:
        raise CheckpointError(f"cannot write {path}: {_system_error(error) or error}") from error


def _system_error(error: BaseException) -> OSError | None:
    """torch reports a failed write as a `RuntimeError`, with the system's error behind it."""
    cause = error.__context__ if isinstance(error, RuntimeError) else error
    return cause if isinstance(cause, OSError) else None


def _is_temporary(error: BaseException) -> bool:
    cause = _system_error(error)
    return cause is not None and cause.errno in _TEMPORARY_ERRORS


@tenacity.retry(
    retry=tenacity.retry_if_exception(_is_temporary),
    wait=tenacity.wait_chain(*map(tenacity.wait_fixed, _SECONDS_BEFORE_RETRIES)),
    stop=tenacity.stop_after_attempt(1 + len(_SECONDS_BEFORE_RETRIES)),
    reraise=True,
)
def _write_and_read_back(path: Path, contents: dict[str, Any]) -> None:
    with replacing(path) as file:
        torch.save(contents, file)
        file.flush()
        # What `weights_only` refuses must fail now, and not when the run is to resume.
        torch.load(file.name, "cpu", weights_only=True, mmap=True)


def read_any(path: Path) -> Any:
    try:
        return torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # A damaged archive raises many kinds.
        raise CheckpointError(f"cannot read {path}: {_reason(error)}") from error


def is_damage(error: CheckpointError) -> bool:
    """Whether the file itself is broken, and not just too new or on a failing disk."""
    cause = error.__cause__
    if isinstance(cause, OSError):
        return cause.errno == errno.EINVAL  # In a file cut short, torch seeks before the start.
    return cause is not None


def is_checkpoint(saved: object) -> bool:
    return isinstance(saved, dict) and {"version", "states", "values", "random"} <= saved.keys()


def read(path: Path) -> dict[str, Any]:
    return checked(read_any(path), path)


def checked(saved: Any, path: Path) -> dict[str, Any]:
    if not is_checkpoint(saved):
        raise CheckpointError(
            f"{path} is not from save_checkpoint; for bare weights, use load_matching"
        )
    if saved["version"] > VERSION:
        raise CheckpointError(f"{path} has version {saved['version']}, which needs a newer refgame")
    return dict(saved)


def _is_restored(part: object) -> bool:
    """Whether loading changes this part in place. Any other part is a plain value."""
    return hasattr(part, "state_dict") or isinstance(part, torch.Generator | torch.Tensor)


def _holds_restorable(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return False
    return any(_is_restored(inner) or _holds_restorable(inner) for inner in value)


def _restore(part: Any, state: Any) -> None:
    if isinstance(part, torch.Generator):
        part.set_state(state)
    elif not isinstance(part, torch.Tensor):
        part.load_state_dict(state)
    elif getattr(state, "shape", None) == part.shape and torch.can_cast(state.dtype, part.dtype):
        part.detach().copy_(state.detach())
    else:
        raise ValueError(f"it is not a tensor of the shape {list(part.shape)} for {part.dtype}")


def _plain(value: Any) -> Any:
    """Makes Python's numbers of NumPy's, which metrics often are and `weights_only` refuses."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        changed = copy.copy(value)  # Keeps a module's `_metadata`.
        for key, inner in value.items():
            changed[key] = _plain(inner)
        return changed
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value


def _reason(error: Exception) -> str:
    """Replaces torch's own message, which advises the unsafe `weights_only=False`."""
    _, found, rest = str(error).partition("Unsupported global: GLOBAL ")
    if found:
        return f"It holds a {rest.split()[0]}"
    if "weights_only" in str(error) or isinstance(error, EOFError | LookupError):
        return "It is damaged, or holds more than tensors and plain values"
    return str(error).partition("\n")[0]
