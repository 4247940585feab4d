import argparse
import importlib
import os
import platform
import tempfile
from pathlib import Path

import torch

from refgame._demo.draw import draw_demo_set

from .workload import Setting

SUITES = (
    "compat",
    "warm",
    "cold",
    "augment",
    "drawing",
    "uncached",
    "disk",
    "scale",
    "service",
    "crowd",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument("--data", type=Path, help="a folder of images; default: the demo set")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")

    device = torch.device(options.device)
    card = f", {torch.cuda.get_device_name(device)}" if device.type == "cuda" else ""
    print(f"{os.cpu_count()} {platform.machine()} cores{card}, torch {torch.__version__}")
    print(f"The median of {options.rounds} rounds, and their range.")
    with tempfile.TemporaryDirectory(prefix="refgame-bench-") as scratch:
        os.environ["REFGAME_CACHE_DIR"] = os.path.join(scratch, "cache")
        root = options.data or draw_demo_set(Path(scratch, "demo"))
        setting = Setting(root.absolute(), Path(scratch), device, options.rounds)
        for name in options.suites or SUITES:
            suite = importlib.import_module(f"{__package__}.{name}")
            print(f"\n{name}: {suite.__doc__}")
            for figure in suite.run(setting):
                print(f"  {figure}", flush=True)


if __name__ == "__main__":
    main()
