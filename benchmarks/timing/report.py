"""Prints the figures, and saves them as JSON, as the manual's tables and as a chart."""

import importlib
import json
import os
import platform
from dataclasses import asdict
from pathlib import Path

import torch

from ..peers import installed
from .measure import Figure
from .workload import Setting


def run_suite(module: str, setting: Setting) -> list[Figure]:
    suite = importlib.import_module(module)
    purpose = (suite.__doc__ or "").splitlines()[0]
    print(f"\n{module.rpartition('.')[2]}: {purpose}", flush=True)
    figures = []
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

    def draw_chart(self, file: Path) -> None:
        if not installed("matplotlib"):
            print("  no chart, since matplotlib is not installed")
            return
        from .chart import draw_chart

        file.parent.mkdir(parents=True, exist_ok=True)
        draw_chart(self._suites["loaders"], self._machine, file)

    def _save(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        suites = {name: list(map(asdict, figures)) for name, figures in self._suites.items()}
        facts = {"version": 1, "machine": self._machine, "data": self._data, "suites": suites}
        (self._folder / "results.json").write_text(json.dumps(facts, indent=1))
        lines = [f"{self._machine}, on {self._data}."]
        for name, figures in self._suites.items():
            lines += ["", f"## {name}"]
            lines += _wide_table([figure for figure in figures if figure.column])
            lines += _table([figure for figure in figures if not figure.column])
        (self._folder / "results.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _table(figures: list[Figure]) -> list[str]:
    return _markdown(["Figure", "Median"], [[figure.name, figure.summary] for figure in figures])


def _wide_table(figures: list[Figure]) -> list[str]:
    """Medians only, with a row for each name."""
    units = {figure.column: figure.unit for figure in figures}
    rows: dict[str, list[str]] = {}
    for figure in figures:
        rows.setdefault(figure.name, [figure.name]).append(figure.rounded(figure.median))
    header = ["Loader", *(f"{column}, {unit}" for column, unit in units.items())]
    return _markdown(header, list(rows.values()))


def _markdown(header: list[str], rows: list[list[str]]) -> list[str]:
    if not rows:
        return []
    rule = ["---"] * len(header)
    return ["", *(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])]


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
