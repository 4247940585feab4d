"""Running averages, and a line that shows them."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from .._errors import OptionError
from .._runtime.progress import ProgressBar, progress_bar
from ._ranks import from_all_ranks, own_rank

Amount = torch.Tensor | float
_LINE = "{desc} {n:,}/{total:,}  {rate_noinv_fmt}  {postfix}"
_LINE_WIDTH = 10_000  # tqdm would cut a line at the terminal's edge, even inside a number.


class Averages:
    """Weighted means. Sums stay on the values' device, so only `compute` waits for a GPU.

    Example:
        from refgame import train

        averages = train.Averages()
        averages.update(accuracy=torch.tensor([1.0, 1.0, 1.0]))
        averages.update(accuracy=torch.tensor([0.0]))
        assert averages.compute() == {"accuracy": 0.75}
    """

    def __init__(self) -> None:
        self._sums: dict[str, tuple[Amount, Amount]] = {}

    def update(self, *, weight: Amount | None = None, **values: Amount) -> None:
        """Adds numbers or tensors. Without a weight, each element counts once.

        A single weight is that of the whole value. Several, such as `info["valid"]`, go by element.
        """
        for name, value in values.items():
            added_total, added_count = _total_and_count(name, value, weight)
            total, count = self._sums.get(name, (0.0, 0.0))
            self._sums[name] = (total + added_total, count + added_count)

    def compute(self, *, across_ranks: bool = False) -> dict[str, float]:
        """With `across_ranks`, every rank must call this. A mean of no weight is NaN."""
        states = from_all_ranks(self.state_dict()) if across_ranks else [self.state_dict()]
        totals: defaultdict[str, float] = defaultdict(float)
        counts: defaultdict[str, float] = defaultdict(float)
        for state in states:
            for name, (total, count) in state.items():
                totals[name] += total
                counts[name] += count
        return {name: totals[name] / count if count else math.nan for name, count in counts.items()}

    def reset(self) -> None:
        self._sums.clear()

    def state_dict(self) -> dict[str, tuple[float, float]]:
        return {name: (float(total), float(count)) for name, (total, count) in self._sums.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sums = dict(state)

    def __str__(self) -> str:
        return "  ".join(f"{name} {mean:.4g}" for name, mean in self.compute().items())


def _total_and_count(name: str, value: Amount, weight: Amount | None) -> tuple[Amount, Amount]:
    """The weighted sum of a value, and the sum of its weights. A weight of 0 also hides a NaN."""
    if weight is None:
        weight = value.numel() if isinstance(value, torch.Tensor) else 1
    # In float64, since a float32 sum stops growing after some millions of games.
    value = value.detach().double() if isinstance(value, torch.Tensor) else float(value)
    weight = weight.detach().double() if isinstance(weight, torch.Tensor) else float(weight)

    if isinstance(value, torch.Tensor):
        if not isinstance(weight, torch.Tensor) or weight.dim() == 0:
            value = value.mean()
        elif value.dim() > 0 and value.shape != weight.shape:
            raise OptionError(
                f"{name} has the shape {list(value.shape)}, but weight {list(weight.shape)}"
            )
    if isinstance(weight, torch.Tensor):
        return torch.where(weight != 0, value * weight, 0).sum(), weight.sum()
    if weight == 0:
        return 0.0, 0.0
    return value * weight, weight


class ProgressLine:
    """Shows the step, the speed and the averages on standard error, on rank 0.

    It reads the averages only when it prints: twice a second on a terminal, and else every 10 s.

    Example:
        from refgame import train

        averages = train.Averages()
        progress = train.ProgressLine(averages, total=100)
        for step in range(1, 101):
            averages.update(loss=1 / step)
            progress(step)
    """

    def __init__(self, averages: Averages, total: int) -> None:
        self._averages = averages
        self._total = total
        self._bar: ProgressBar | None = None

    def __call__(self, step: int) -> None:
        """Call it after each step, with the number of steps done."""
        if own_rank() != 0:
            return
        if self._bar is None or self._bar.disable:
            self._bar = progress_bar(
                "step",
                self._total,
                initial=step,
                postfix=self._averages,  # tqdm turns this into text only when it prints.
                bar_format=_LINE,
                unit=" steps",
                ncols=_LINE_WIDTH,
            )
        self._bar.advance(step - self._bar.n)
