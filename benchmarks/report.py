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
        from .chart import draw_chart

        draw_chart(self._suites["loaders"], self._machine, self._folder / "chart.png")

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
