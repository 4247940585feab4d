"""Hashes functions, classes and Python modules.

The user's are followed to all that they name. An installed library goes by its release, and is
entered only far enough to notice a patch.
"""

from functools import partial
from types import BuiltinFunctionType, FunctionType, ModuleType

import torch

from .code import closure_of, globals_of, imports, names_in, summary
from .origins import home_of, is_users, outside_name, outside_package, release_of
from .walk import SCALARS, Walk

# An instance shows what these have done.
_BUILDING = ("__init__", "__setstate__")
# Python and Dynamo leave these on a class as they go.
_NOTES = ("_abc_impl", "___needs_generation_tag_patch")


def visit_python_module(walk: Walk, module: ModuleType) -> None:
    walk.note_use(outside_package(module.__name__))
    if release_of(module.__name__) and type(module) is ModuleType:
        walk.write(module.__name__, release_of(module.__name__))
    else:
        walk.follow(*(pair for pair in vars(module).items() if not _is_special(pair[0])))
        if type(module) is not ModuleType or "__getattr__" in vars(module):
            walk.miss(f"the module {module.__name__}")


def visit_class_to_call(walk: Walk, kind: type) -> None:
    """Code that names a class may make instances as it runs, so `__init__` counts too."""
    walk.note_use(outside_package(kind.__module__))
    visit_class(walk, kind)
    constructors = (vars(base).get("__init__") for base in kind.__mro__)
    walk.follow(*filter(is_users, constructors))


def visit_class(walk: Walk, kind: type) -> None:
    if is_users(type(kind)):
        walk.follow(type(kind))
    for base in kind.__mro__:
        walk.write(base.__qualname__, release_of(base.__module__))
        if base in walk.entered:
            continue
        walk.entered.add(base)
        visit = walk.follow if is_users(base) else partial(_in_library, walk)
        for name, member in sorted(vars(base).items()):
            is_code = callable(member) or isinstance(member, classmethod)
            if name in _BUILDING or name in _NOTES or (_is_special(name) and not is_code):
                continue
            walk.write(name)
            visit(member)


def visit_function(walk: Walk, function: FunctionType) -> None:
    compiled_from = vars(function).get("_torchdynamo_orig_callable")
    if compiled_from and home_of(function).startswith("torch._dynamo"):
        walk.follow(compiled_from)
        return
    walk.follow(function.__defaults__, function.__kwdefaults__, vars(function))
    walk.follow(*closure_of(function))
    if is_users(function):
        _users_code(walk, function)
    else:
        walk.note_use(outside_package(home_of(function)))
        walk.note_use(outside_name({function.__name__}))
        _in_library(walk, function)


def _users_code(walk: Walk, function: FunctionType) -> None:
    code = function.__code__
    walk.write(summary(code))
    walk.note_use(outside_name(names_in(code)))
    for name in imports(code):
        walk.note_use(outside_package(name))
        walk.write(release_of(name))
        if not release_of(name):
            walk.miss(f"an import of {name} in {function.__qualname__}")
    walk.follow(*globals_of(function))


def visit_builtin(walk: Walk, function: BuiltinFunctionType) -> None:
    home = function.__module__
    walk.write(function.__qualname__, release_of(home))
    if not isinstance(function.__self__, ModuleType):
        walk.follow(function.__self__)
    if function in (eval, input):  # As names, these two are also a module's own.
        walk.note_use(function.__name__)
    if home:
        walk.note_use(outside_package(home))
        if not release_of(home):
            walk.miss(f"the compiled code of {home}")


def _in_library(walk: Walk, value: object, *, enter: bool = True) -> None:
    """A library's member, as far as a patch would show. Its caches and registries come and go.

    Without `enter`, a function counts only by its name. That ends the walk at a file's edge.
    """
    if isinstance(value, staticmethod | classmethod):
        value = value.__func__
    if isinstance(value, property):
        value = value.fget
    if type(value) in (*SCALARS, torch.Tensor) or is_users(value):
        walk.follow(value)
    elif isinstance(value, FunctionType) and enter:
        walk.write(summary(value.__code__), release_of(home_of(value)))
        if value in walk.entered:
            return
        walk.entered.add(value)
        for inner in closure_of(value):
            _in_library(walk, inner)
        for inner in globals_of(value):
            _in_library(walk, inner, enter=home_of(inner) == home_of(value))
    elif isinstance(value, FunctionType | BuiltinFunctionType | type):
        walk.write(value.__qualname__)


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")
