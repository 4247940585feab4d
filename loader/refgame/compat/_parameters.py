"""Helpers for models' parameters."""

from collections.abc import Iterable

from torch import nn

from ..train import frozen


def get_parameters(modules: Iterable[nn.Module]) -> list[nn.Parameter]:
    return [parameter for module in modules for parameter in module.parameters()]


class FreezeParameters(frozen):
    """Inside a `with` block, the modules' parameters take no gradients.

    Example:
        from refgame import compat

        receiver = torch.nn.Linear(8, 4)
        with compat.FreezeParameters([receiver]):
            assert not receiver.weight.requires_grad
    """

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self.modules = list(modules)
        super().__init__(self.modules)
