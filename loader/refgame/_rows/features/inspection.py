"""Hashes all that a model's outputs can depend on, and says what of that it cannot see.

It follows every reference from the model: attributes, hooks, classes, closures, defaults, and the
globals that code names. An installed library goes by its release, and is entered only far enough to
notice a patch. Whatever fits no rule here is unseen.
"""

import builtins
import copyreg
import logging
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
import xxhash
from torch import nn
from torch.utils.hooks import RemovableHandle

from .code import blocks_of, imports, mentions, release_of, summary

# Far more than the largest models have. Beyond it, a model refers to a whole program.
_MOST_VALUES = 1_000_000
_SCALARS = (types.NoneType, types.EllipsisType, bool, int, float, complex, str, bytes, torch.dtype)
_WITHOUT_EFFECT = (logging.Logger, RemovableHandle)
_OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
_DESCRIPTORS = (
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
)
# The parts of the standard library that bring in nothing from outside the process.
_SELF_CONTAINED = {
    *("abc", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "copyreg"),
    *("dataclasses", "enum", "functools", "heapq", "itertools", "logging", "math", "numbers"),
    *("operator", "random", "re", "thread", "threading", "time", "types", "typing", "warnings"),
}
# Code that uses one of these names reads a file, or reaches what it does not name.
_REACHING_OUT = {
    *("exec", "globals", "__import__", "__globals__", "requests", "httpx"),
    *("open", "read", "read_text", "read_bytes", "read_csv", "read_image", "imread", "File"),
    *("load", "load_file", "loadtxt", "genfromtxt", "fromfile", "from_file", "memmap"),
    *("from_pretrained", "safe_open"),
}
# An instance shows what these have done. The last two are notes that Python and Dynamo take.
_BUILDING = ("__init__", "__setstate__", "_abc_impl", "___needs_generation_tag_patch")
_FORWARD_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
# What every module has, and what compiling one adds. None of it is a setting.
_BOOKKEEPING = {
    *(vars(nn.Module()).keys() - {"training"}),
    *("_compiled_call_impl", "_compile_kwargs", "_is_torch_compile"),
}


