"""Turns gradients or training mode off for a while, and gives each object its own state back."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ContextDecorator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from .._errors import OptionError

Undo = Callable[[], None]


@dataclass(eq=False)
class _Hold:
    """One caller's claim that a flag, `requires_grad` or `training`, stays off."""

    earlier: bool
    """The value to put back."""


_holds: Any = WeakIdKeyDictionary()
"""For each tensor or module, the holds on its flag, from the oldest to the newest."""


def freeze(*items: object) -> Undo:
    """Stops gradients for tensors, modules, optimizers, parameter groups and iterables of those.

    Returns:
        A function that gives each tensor its earlier state back.
    """
    tensors = [tensor for item in _flat(items) for tensor in _tensors(item)]
    if not all(tensor.is_leaf for tensor in tensors):
        raise OptionError("a computed tensor cannot be frozen: detach it")
    undo = _hold(tensors, "requires_grad")
    for tensor in tensors:
        tensor.requires_grad_(False)
    return undo


def _evaluate(*items: object) -> Undo:
    modules = [item for item in items if isinstance(item, nn.Module)]
    if len(modules) < len(items):
        raise OptionError("evaluating takes modules, or iterables of them")
    undo = _hold([inner for module in modules for inner in module.modules()], "training")
    for module in modules:
        module.eval()
    return undo


class _While(ContextDecorator):
    """Calls `begin` on entry, and undoes that on exit. It may be entered again while open."""

    def __init__(self, begin: Callable[..., Undo], items: Iterable[object]) -> None:
        self._begin = begin
        # As a list, since a generator such as `model.parameters()` would serve only once.
        self._items = list(_flat(items))
        self._undos: list[Undo] = []

    def __enter__(self) -> None:
        self._undos.append(self._begin(*self._items))

    def __exit__(self, *_: object) -> None:
        self._undos.pop()()


class frozen(_While):
    """`freeze` for a `with` block or a decorated function.

    Example:
        from refgame import train

        receiver = torch.nn.Linear(8, 4)
        with train.frozen(receiver):
            assert not receiver.weight.requires_grad
        assert receiver.weight.requires_grad
    """

    def __init__(self, *items: object) -> None:
        super().__init__(freeze, items)


class evaluating(_While):
    """Puts modules in evaluation mode for a `with` block or a decorated function.

    Example:
        from refgame import train

        sender = torch.nn.Dropout()
        with train.evaluating(sender):
            assert not sender.training
        assert sender.training
    """

    def __init__(self, *modules: nn.Module | Iterable[nn.Module]) -> None:
        super().__init__(_evaluate, modules)


def _hold(objects: Iterable[Any], flag: str) -> Undo:
    """Notes each object's flag before the caller turns it off. Undoing twice does no harm."""
    # By `id`, since an object may be listed twice, and tensors do not compare as a whole.
    held = {id(one): (one, _Hold(getattr(one, flag))) for one in objects}
    for one, hold in held.values():
        _holds.setdefault(one, []).append(hold)

    def undo() -> None:
        while held:
            _, (one, hold) = held.popitem()
            holds = _holds[one]
            if hold is holds[-1]:
                setattr(one, flag, hold.earlier)
            else:  # A newer hold keeps the flag off, so it inherits the value to put back.
                holds[holds.index(hold) + 1].earlier = hold.earlier
            holds.remove(hold)

    return undo


def _flat(items: Iterable[object]) -> Iterator[object]:
    for item in items:
        if isinstance(item, torch.Tensor | nn.Module | torch.optim.Optimizer):
            yield item
        elif isinstance(item, Mapping):
            yield from _flat([item["params"]] if "params" in item else item.values())
        elif isinstance(item, Iterable) and not isinstance(item, str | bytes):
            yield from _flat(item)
        else:
            raise OptionError(f"expected tensors, modules or optimizers; got {item!r}")


def _tensors(item: Any) -> list[torch.Tensor]:
    if isinstance(item, torch.optim.Optimizer):
        return [tensor for group in item.param_groups for tensor in group["params"]]
    return list(item.parameters()) if isinstance(item, nn.Module) else [item]
