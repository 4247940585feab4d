"""The inner loop of meta-learning."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

Parameters = dict[str, torch.Tensor]


def inner_step(
    model: nn.Module,
    loss: Callable[[Callable[..., Any]], torch.Tensor],
    lr: float | torch.Tensor,
    parameters: Mapping[str, torch.Tensor] | None = None,
    *,
    first_order: bool = False,
) -> Parameters:
    """One step of gradient descent that an outer loss can be differentiated through.

    The model stays as it is. Use the result with `torch.func.functional_call`.

    Args:
        model: What to adapt.
        loss: Gets a stand-in for the model to call, and returns a scalar.
        lr: The step's size, which may itself be learnt.
        parameters: Where to start, such as an earlier result. By default, the trainable ones.
        first_order: Treat the inner gradient as a constant, as first-order MAML does.
    """
    if parameters is None:
        parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}

    def loss_at(values: Parameters) -> torch.Tensor:
        # Copies, since batch norm updates its statistics in place.
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        return loss(lambda *a, **k: torch.func.functional_call(model, (values, buffers), a, k))

    gradients = torch.func.grad(loss_at)(dict(parameters))
    return {
        name: value - lr * (gradients[name].detach() if first_order else gradients[name])
        for name, value in parameters.items()
    }
