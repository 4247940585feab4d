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
from .._runtime.files import replacing
from .._runtime.signals import handlers_deferred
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
    with handlers_deferred():  # One that saves too must come last, as its state is the newer.
        write(Path(path).expanduser(), pack(parts, [generator_states()]))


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
    tensors = {name: v for name, v in saved["values"].items() if isinstance(v, torch.Tensor)}
    states = saved["states"] | tensors
    if absent := sorted(stateful.keys() - states.keys()):
        raise CheckpointError(f"{path} has no state for {absent}, only for {list(states)}")
    for name, part in stateful.items():
        try:
            _restore(part, states[name])
        except (RuntimeError, ValueError, KeyError, TypeError) as error:
            raise CheckpointError(f"{name} in {path} does not fit: {error}") from error
    if restore_random:
        restore_generators(saved["random"], own_rank())
    return defaults | dict(saved["values"])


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
                f"lists and dicts of those. {_reason(error)}"
            ) from error
        except (OSError, RuntimeError) as error:
            # torch reports a failed write as an error of its own.
            cause = error if isinstance(error, OSError) else error.__context__
            if pause is None or getattr(cause, "errno", None) not in _PASSING_ERRORS:
                raise CheckpointError(f"cannot write {path}: {cause or error}") from error
            time.sleep(pause)
        else:
            return


def read_any(path: Path) -> Any:
    try:
        return torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # A damaged archive raises many kinds.
        raise CheckpointError(f"cannot read {path}: {_reason(error)}") from error


def is_damage(error: CheckpointError) -> bool:
    """As against a newer version or a failing disk. A file cut short makes torch seek amiss."""
    cause = error.__cause__
    return cause.errno == errno.EINVAL if isinstance(cause, OSError) else cause is not None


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


def _has_state(part: object) -> bool:
    return hasattr(part, "state_dict") or isinstance(part, torch.Generator)


def _is_restored(part: object) -> bool:
    return _has_state(part) or isinstance(part, torch.Tensor)


def _holds_restorable(value: object) -> bool:
    inner = list(value.values()) if isinstance(value, Mapping) else value
    return isinstance(inner, list | tuple) and any(
        _is_restored(one) or _holds_restorable(one) for one in inner
    )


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
    """NumPy's scalars slip in through metrics, and `weights_only` refuses them."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        changed = copy.copy(value)  # Keeps a module's `_metadata`.
        for key, inner in value.items():
            changed[key] = _plain(inner)
        return changed
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def _reason(error: Exception) -> str:
    """torch's own message advises loading without `weights_only`."""
    _, found, rest = str(error).partition("Unsupported global: GLOBAL ")
    if found:
        return f"It holds a {rest.split()[0]}"
    if "weights_only" in str(error) or isinstance(error, EOFError | LookupError):
        return "It is damaged, or holds more than tensors and plain values"
    return str(error).partition("\n")[0]
