"""One family of errors, and one kind of warning."""

import os
import sys
import warnings
from collections.abc import Collection
from itertools import islice


class RefgameError(Exception):
    """The base of every error that refgame raises."""


class OptionError(RefgameError, ValueError):
    """An argument is invalid, or asks for a game that the data cannot supply."""


class TooLarge(OptionError, MemoryError, OverflowError):
    """An argument is past a limit. It is also what Python would raise for that further on."""


class DataError(RefgameError):
    """A data set, or a file that describes one, is missing or malformed."""


class ImageError(DataError):
    """An image cannot be read or decoded."""

    def __init__(self, message: str, record: int | None = None) -> None:
        super().__init__(message)
        self._record = record


class ResourceError(RefgameError):
    """The machine lacks memory or descriptors, or its storage fails. Trying again may work."""


class OutOfMemory(ResourceError, MemoryError):
    pass


class ReadFault(ResourceError, DataError):
    """Not an `OSError`, which readers take for a bad file."""


class OutputError(RefgameError, OSError):
    """A file cannot be written. It is also the system's own error, such as `PermissionError`."""

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"

    def __reduce__(self) -> tuple[object, ...]:
        return output_error, (self.errno, self.strerror, self.filename)


def output_error(number: int | None, reason: str, path: str) -> OutputError:
    kind = type(OSError(number, reason))  # Python picks the subclass by the number.
    error: OutputError = type("OutputError", (OutputError, kind), {})(number, reason, path)
    return error


class StateError(RefgameError, ValueError):
    """A saved state is damaged, or belongs to other data or rules."""


class BackendError(RefgameError, RuntimeError):
    """A device or back end that was asked for is missing or does not work."""


class ServiceError(RefgameError, RuntimeError):
    """The batch service refuses a request, or no replica gives a sound reply."""


class RefgameWarning(UserWarning):
    """Something was left out or replaced, and the work went on."""


def warn(message: str) -> None:
    """Warns at the first caller outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RefgameWarning, stacklevel=level)


def some(names: Collection[str], limit: int = 5) -> str:
    """Quotes the first few names for a message, and counts the rest."""
    shown = ", ".join(repr(name) for name in islice(names, limit))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
