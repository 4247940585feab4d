"""Hashes all that a model's outputs can depend on, and says what of that it cannot see.

It follows every reference from the model: attributes, hooks, classes, closures, defaults, and the
globals that code names. Whatever fits no rule here is unseen.
"""

import copyreg
import logging
import types
import weakref
from collections.abc import Iterator
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from .definitions import (
    visit_builtin,
    visit_class,
    visit_class_to_call,
    visit_function,
    visit_python_module,
)
from .walk import Walk

_WITHOUT_EFFECT = (logging.Logger, RemovableHandle)
_OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
_DESCRIPTORS = (
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
)
_FORWARD_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
# What every module has, and what compiling one adds. None of it is a setting.
_BOOKKEEPING = {
    *(vars(nn.Module()).keys() - {"training"}),
    *("_compiled_call_impl", "_compile_kwargs", "_is_torch_compile"),
}


class Inspection:
    """One look at some objects. Equal objects give equal hashes, in any process."""

    def __init__(self, *roots: object) -> None:
        walk = Walk()
        walk.follow(*roots, torch.get_default_dtype())
        for name in _FORWARD_HOOKS:
            walk.follow(*getattr(nn.modules.module, f"_global{name}").values())
        walk.run(_visit)
        self.whole = walk.whole.hexdigest()
        self.weights = walk.weights.hexdigest()
        self.unseen = walk.unseen
        self.has_met = walk.has_met


def _visit(walk: Walk, value: Any) -> None:
    kind = type(value)
    if kind is list:
        walk.follow(*value)
    elif kind in (dict, types.MappingProxyType):
        walk.follow(*value.items())
    elif kind in (set, frozenset):
        walk.follow(*sorted(value, key=ascii))
    elif isinstance(value, torch.Tensor):
        _tensor(walk, value)
    elif kind is np.ndarray and not value.dtype.hasobject:
        walk.numbers((value.dtype, value.shape), value.tobytes())
    elif isinstance(value, nn.Module):
        _torch_module(walk, value)
    elif isinstance(value, ModuleType):
        visit_python_module(walk, value)
    elif isinstance(value, type):
        visit_class_to_call(walk, value)
    elif isinstance(value, FunctionType):
        visit_function(walk, value)
    elif isinstance(value, types.BuiltinFunctionType):
        visit_builtin(walk, value)
    elif isinstance(value, _DESCRIPTORS):
        walk.write(value.__qualname__)
    elif isinstance(value, _OPERATORS) and str(value).startswith("aten."):
        walk.write(str(value))
    elif _wrapped_by(value) is not None:
        walk.follow(_wrapped_by(value))
    elif not isinstance(value, _WITHOUT_EFFECT):
        _object(walk, value)


def _tensor(walk: Walk, tensor: torch.Tensor) -> None:
    if nn.parameter.is_lazy(tensor):
        return
    if type(tensor) not in (torch.Tensor, nn.Parameter):
        visit_class(walk, type(tensor))
    walk.follow(*(pair for pair in vars(tensor).items() if not pair[0].startswith("_dynamo")))
    plain = tensor.detach().cpu()
    plain = plain.dequantize() if plain.is_quantized else plain.to_dense()
    flat = plain.resolve_conj().resolve_neg().contiguous().view(-1)
    data = flat.view(torch.uint8).numpy().data if flat.numel() else b""
    walk.numbers((tensor.dtype, tensor.shape), data)


def _torch_module(walk: Walk, module: nn.Module) -> None:
    # Hooks are filed under numbers that depend on how many the process has made.
    walk.follow(*(tuple(getattr(module, name).values()) for name in _FORWARD_HOOKS))
    if isinstance(module, torch.jit.ScriptModule):
        walk.follow(tuple(module.state_dict().values()), tuple(module.children()))
        walk.follow(module.save_to_buffer())
    elif type(module) is nn.parallel.DistributedDataParallel:
        walk.follow(module.module)
    elif type(module).__module__ == "torch._dynamo.eval_frame":
        walk.follow(module._orig_mod)
    elif isinstance(module, torch.fx.GraphModule):
        walk.write(module.code)  # This runs, and the graph that it was made from does not.
        _parts(walk, module, left_out={*_BOOKKEEPING, "_graph", "meta", "_guards_fn"})
    else:
        _parts(walk, module, left_out=_BOOKKEEPING)


def _parts(walk: Walk, module: nn.Module, left_out: set[str]) -> None:
    visit_class(walk, type(module))
    settings = dict(sorted(vars(module).items()))
    for parts in (settings, module._parameters, module._buffers, module._modules):
        walk.follow(*(pair for pair in parts.items() if pair[0] not in left_out))


def _object(walk: Walk, value: object) -> None:
    """What pickle would save is its state. Attributes count even if it would leave them out."""
    visit_class(walk, type(value))
    walk.follow(getattr(value, "__dict__", None))
    reduce = copyreg.dispatch_table.get(type(value))
    recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(recipe, str):
        walk.write(recipe)
        return
    # The first part only builds the object, from arguments that start with its class.
    arguments = tuple(one for one in recipe[1] if one is not type(value))
    state = [tuple(part) if isinstance(part, Iterator) else part for part in recipe[2:]]
    walk.follow(arguments, *state)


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
