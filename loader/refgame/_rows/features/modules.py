"""Finds the torch modules behind a callable, and lends them out in evaluation mode."""

import inspect
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..._errors import OptionError

_DEEPEST_WRAPPING = 3
_SHARDING = ("torch.distributed.fsdp", "torch.distributed._composable.fsdp")


def modules_in(thing: object, depth: int = _DEEPEST_WRAPPING) -> Iterator[nn.Module]:
    """The modules that a callable is, or that it can be seen to refer to."""
    inner: list[object] = []
    if isinstance(thing, nn.Module):
        yield thing
    elif inspect.ismethod(thing):
        inner = [thing.__self__]
    elif isinstance(thing, partial):
        inner = [thing.func, *thing.args, *thing.keywords.values()]
    elif inspect.isfunction(thing):
        inner = [*(thing.__defaults__ or ())]
        with suppress(ValueError):  # A variable of its closure may not be set yet.
            outer, own_globals, _, _ = inspect.getclosurevars(thing)
            inner += [*outer.values(), *own_globals.values()]
    elif not (inspect.ismodule(thing) or isinstance(thing, type)):
        attributes = getattr(thing, "__dict__", {}).values()
        inner = [value for value in attributes if isinstance(value, nn.Module)]
    if depth:
        for one in inner:
            yield from modules_in(one, depth - 1)


@contextmanager
def watching_calls(notice: Callable[[nn.Module], None]) -> Iterator[None]:
    """Reports each module just before this thread calls it, wherever the caller keeps it."""
    thread = threading.get_ident()

    def hook(module: nn.Module, inputs: tuple[object, ...]) -> None:
        if not torch.compiler.is_compiling() and threading.get_ident() == thread:
            notice(module)

    with warnings.catch_warnings(), nn.modules.module.register_module_forward_pre_hook(hook):
        # A compiled module warns that it calls such a hook once more, which does no harm here.
        warnings.filterwarnings("ignore", ".*when there are global hooks")
        yield


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, without calls between ranks. Each submodule gets its own state back."""
    with ExitStack() as undo:

        def restore_later(inner: nn.Module, name: str) -> None:
            undo.callback(setattr, inner, name, getattr(inner, name))

        # A frozen TorchScript module has no mode.
        with_mode = [inner for inner in module.modules() if hasattr(inner, "training")]
        for inner in with_mode:
            restore_later(inner, "training")
        if any(inner.training for inner in with_mode):
            undo.callback(_set_mode, module, module.training)
            with suppress(NotImplementedError):  # An exported module's mode is fixed.
                module.eval()
        for inner in module.modules():
            _require_independent(inner)
            if isinstance(inner, nn.parallel.DistributedDataParallel):
                # It would broadcast its buffers, to ranks that may be encoding nothing.
                restore_later(inner, "require_forward_param_sync")
                inner.require_forward_param_sync = False
        yield


@contextmanager
def guarding_statistics(module: nn.Module) -> Iterator[None]:
    """Catches a batch norm that goes on training, and puts its statistics back."""
    buffers = {
        name: buffer
        for name, buffer in module.named_buffers()
        if name.endswith(("running_mean", "running_var", "num_batches_tracked"))
        and not nn.parameter.is_lazy(buffer)
    }
    before = {name: buffer.clone() for name, buffer in buffers.items()}
    try:
        yield
    finally:
        changed = [
            name
            for name, old in before.items()
            if not old.allclose(buffers[name], rtol=0, atol=0, equal_nan=True)
        ]
        for name in changed:
            buffers[name].copy_(before[name])
    if changed:
        raise OptionError(
            f"the model updates {changed[0]} even after eval(), so an image's features would "
            "depend on its batch: trace or export it in evaluation mode, or mend its train()"
        )


def _set_mode(module: nn.Module, is_training: bool) -> None:
    with suppress(NotImplementedError):
        module.train(is_training)  # Some modules do more here than set a flag.


def _require_independent(module: nn.Module) -> None:
    """Refuses a module that needs other images or other ranks.

    Which images share a call, and which ranks make one, depends on what is already cached.
    """
    if isinstance(module, _BatchNorm) and module.running_mean is None:
        raise OptionError(
            f"the model's {type(module).__name__} has no running statistics, so an image's "
            "features would depend on its batch: pass pixels to the loader, and encode in each step"
        )
    if any(kind.__module__.startswith(_SHARDING) for kind in type(module).__mro__):
        raise OptionError(
            "a sharded model needs all ranks in each call, but each encodes on its own: "
            "give Features a whole copy of it"
        )
