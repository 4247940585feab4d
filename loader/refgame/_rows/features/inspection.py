"""Hashes all that a model's outputs can depend on, and says what of that it cannot see.

It follows every reference from the model: attributes, hooks, classes, closures, defaults, and the
globals that code names. An installed library goes by its release, and is entered only far enough to
notice a patch. Whatever fits no rule here is unseen.
"""

import copyreg
import logging
import types
import weakref
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
import xxhash
from torch import nn
from torch.utils.hooks import RemovableHandle

from .code import closure_of, globals_of, imports, names_in, summary
from .origins import home_of, is_users, outside_name, outside_package, release_of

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
# An instance shows what these have done.
_BUILDING = ("__init__", "__setstate__")
# Python and Dynamo leave these on a class as they go.
_NOTES = ("_abc_impl", "___needs_generation_tag_patch")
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
        """Hashes plain values at once."""
        self._whole.update(ascii(facts).encode())

    def _follow(self, *values: object) -> None:
        """Queues any objects for a visit. Recursion would overflow on a deep model."""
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
            self._class_to_call(value)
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
        self._note_use(outside_package(module.__name__))
        if release_of(module.__name__) and type(module) is ModuleType:
            self._write(module.__name__, release_of(module.__name__))
        else:
            self._follow(*(pair for pair in vars(module).items() if not _is_special(pair[0])))
            if type(module) is not ModuleType or "__getattr__" in vars(module):
                self._miss(f"the module {module.__name__}")

    def _class_to_call(self, kind: type) -> None:
        """Code that names a class may make instances as it runs, so `__init__` counts too."""
        self._note_use(outside_package(kind.__module__))
        self._class(kind)
        constructors = (vars(base).get("__init__") for base in kind.__mro__)
        self._follow(*filter(is_users, constructors))

    def _class(self, kind: type) -> None:
        if is_users(type(kind)):
            self._follow(type(kind))
        for base in kind.__mro__:
            self._write(base.__qualname__, release_of(base.__module__))
            if base in self._entered:
                continue
            self._entered.add(base)
            visit = self._follow if is_users(base) else self._in_library
            for name, member in sorted(vars(base).items()):
                is_code = callable(member) or isinstance(member, classmethod)
                if name in _BUILDING or name in _NOTES or (_is_special(name) and not is_code):
                    continue
                self._write(name)
                visit(member)

    def _function(self, function: FunctionType) -> None:
        compiled_from = vars(function).get("_torchdynamo_orig_callable")
        if compiled_from and home_of(function).startswith("torch._dynamo"):
            self._follow(compiled_from)
            return
        self._follow(function.__defaults__, function.__kwdefaults__, vars(function))
        self._follow(*closure_of(function))
        if is_users(function):
            self._users_code(function)
        else:
            self._note_use(outside_package(home_of(function)))
            self._note_use(outside_name({function.__name__}))
            self._in_library(function)

    def _users_code(self, function: FunctionType) -> None:
        code = function.__code__
        self._write(summary(code))
        self._note_use(outside_name(names_in(code)))
        for name in imports(code):
            self._note_use(outside_package(name))
            self._write(release_of(name))
            if not release_of(name):
                self._miss(f"an import of {name} in {function.__qualname__}")
        self._follow(*globals_of(function))

    def _builtin(self, function: types.BuiltinFunctionType) -> None:
        home = function.__module__
        self._write(function.__qualname__, release_of(home))
        if not isinstance(function.__self__, ModuleType):
            self._follow(function.__self__)
        if function in (eval, input):  # As names, these two are also a module's own.
            self._note_use(function.__name__)
        if home:
            self._note_use(outside_package(home))
            if not release_of(home):
                self._miss(f"the compiled code of {home}")

    def _in_library(self, value: object, *, enter: bool = True) -> None:
        """A library's member, as far as a patch would show. Its caches and registries come and go.

        Without `enter`, a function counts only by its name. That ends the walk at a file's edge.
        """
        if isinstance(value, staticmethod | classmethod):
            value = value.__func__
        if isinstance(value, property):
            value = value.fget
        if type(value) in (*_SCALARS, torch.Tensor) or is_users(value):
            self._follow(value)
        elif isinstance(value, FunctionType) and enter:
            self._write(summary(value.__code__), release_of(home_of(value)))
            if value in self._entered:
                return
            self._entered.add(value)
            for inner in closure_of(value):
                self._in_library(inner)
            for inner in globals_of(value):
                self._in_library(inner, enter=home_of(inner) == home_of(value))
        elif isinstance(value, FunctionType | types.BuiltinFunctionType | type):
            self._write(value.__qualname__)

    def _note_use(self, culprit: str | None) -> None:
        if culprit:
            self._miss(f"code that uses {culprit}")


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
