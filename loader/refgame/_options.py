"""Checks for the values that users pass."""

import math
import re
import sys
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import Ints
from ._errors import OptionError, TooLarge

_LARGEST_SIDE = 16_384
MOST_THREADS = 4096
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def one_of(name: str, value: object, choices: Collection[object]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def whole(name: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= least and (most is None or number <= most):
            return number
    span = f"of at least {least}" if most is None else f"from {least} to {most}"
    raise OptionError(f"{name} must be a whole number {span}; got {value!r}")


def count(name: str, value: object, most: int = 2**63 - 1) -> int:
    """A positive number of things, which by default must fit NumPy's integers."""
    number = whole(name, value, 1)
    if number > most:
        raise TooLarge(f"{name} may be at most {most:,}; got {number}")
    return number


def finite(name: str, value: object) -> float:
    if isinstance(value, Real) and not isinstance(value, bool):
        try:
            if math.isfinite(value):
                return float(value)
        except OverflowError:
            raise TooLarge(f"{name} may be at most {sys.float_info.max:.1e}") from None
    raise OptionError(f"{name} must be a finite number; got {value!r}")


def instance_of(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise OptionError(f"{name} must be a {kind.__name__}; got {value!r}")


def byte_count(name: str, value: object) -> int:
    """Reads a number of bytes, or a text such as "2GB" or "512MiB"."""
    if isinstance(value, str):
        match = _SIZE.fullmatch(value)
        if match:
            number, prefix, binary = match.groups()
            base = 1024 if binary else 1000
            power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
            return int(finite(name, float(number) * base**power))
    elif isinstance(value, Real) and finite(name, value) >= 0:
        return int(float(value))
    raise OptionError(f"{name} must be a number of bytes or a size such as '2GB'; got {value!r}")


def set_fields(frozen: object, **values: object) -> None:
    """Stores checked values on a frozen dataclass."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)


def probability(name: str, value: object) -> float:
    number = finite(name, value)
    if not 0 <= number <= 1:
        raise OptionError(f"{name} must be a probability from 0 to 1; got {value!r}")
    return number


def sides(name: str, given: object) -> tuple[int, ...]:
    """Reads one side, or a height and a width."""
    # torchvision reads `[n]` as the shorter side, so that form would be ambiguous.
    if isinstance(given, list | tuple) and len(given) == 1:
        raise OptionError(f"{name} takes one value or 2; got {given!r}")
    return tuple(whole(name, side, 1, _LARGEST_SIDE) for side in spread(name, given, 2))


def spread(name: str, given: Any, count: int) -> list[object]:
    """Reads one value for all `count` places, or one for each."""
    plain = given.tolist() if hasattr(given, "tolist") else given
    values = list(plain) if isinstance(plain, list | tuple) else [plain]
    if len(values) not in (1, count):
        expected = "one value" if count == 1 else f"one value or {count}"
        raise OptionError(f"{name} takes {expected}; got {given!r}")
    return values * (count // len(values))


def as_array(name: str, given: Any) -> NDArray[Any]:
    try:
        # A torch tensor may lie on a GPU or have a gradient, which NumPy refuses.
        return np.asarray(given.numpy(force=True) if hasattr(given, "detach") else given)
    except (TypeError, ValueError) as error:
        raise OptionError(f"{name} must be an array: {error}") from error


def item_numbers(name: str, given: Any, count: int) -> Ints:
    """Reads item numbers of any shape, or a mask over all `count` items."""
    array = as_array(name, given)
    if array.dtype == bool and array.shape == (count,):
        return np.flatnonzero(array)
    if array.size and array.dtype.kind not in "iu":
        raise OptionError(
            f"{name} must be item numbers, or a mask of shape [{count}]; "
            f"got {array.dtype} of shape {list(array.shape)}"
        )
    outside = array[(array < 0) | (array >= count)]
    if outside.size:
        raise OptionError(f"{name} holds {outside[0]}, but items are from 0 to {count - 1}")
    return array.astype(np.int64)
