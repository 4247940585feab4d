"""Counts and copies models' weights."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from .._errors import OptionError, some
from .._text import PathLike
from ._checkpoint import checked, is_checkpoint, read_any

# What DistributedDataParallel, DataParallel and torch.compile put before each name.
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")


class Matched(NamedTuple):
    """What `load_matching` did.

    Example:
        from refgame import train

        matched = train.load_matching(torch.nn.Linear(8, 4), torch.nn.Linear(2, 4))
        assert matched.loaded == ["bias"]
        assert matched.missing == ["weight"]
    """

    loaded: list[str]
    """The model's entries that were copied."""
    skipped: dict[str, str]
    """The source's entries that were not, each with the reason."""
    missing: list[str]
    """The model's entries that keep their values."""


def count_parameters(model: nn.Module, *, trainable: bool = False) -> int:
    """Shared parameters count once. With `trainable`, frozen ones do not count."""
    return sum(p.numel() for p in model.parameters() if p.requires_grad or not trainable)


def load_matching(
    model: nn.Module, source: nn.Module | Mapping[str, Any] | PathLike, *, part: str = "model"
) -> Matched:
    """Copies what fits by name and shape. It is an error if nothing does.

    A path is a saved state dict, or a checkpoint that has the weights under the name `part`.
    """
    own = model.state_dict()
    given = _weights_of(source, part)
    by_bare_name = {_WRAPPERS.sub("", name): name for name in own}
    fitting = {}
    skipped = {}
    for name, value in given.items():
        # An exact name comes first, since a model may have a part called `module`.
        match = name if name in own else by_bare_name.get(_WRAPPERS.sub("", name))
        is_taken = match != name and (match in given or match in fitting)
        if match is None or is_taken:
            skipped[name] = "the model has no such entry"
        elif _shape(value) != _shape(own[match]):
            skipped[name] = f"its shape is {_shape(value)}, and the model's is {_shape(own[match])}"
        else:
            fitting[match] = value
    if not fitting:
        raise OptionError(f"nothing fits: the source has {some(given)}, and the model {some(own)}")
    model.load_state_dict(own | fitting)
    return Matched(list(fitting), skipped, [name for name in own if name not in fitting])


def _weights_of(source: object, part: str) -> Mapping[str, Any]:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        source = read_any(path)
        if is_checkpoint(source):
            saved = checked(source, path)
            parts = saved["states"] | saved["values"]
            if part not in parts:
                raise OptionError(f"{path} has no part {part!r}, only {some(parts, 20)}: pass part")
            source = parts[part]
    if isinstance(source, nn.Module):
        return source.state_dict()
    if not isinstance(source, Mapping):
        raise OptionError(f"expected a model or a state dict; got a {type(source).__name__}")
    return source


def _shape(value: object) -> list[int] | None:
    return list(value.shape) if isinstance(value, torch.Tensor) else None
