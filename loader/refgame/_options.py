"""Checks for the values that users pass."""

import math
import re
from collections.abc import Collection
from numbers import Integral, Real

from ._errors import OptionError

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


def finite(name: str, value: object) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        return float(value)
    raise OptionError(f"{name} must be a finite number; got {value!r}")


def instance_of(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise OptionError(f"{name} must be a {kind.__name__}; got {value!r}")


def byte_count(name: str, value: object) -> int:
    """Reads a number of bytes, or a text such as "2GB" or "512MiB"."""
    if isinstance(value, str):
        if match := _SIZE.fullmatch(value):
            number, prefix, binary = match.groups()
            power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
            return int(float(number) * (1024 if binary else 1000) ** power)
    elif isinstance(value, Real) and finite(name, value) >= 0:
        return int(float(value))
    raise OptionError(f"{name} must be a number of bytes or a size such as '2GB'; got {value!r}")


def set_fields(frozen: object, **values: object) -> None:
    """Stores checked values on a frozen dataclass."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