class Inspection:
    """One look at some objects. Equal objects give equal hashes, in any process."""

    def __init__(self, *roots: object) -> None:
        self.unseen: str | None = None
        """The first thing that the hashes do not cover."""
        self._whole = xxhash.xxh3_128()
        self._weights = xxhash.xxh3_128()
        # The values are held, so that no other gets the id of one.
        self._met: dict[int, tuple[int, object]] = {}
        self._entered: set[object] = set()
        self._queue = deque(roots)
        self._queue.append(torch.get_default_dtype())
        for name in _FORWARD_HOOKS:
            self._queue.append(tuple(getattr(nn.modules.module, f"_global{name}").values()))

        for _ in range(_MOST_VALUES):
            if not self._queue:
                break
            value = self._queue.popleft()
            try:
                self._visit(value)
            except Exception:  # An object may raise anything when asked for its state.
                self._miss(f"a {type(value).__name__}")
        if self._queue:
            self._miss(f"more than {_MOST_VALUES:,} values")
        self.whole = self._whole.hexdigest()
        self.weights = self._weights.hexdigest()
        """Of the tensors, arrays and floats alone."""

    def has_met(self, value: object) -> bool:
        return id(value) in self._met

    def _write(self, *facts: object) -> None:
        self._whole.update(ascii(facts).encode())

    def _follow(self, *values: object) -> None:
        self._write(len(values))
        self._queue.extend(values)

    def _miss(self, what: str) -> None:
        self.unseen = self.unseen or what

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind in _SCALARS:
            self._write(value)
            if kind is float:
                self._weights.update(value.hex().encode())
        elif kind is tuple:  # Whether equal tuples are one object is up to Python.
            self._follow(*value)
        elif self.has_met(value):
            self._write("again", self._met[id(value)][0])
        else:
            self._met[id(value)] = (len(self._met), value)
            self._write(kind.__name__)
            self._visit_new(value)

    def _visit_new(self, value: Any) -> None:
        kind = type(value)
        if kind is list:
            self._follow(*value)
        elif kind in (dict, types.MappingProxyType):
            self._follow(*value.items())
        elif kind in (set, frozenset):
            self._follow(*sorted(value, key=ascii))
        elif isinstance(value, torch.Tensor):
            self._tensor(value)
        elif kind is np.ndarray and not value.dtype.hasobject:
            self._numbers((value.dtype, value.shape), value.tobytes())
        elif isinstance(value, nn.Module):
            self._torch_module(value)
        elif isinstance(value, ModuleType):
            self._python_module(value)
        elif isinstance(value, type):
            self._require_self_contained(value.__module__)
            self._class(value)
            self._follow(*filter(_is_users, (vars(k).get("__init__") for k in value.__mro__)))
        elif isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, types.BuiltinFunctionType):
            self._builtin(value)
        elif isinstance(value, _DESCRIPTORS):
            self._write(value.__qualname__)
        elif isinstance(value, _OPERATORS) and str(value).startswith("aten."):
            self._write(str(value))
        elif _wrapped_by(value) is not None:
            self._follow(_wrapped_by(value))
        elif not isinstance(value, _WITHOUT_EFFECT):
            self._object(value)

    def _numbers(self, layout: object, data: bytes | memoryview) -> None:
        digest = xxhash.xxh3_128_digest(data)
        self._write(layout, digest)
        self._weights.update(digest)

    def _tensor(self, tensor: torch.Tensor) -> None:
        if nn.parameter.is_lazy(tensor):
            return
        if type(tensor) not in (torch.Tensor, nn.Parameter):
            self._class(type(tensor))
        self._follow(*(pair for pair in vars(tensor).items() if not pair[0].startswith("_dynamo")))
        plain = tensor.detach().cpu()
        plain = plain.dequantize() if plain.is_quantized else plain.to_dense()
        flat = plain.resolve_conj().resolve_neg().contiguous().view(-1)
        data = flat.view(torch.uint8).numpy().data if flat.numel() else b""
        self._numbers((tensor.dtype, tensor.shape), data)

    def _torch_module(self, module: nn.Module) -> None:
        # Hooks are filed under numbers that depend on how many the process has made.
        self._follow(*(tuple(getattr(module, name).values()) for name in _FORWARD_HOOKS))
        if isinstance(module, torch.jit.ScriptModule):
            self._follow(tuple(module.state_dict().values()), tuple(module.children()))
            self._follow(module.save_to_buffer())
        elif type(module) is nn.parallel.DistributedDataParallel:
            self._follow(module.module)
        elif type(module).__module__ == "torch._dynamo.eval_frame":
            self._follow(module._orig_mod)
        elif isinstance(module, torch.fx.GraphModule):
            self._write(module.code)  # This runs, and the graph that it was made from does not.
            self._parts(module, left_out={*_BOOKKEEPING, "_graph", "meta", "_guards_fn"})
        else:
            self._parts(module, left_out=_BOOKKEEPING)

    def _parts(self, module: nn.Module, left_out: set[str]) -> None:
        self._class(type(module))
        settings = dict(sorted(vars(module).items()))
        for parts in (settings, module._parameters, module._buffers, module._modules):
            self._follow(*(pair for pair in parts.items() if pair[0] not in left_out))

    def _object(self, value: object) -> None:
        """What pickle would save is its state. Attributes count even if it would leave them out."""
        self._class(type(value))
        self._follow(getattr(value, "__dict__", None))
        reduce = copyreg.dispatch_table.get(type(value))
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(recipe, str):
            self._write(recipe)
            return
        # The first part only builds the object, from arguments that start with its class.
        arguments = tuple(one for one in recipe[1] if one is not type(value))
        state = [tuple(part) if isinstance(part, Iterator) else part for part in recipe[2:]]
        self._follow(arguments, *state)

    def _python_module(self, module: ModuleType) -> None:
        self._require_self_contained(module.__name__)
        if release_of(module.__name__) and type(module) is ModuleType:
            self._write(module.__name__, release_of(module.__name__))
        else:
            self._follow(*(pair for pair in vars(module).items() if not _is_special(pair[0])))
            if type(module) is not ModuleType or "__getattr__" in vars(module):
                self._miss(f"the module {module.__name__}")

    def _class(self, kind: type) -> None:
        if _is_users(type(kind)):
            self._follow(type(kind))
        for base in kind.__mro__:
            self._write(base.__qualname__, release_of(base.__module__))
            if base in self._entered:
                continue
            self._entered.add(base)
            is_users = _is_users(base)
            for name, member in sorted(vars(base).items()):
                is_code = callable(member) or isinstance(member, classmethod)
                if name in _BUILDING or (_is_special(name) and not is_code):
                    continue
                self._write(name)
                if is_users:
                    self._follow(member)
                else:
                    self._in_library(member, enter=True)

    def _function(self, function: FunctionType) -> None:
        compiled_from = vars(function).get("_torchdynamo_orig_callable")
        if compiled_from and _home(function).startswith("torch._dynamo"):
            self._follow(compiled_from)
            return
        self._follow(function.__defaults__, function.__kwdefaults__, vars(function))
        self._follow(*_closure(function))
        if not _is_users(function):
            self._require_self_contained(_home(function))
            self._require_no_reaching_out({function.__name__})
            self._in_library(function, enter=True)
            return
        code = function.__code__
        self._write(summary(code))
        for block in blocks_of(code):
            self._require_no_reaching_out({*block.co_names})
        for name in imports(code):
            self._require_self_contained(name)
            self._write(release_of(name))
            if not release_of(name):
                self._miss(f"an import of {name} in {function.__qualname__}")
        self._follow(*_globals(function, self._require_self_contained))

    def _builtin(self, function: types.BuiltinFunctionType) -> None:
        home = function.__module__
        self._write(function.__qualname__, release_of(home))
        if not isinstance(function.__self__, ModuleType):
            self._follow(function.__self__)
        if function in (eval, input):  # As names, these two are also a module's own.
            self._miss(f"code that uses {function.__name__}")
        if home:
            self._require_self_contained(home)
            if not release_of(home):
                self._miss(f"the compiled code of {home}")

    def _in_library(self, value: object, *, enter: bool) -> None:
        """A library's member. Its caches and registries are left out, as they come and go."""
        if isinstance(value, staticmethod | classmethod):
            value = value.__func__
        if isinstance(value, property):
            value = value.fget
        if type(value) in (*_SCALARS, torch.Tensor) or _is_users(value):
            self._follow(value)
        elif isinstance(value, FunctionType) and enter:
            self._write(summary(value.__code__), release_of(_home(value)))
            if value in self._entered:
                return
            self._entered.add(value)
            for inner in _closure(value):
                self._in_library(inner, enter=True)
            for inner in _globals(value, lambda _: None):
                self._in_library(inner, enter=_home(inner) == _home(value))
        elif isinstance(value, FunctionType | types.BuiltinFunctionType | type):
            self._write(value.__qualname__)

    def _require_self_contained(self, module: str) -> None:
        package = module.partition(".")[0]
        is_standard = release_of(package) == sys.version
        if is_standard and package.lstrip("_") not in _SELF_CONTAINED:
            self._miss(f"code that uses {package}")

    def _require_no_reaching_out(self, names: set[str]) -> None:
        for name in sorted(names & _REACHING_OUT):
            self._miss(f"code that uses {name}")


