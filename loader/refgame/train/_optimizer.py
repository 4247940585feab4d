"""Gradient descent: an optimizer, its learning rates, and the inner step of meta-learning."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import nn, optim
from torch.optim.lr_scheduler import LinearLR, ReduceLROnPlateau, StepLR

from .._errors import OptionError, warn
from .._options import finite, one_of, whole


def make_optimizer(
    parameters: Any,
    name: Literal["adam", "sgd"] = "adam",
    *,
    lr: float = 1e-3,
    momentum: float = 0.9,
    weight_decay: float = 0.0,
    beta2: float = 0.999,
) -> optim.Optimizer:
    """For a module, parameters or groups. For Adam, `momentum` is its first beta."""
    one_of("name", name, ("adam", "sgd"))
    groups = parameters.parameters() if isinstance(parameters, nn.Module) else parameters
    try:
        if name == "sgd":
            return optim.SGD(groups, lr, momentum, weight_decay=weight_decay)
        return optim.Adam(groups, lr, (momentum, beta2), weight_decay=weight_decay)
    except (TypeError, ValueError) as error:
        raise OptionError(str(error)) from error


class Schedule:
    """Warm-up, exponential decay and reduction on a plateau. Their factors multiply.

    Args:
        optimizer: Whose learning rates to change.
        warmup: The rate rises linearly over this many steps.
        decay: The rate is multiplied by this after every `decay_every` steps.
        decay_every: See `decay`.
        plateau: The rate is multiplied by this when more than `patience` reports in a row fail to
            improve.
        patience: See `plateau`.
        best: Whether reported scores should rise or fall.

    Example:
        from refgame import train

        optimizer = train.make_optimizer(torch.nn.Linear(8, 4), lr=0.1)
        schedule = train.Schedule(optimizer, warmup=2)
        assert schedule.rates == [0.05]
        optimizer.step()
        schedule.step()
        assert schedule.rates == [0.1]
    """

    def __init__(
        self,
        optimizer: optim.Optimizer,
        *,
        warmup: int = 0,
        decay: float = 1.0,
        decay_every: int = 1,
        plateau: float | None = None,
        patience: int = 10,
        best: Literal["max", "min"] = "max",
    ) -> None:
        one_of("best", best, ("max", "min"))
        if not 0 < finite("decay", decay) <= 1:
            raise OptionError(f"decay must be above 0 and at most 1; got {decay}")
        if plateau is not None and not 0 < finite("plateau", plateau) < 1:
            raise OptionError(f"plateau must be between 0 and 1; got {plateau}")
        self._optimizer = optimizer
        # Each of these changes the current rate by a factor, so none undoes another.
        self._by_step: list[Any] = [StepLR(optimizer, whole("decay_every", decay_every, 1), decay)]
        if whole("warmup", warmup, 0) > 1:
            self._by_step.append(LinearLR(optimizer, 1 / warmup, total_iters=warmup - 1))
        self._by_score = []
        if plateau is not None:
            patience = whole("patience", patience, 0)
            self._by_score.append(ReduceLROnPlateau(optimizer, best, plateau, patience, eps=0))
        self._options: dict[str, Any] = {
            "warmup": warmup,
            "decay": decay,
            "decay_every": decay_every,
            "plateau": plateau,
            "patience": patience,
            "best": best,
        }

    @property
    def rates(self) -> list[float]:
        return [group["lr"] for group in self._optimizer.param_groups]

    def step(self) -> None:
        """Call it after each `optimizer.step()`."""
        for scheduler in self._by_step:
            scheduler.step()

    def report(self, score: float) -> None:
        """Call it after each validation, with the same score on every rank."""
        for scheduler in self._by_score:
            scheduler.step(float(score))

    def state_dict(self) -> dict[str, Any]:
        # The rates too, since the optimizer may be left out of a restore.
        states = [scheduler.state_dict() for scheduler in self._by_step + self._by_score]
        return {"rates": self.rates, "schedulers": states, "options": self._options}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The saved options replace this schedule's own, with a warning if they differ."""
        schedulers = self._by_step + self._by_score
        if len(state["schedulers"]) != len(schedulers):
            raise OptionError("the saved schedule differs in its warm-up or plateau")
        saved = state["options"]
        changes = [
            f"{name}={value!r} (not {self._options[name]!r})"
            for name, value in saved.items()
            if value != self._options[name]
        ]
        if changes:
            warn(f"the schedule goes on as it was saved, with {', '.join(changes)}")
        self._options = dict(saved)
        for scheduler, own in zip(schedulers, state["schedulers"], strict=True):
            scheduler.load_state_dict(own)
        for group, rate in zip(self._optimizer.param_groups, state["rates"], strict=True):
            group["lr"] = rate


def inner_step(
    model: nn.Module,
    loss: Callable[[Callable[..., Any]], torch.Tensor],
    lr: float | torch.Tensor,
    parameters: Mapping[str, torch.Tensor] | None = None,
    *,
    first_order: bool = False,
) -> dict[str, torch.Tensor]:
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

    def loss_at(values: dict[str, torch.Tensor]) -> torch.Tensor:
        # Copies, since batch norm updates its statistics in place.
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}

        def call_model(*args: Any, **kwargs: Any) -> Any:
            return torch.func.functional_call(model, (values, buffers), args, kwargs)

        return loss(call_model)

    gradients = torch.func.grad(loss_at)(dict(parameters))
    if first_order:
        gradients = {name: gradient.detach() for name, gradient in gradients.items()}
    return {name: value - lr * gradients[name] for name, value in parameters.items()}
