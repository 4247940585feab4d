"""What Python code does and refers to, as far as its bytecode tells."""

import builtins
import dis
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType

import xxhash


@lru_cache(4096)
def summary(code: CodeType) -> str:
    """Changes with what the code does, and not with where it stands."""
    constants = [_constant(value) for value in code.co_consts]
    names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    arguments = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
    parts = (code.co_code, code.co_exceptiontable, constants, names, arguments)
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def closure_of(function: FunctionType) -> Iterator[object]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name != "__class__":  # For `super()`. The class is met through its instance.
            with suppress(ValueError):  # The variable is not set yet.
                yield cell.cell_contents


def globals_of(function: FunctionType) -> Iterator[object]:
    """The globals that a function reads. Of a Python module, that is only what it names there."""
    for first, *attributes in _mentions(function.__code__):
        value = function.__globals__.get(first, vars(builtins).get(first))
        for name in attributes:
            if not isinstance(value, ModuleType) or name not in vars(value):
                break
            value = vars(value)[name]
        yield value


def names_in(code: CodeType) -> set[str]:
    """Of globals, attributes and imports."""
    return {name for block in _blocks_of(code) for name in block.co_names}


@lru_cache(4096)
def _mentions(code: CodeType) -> list[list[str]]:
    """Each global that the code reads, with the attributes after it: `["torch", "nn", "ReLU"]`."""
    chains: list[list[str]] = []
    for block in _blocks_of(code):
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
    steps = (step for block in _blocks_of(code) for step in dis.get_instructions(block))
    return [step.argval for step in steps if step.opname == "IMPORT_NAME"]


def _blocks_of(code: CodeType) -> list[CodeType]:
    """The code, and that of the functions and comprehensions in it."""
    blocks = [code]
    for value in code.co_consts:
        if isinstance(value, CodeType):
            blocks += _blocks_of(value)
    return blocks


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return summary(value)
    if isinstance(value, frozenset):  # Its order differs between processes.
        return sorted(map(ascii, value))
    return value