def _home(function: object) -> str:
    """The module that a function was written in. `functools.wraps` overwrites `__module__`."""
    return str(function.__globals__.get("__name__")) if isinstance(function, FunctionType) else ""


def _is_users(value: object) -> bool:
    if isinstance(value, FunctionType):
        return not release_of(_home(value))
    if isinstance(value, type):
        # A class that `make_dataclass` or the like has built names the module that built it.
        return value.__module__ in ("abc", "types") or not release_of(value.__module__)
    return isinstance(value, partial) and _is_users(value.func)


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _wrapped_by(value: object) -> object:
    """The contents of Python's own wrappers, which pickle cannot take apart."""
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    if type(value) is property:
        return (value.fget,)
    if isinstance(value, cached_property):
        return value.func
    if isinstance(value, weakref.ref):
        return (value(),)
    return None


def _closure(function: FunctionType) -> Iterator[object]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name != "__class__":  # For `super()`. The class is met through its instance.
            with suppress(ValueError):  # The variable is not set yet.
                yield cell.cell_contents


def _globals(function: FunctionType, notice: Callable[[str], None]) -> Iterator[object]:
    """The globals that a function reads. Of a Python module, that is only what it names there."""
    for first, *attributes in mentions(function.__code__):
        value = function.__globals__.get(first, vars(builtins).get(first))
        for name in attributes:
            if not isinstance(value, ModuleType) or name not in vars(value):
                break
            notice(value.__name__)
            value = vars(value)[name]
        yield value
