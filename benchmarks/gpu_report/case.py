"""Runs one case of the GPU report."""

import argparse
from pathlib import Path

from refgame._cli.demo_set import draw_demo_set
from refgame._kernels.devices.choose import find_device, parse_device

from ..timing.workload import Setting
from .cuda import run_case


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_report.case", description=__doc__)
    parser.add_argument("case", help="such as cuda.tiers")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scratch", type=Path, required=True, help="a folder for the data")
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    device = find_device(parse_device(options.device))
    per_class, rounds = (1, 1) if options.small else (40, 5)
    root = draw_demo_set(options.scratch / f"demo-{per_class}", per_class)
    setting = Setting(root, options.scratch, device, rounds, options.small)
    for figure in run_case(options.case, setting):
        print(f"  {figure}")


if __name__ == "__main__":
    main()
