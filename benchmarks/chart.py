"""Draws the `loaders` suite: a column for each workload, warm above and a first epoch below."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib.figure

from .headlines import HEADLINES
from .loaders import LIMIT, OURS
from .measure import Figure

_ROWS = ("warm", "first epoch")


def draw_chart(figures: Sequence[Figure], machine: str, file: Path) -> None:
    chart = matplotlib.figure.Figure(figsize=(12, 5.4), layout="constrained")
    for row, ending in zip(chart.subplots(len(_ROWS), len(HEADLINES)), _ROWS, strict=True):
        for axes, headline in zip(row, HEADLINES, strict=True):
            shown = sorted(
                (figure.median, parts[1], figure.values)
                for figure in figures
                if (parts := figure.name.split(": "))[::2] == [headline.name, ending]
            )
            medians, names, _ = zip(*shown, strict=True)
            spread = [[abs(end(all_) - median) for median, _, all_ in shown] for end in (min, max)]
            bars = axes.barh(names, medians, xerr=spread, color=list(map(_color, names)))
            axes.bar_label(bars, [f"{median:,.0f}" for median in medians], padding=4)
            axes.set(title=f"{headline.name}, {ending}", xticks=[])
            axes.margins(x=0.3)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    chart.suptitle(f"Games a second on {machine}", fontsize="medium")
    chart.savefig(file, dpi=100)


def _color(name: str) -> str:
    return "#00a040" if name.startswith(OURS) else "#404040" if name == LIMIT else "#b0b0b0"
