"""Whose code is this, the user's or a library's? And does it bring anything in from outside?"""

import re
import sys
import sysconfig
from functools import cache, partial
from pathlib import Path
from types import FunctionType, ModuleType

import xxhash

# The parts of the standard library that bring in nothing from outside the process.
_SELF_CONTAINED = {
    *("abc", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "copyreg"),
    *("dataclasses", "enum", "functools", "heapq", "itertools", "logging", "math", "numbers"),
    *("operator", "random", "re", "thread", "threading", "time", "types", "typing", "warnings"),
}
# Code that uses one of these names reads a file, or reaches what it does not name.
_REACHING_OUT = re.compile(
    "exec|globals|__import__|__globals__|environ|requests|httpx"
    r"|(\w+_)?open|(im)?read|read_\w+|File|decode_image|memmap|from_pretrained"
    "|load(_file|_image|_dataset|mat|txt)?|genfromtxt|from_?file"
)


def outside_name(names: set[str]) -> str | None:
    """One of the names by which code gets at something that no hash covers."""
    return min(filter(_REACHING_OUT.fullmatch, names), default=None)


def outside_package(module: str) -> str | None:
    """The module's package, if it is a standard one that reaches outside the process, like `os`."""
    package = module.partition(".")[0]
    is_standard = release_of(package) == sys.version
    if is_standard and package.lstrip("_") not in _SELF_CONTAINED:
        return package
    return None


def is_users(value: object) -> bool:
    if isinstance(value, FunctionType):
        return not release_of(home_of(value))
    if isinstance(value, type):
        # A class that `make_dataclass` or the like has built names the module that built it.
        return value.__module__ in ("abc", "types") or not release_of(value.__module__)
    return isinstance(value, partial) and is_users(value.func)


def home_of(function: object) -> str:
    """The module that a function was written in. `functools.wraps` overwrites `__module__`."""
    return str(function.__globals__.get("__name__")) if isinstance(function, FunctionType) else ""


def release_of(module: str | None) -> str | None:
    """Tells a module's installed package from its other releases. The user's code has none."""
    package = sys.modules.get((module or "").partition(".")[0])
    return _release_of(package) if package else None


@cache
def _release_of(module: ModuleType) -> str | None:
    package = module.__name__
    places = [*vars(module).get("__path__", ()), vars(module).get("__file__")]
    place = Path(places[0]) if places[0] else None
    if package in sys.stdlib_module_names:
        is_shadowed = place and not place.is_relative_to(sysconfig.get_path("stdlib"))
        return None if is_shadowed else sys.version
    if place is None:
        return None
    # An installer lists the hash of each file. That of an editable package lists none of them.
    records = place.parent.glob("*.dist-info/RECORD")
    for record in sorted(records, key=lambda path: not path.parent.name.startswith(package)):
        lines = record.read_text(errors="replace").splitlines()
        own = [line for line in lines if line.startswith((f"{place.name}/", f"{place.name},"))]
        if own:
            hashed = sorted(line for line in own if ".pyc," not in line)
            return xxhash.xxh3_64_hexdigest("\n".join(hashed).encode())
    return None
