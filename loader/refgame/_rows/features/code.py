"""What can be told of Python code without running it: whose it is, and what it refers to."""

import dis
import sys
import sysconfig
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, ModuleType

import xxhash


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


@lru_cache(4096)
def summary(code: CodeType) -> str:
    """Changes with what the code does, and not with where it stands."""
    constants = [_constant(value) for value in code.co_consts]
    names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    arguments = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
    parts = (code.co_code, code.co_exceptiontable, constants, names, arguments)
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


@lru_cache(4096)
def mentions(code: CodeType) -> list[list[str]]:
    """Each global that the code reads, with the attributes after it: `["torch", "nn", "ReLU"]`."""
    chains: list[list[str]] = []
    for block in blocks_of(code):
        chain: list[str] = []
        for step in dis.get_instructions(block):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                chain = [step.argval]
                chains.append(chain)
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                chain.append(step.argval)
            elif step.opname != "EXTENDED_ARG":
                chain = []
    return chains


def imports(code: CodeType) -> list[str]:
    """The modules that the code imports as it runs."""
    steps = (step for block in blocks_of(code) for step in dis.get_instructions(block))
    return [step.argval for step in steps if step.opname == "IMPORT_NAME"]


def blocks_of(code: CodeType) -> list[CodeType]:
    """The code, and that of the functions and comprehensions in it."""
    blocks = [code]
    for value in code.co_consts:
        if isinstance(value, CodeType):
            blocks += blocks_of(value)
    return blocks


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return summary(value)
    if isinstance(value, frozenset):  # Its order differs between processes.
        return sorted(map(ascii, value))
    return value
