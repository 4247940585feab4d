"""Helpers for models' parameters."""

from collections.abc import Iterable

from torch import nn


def get_parameters(modules: Iterable[nn.Module]) -> list[nn.Parameter]:
    return [parameter for module in modules for parameter in module.parameters()]


class FreezeParameters:
    """Inside a `with` block, the modules' parameters take no gradients."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self.modules = list(modules)
        self._thawed: list[list[nn.Parameter]] = []

    def __enter__(self) -> None:
        self._thawed.append([p for p in get_parameters(self.modules) if p.requires_grad])
        for parameter in self._thawed[-1]:
            parameter.requires_grad_(False)

    def __exit__(self, *_: object) -> None:
        for parameter in self._thawed.pop():
            parameter.requires_grad_(True)
