"""Running averages, and a line that shows them."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from .._errors import OptionError
from .._runtime.progress import ProgressBar, progress_bar
from ._ranks import from_all_ranks, own_rank

Amount = torch.Tensor | float
_LINE = "{desc} {n:,}/{total:,}  {rate_noinv_fmt}  {postfix}"
_LOOK = {"bar_format": _LINE, "unit": " steps", "ncols": 10_000}  # So that no digit is cut off.


class Averages:
    """Weighted means. Sums stay on the values' device, so only `compute` waits for a GPU."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[Amount, Amount]] = {}

    def update(self, *, weight: Amount | None = None, **values: Amount) -> None:
        """Adds numbers or tensors. Without a weight, each element counts once.

        A single weight is that of the whole value. Several, such as `info["valid"]`, go by element.
        """
        for name, value in values.items():
            added = _weighted(name, value, weight)
            total, count = self._sums.get(name, (0.0, 0.0))
            self._sums[name] = (total + added[0], count + added[1])

    def compute(self, *, across_ranks: bool = False) -> dict[str, float]:
        """With `across_ranks`, every rank must call this. A mean of no weight is NaN."""
        states = from_all_ranks(self.state_dict()) if across_ranks else [self.state_dict()]
        means = {}
        for name in dict.fromkeys(name for state in states for name in state):
            total, count = map(
                sum, zip(*(state[name] for state in states if name in state), strict=True)
            )
            means[name] = total / count if count else math.nan
        return means

    def reset(self) -> None:
        self._sums.clear()

    def state_dict(self) -> dict[str, tuple[float, float]]:
        return {name: (float(total), float(count)) for name, (total, count) in self._sums.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sums = dict(state)

    def __str__(self) -> str:
        return "  ".join(f"{name} {mean:.4g}" for name, mean in self.compute().items())


def _weighted(name: str, value: Amount, weight: Amount | None) -> tuple[Amount, Amount]:
    if weight is None:
        weight = value.numel() if isinstance(value, torch.Tensor) else 1
    # In float64, since a float32 sum stops growing after some millions of games.
    weights = weight.detach().double() if isinstance(weight, torch.Tensor) else float(weight)
    if not isinstance(value, torch.Tensor):
        if not isinstance(weights, torch.Tensor):
            return (float(value) * weights if weights else 0.0), weights
        count = weights.sum()
        return torch.where(count != 0, float(value) * count, 0), count
    values = value.detach().double()
    if not isinstance(weights, torch.Tensor):
        return (values.mean() * weights if weights else 0.0), weights
    if not weights.dim():
        values = values.mean()
    elif values.dim() and values.shape != weights.shape:
        raise OptionError(
            f"{name} has the shape {list(values.shape)}, but weight {list(weights.shape)}"
        )
    return torch.where(weights != 0, values * weights, 0).sum(), weights.sum()


class ProgressLine:
    """Shows the step, the speed and the averages on standard error, on rank 0.

    It reads the averages only when it prints: twice a second on a terminal, and else every 10 s.
    """

    def __init__(self, averages: Averages, total: int) -> None:
        self._averages, self._total = averages, total
        self._bar: ProgressBar | None = None

    def __call__(self, step: int) -> None:
        """Call it after each step, with the number of steps done."""
        if own_rank() != 0:
            return
        if self._bar is None or self._bar.disable:
            # tqdm makes a text of the postfix only to print it.
            self._bar = progress_bar(
                "step", self._total, initial=step, postfix=self._averages, **_LOOK
            )
        self._bar.advance(step - self._bar.n)
