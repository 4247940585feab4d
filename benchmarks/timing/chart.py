"""Draws the `loaders` suite: a column for each workload, warm above and a first epoch below."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib.figure
from matplotlib.axes import Axes

from .headlines import HEADLINES
from .measure import Figure

_ROWS = ("Warm", "First epoch")


def draw_chart(figures: Sequence[Figure], machine: str, file: Path) -> None:
    chart = matplotlib.figure.Figure(figsize=(12, 5.4), layout="constrained")
    for row, column in zip(chart.subplots(len(_ROWS), len(HEADLINES)), _ROWS, strict=True):
        for axes, headline in zip(row, HEADLINES, strict=True):
            own = [one for one in figures if one.name.startswith(headline.name)]
            _draw_bars(axes, [one for one in own if one.column == column])
            axes.set(title=f"{headline.name}, {column.lower()}", xticks=[])
    chart.suptitle(f"Games a second on {machine}", fontsize="medium")
    chart.savefig(file, dpi=100)


def _draw_bars(axes: Axes, figures: list[Figure]) -> None:
    figures = sorted(figures, key=lambda figure: figure.median)
    loaders = [figure.name.partition(": ")[2] for figure in figures]
    medians = [figure.median for figure in figures]
    below = [figure.median - min(figure.values) for figure in figures]
    above = [max(figure.values) - figure.median for figure in figures]
    colors = ["#00a040" if loader == "refgame" else "#b0b0b0" for loader in loaders]
    bars = axes.barh(loaders, medians, xerr=[below, above], color=colors)
    axes.bar_label(bars, [f"{median:,.0f}" for median in medians], padding=4)
    axes.margins(x=0.3)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
