"""Optimizers and learning rates from plain options."""

from collections.abc import Mapping
from typing import Any, Literal

from torch import nn, optim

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
        self._optimizer, schedulers = optimizer, optim.lr_scheduler
        # Each of these changes the current rate by a factor, so none undoes another.
        self._by_step: list[Any] = [
            schedulers.StepLR(optimizer, whole("decay_every", decay_every, 1), decay)
        ]
        if whole("warmup", warmup, 0) > 1:
            self._by_step.append(schedulers.LinearLR(optimizer, 1 / warmup, total_iters=warmup - 1))
        self._by_score = []
        if plateau is not None:
            patience = whole("patience", patience, 0)
            self._by_score.append(
                schedulers.ReduceLROnPlateau(optimizer, best, plateau, patience, eps=0)
            )
        self._options: dict[str, Any] = {
            "warmup": warmup,
            "decay": decay,
            "decay_every": decay_every,
        }
        self._options |= {"plateau": plateau, "patience": patience, "best": best}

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
        if len(state["schedulers"]) != len(schedulers := self._by_step + self._by_score):
            raise OptionError("the saved schedule differs in its warm-up or plateau")
        saved = state["options"]
        if changed := [name for name in saved if saved[name] != self._options[name]]:
            kept = ", ".join(f"{n}={saved[n]!r} (not {self._options[n]!r})" for n in changed)
            warn(f"the schedule goes on as it was saved, with {kept}")
        self._options = dict(saved)
        for scheduler, own in zip(schedulers, state["schedulers"], strict=True):
            scheduler.load_state_dict(own)
        for group, rate in zip(self._optimizer.param_groups, state["rates"], strict=True):
            group["lr"] = rate
