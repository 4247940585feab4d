"""Prints the figures, and saves them as a table, JSON and a chart."""

import importlib
import json
import os
import platform
from dataclasses import asdict
from pathlib import Path

import torch

from .measure import Figure
from .peers import installed
from .workload import Setting

_PANELS = {"warm": "Warm", "cold": "First epoch, with set-up"}


def run_suite(name: str, setting: Setting) -> list[Figure]:
    suite, figures = importlib.import_module(f"{__package__}.{name}"), []
    print(f"\n{name}: {suite.__doc__}", flush=True)
    for figure in suite.run(setting):
        print(f"  {figure}", flush=True)
        figures.append(figure)
    return figures


class Report:
    def __init__(self, folder: Path, device: torch.device, data: str) -> None:
        card = f", {torch.cuda.get_device_name(device)}" if device.type == "cuda" else ""
        self._machine = f"{os.cpu_count()} cores of {_processor()}{card}, torch {torch.__version__}"
        self._folder, self._data = folder, data
        self._suites: dict[str, list[Figure]] = {}
        print(f"{self._machine}, on {data}. Each figure is a median, with its range.", flush=True)

    def add(self, name: str, figures: list[Figure]) -> None:
        self._suites[name] = figures
        self._save()

    def draw_chart(self) -> None:
        if "loaders" not in self._suites or not installed("matplotlib"):
            return
        import matplotlib.figure

        chart = matplotlib.figure.Figure(figsize=(10, 3.2), layout="constrained")
        for axes, (ending, title) in zip(chart.subplots(1, 2), _PANELS.items(), strict=True):
            shown = [f for f in self._suites["loaders"] if f.name.endswith(f": {ending}")]
            shown.sort(key=lambda figure: figure.median)
            names = [figure.name.rpartition(":")[0] for figure in shown]
            spread = [[abs(end(f.values) - f.median) for f in shown] for end in (min, max)]
            colors = ["#00a040" if name.startswith("refgame") else "#b0b0b0" for name in names]
            bars = axes.barh(names, [f.median for f in shown], xerr=spread, color=colors)
            axes.bar_label(bars, [f"{figure.median:,.0f}" for figure in shown], padding=4)
            axes.set(title=title, xlabel="games/s")
            axes.margins(x=0.15)
            axes.spines[["top", "right"]].set_visible(False)
        chart.suptitle(f"sketch-64 on {self._machine}", fontsize="small")
        chart.savefig(self._folder / "chart.png", dpi=110)

    def _save(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        suites = {name: list(map(asdict, figures)) for name, figures in self._suites.items()}
        facts = {"version": 1, "machine": self._machine, "data": self._data, "suites": suites}
        (self._folder / "results.json").write_text(json.dumps(facts, indent=1))
        lines = [f"{self._machine}, on {self._data}."]
        for name, figures in self._suites.items():
            lines += ["", f"## {name}", "", "| Figure | Median | Range |", "| --- | --- | --- |"]
            lines += [f"| {' | '.join(figure.cells())} |" for figure in figures]
        (self._folder / "results.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
