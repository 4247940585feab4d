"""One family of errors, and one kind of warning."""

import os
import sys
import warnings
from collections.abc import Collection
from itertools import islice


class RefgameError(Exception):
    """The base of every error that refgame raises.

    Example:
        try:
            rg.Catalog.open("no/such/folder")
        except rg.RefgameError as error:
            print(error)
    """


class OptionError(RefgameError, ValueError):
    """An argument is invalid, or asks for a game that the data cannot supply."""


class TooLarge(OptionError, MemoryError, OverflowError):
    """An argument is past a limit.

    It is also a `MemoryError` and an `OverflowError`, which going on with it would have raised.
    """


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
    """The machine has too little memory just now."""


class ReadFault(ResourceError, DataError):
    """Storage fails just now. This is no `OSError`, as readers take those for a bad file."""


class OutputError(RefgameError, OSError):
    """A file cannot be written. It is also the system's own error, such as `PermissionError`."""

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"

    def __reduce__(self) -> tuple[object, ...]:
        return output_error, (self.errno, self.strerror, self.filename)


def output_error(number: int | None, reason: str, path: str) -> OutputError:
    """An `OutputError` that is also the subclass of `OSError` that Python has for this number."""
    system_type = type(OSError(number, reason))
    both = type("OutputError", (OutputError, system_type), {})
    error: OutputError = both(number, reason, path)
    return error


class StateError(RefgameError, ValueError):
    """A saved state is damaged, or belongs to other data or rules."""


class BackendError(RefgameError, RuntimeError):
    """A device or back end that was asked for is missing or does not work."""


class ServiceError(RefgameError, RuntimeError):
    """The batch service refuses a request, or no replica gives a sound reply."""


class RefgameWarning(UserWarning):
    """Something was left out or replaced, and the work went on.

    Example:
        import warnings

        warnings.simplefilter("error", rg.RefgameWarning)  # Stop there instead.
    """


def warn(message: str) -> None:
    """Warns at the first caller outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level += 1
    warnings.warn(message, RefgameWarning, stacklevel=level)


def some(names: Collection[str], limit: int = 5) -> str:
    """Quotes the first few names for a message, and counts the rest."""
    shown = ", ".join(repr(name) for name in islice(names, limit))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
