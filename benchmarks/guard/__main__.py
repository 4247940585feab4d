import argparse
import tempfile
from pathlib import Path

import torch

from refgame._cli.demo_set import draw_demo_set

from ..timing.workload import Setting
from . import __doc__ as purpose
from .baseline import RECORDED, export, slower_cases
from .floors import below_their_floors
from .player import CASES


def main() -> str | None:
    parser = argparse.ArgumentParser("python -m benchmarks.guard", description=purpose)
    against = parser.add_mutually_exclusive_group()
    against.add_argument("--baseline", metavar="COMMIT", help=f"default: {RECORDED[:7]}")
    against.add_argument("--floors", action="store_true", help="as without git history")
    against.add_argument("--without", choices=("reuse", "cache"), help="to see the floors fail")
    against.add_argument(
        "--plant", nargs="+", choices=CASES, default=(), help="makes these take 25%% longer"
    )
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="refgame-guard-") as folder:
        scratch, commit = Path(folder).resolve(), options.baseline or RECORDED
        wants_floors = options.floors or options.without
        has_baseline = not wants_floors and export(commit, scratch / "baseline")
        if not has_baseline and (options.baseline or options.plant):
            parser.error(f"git finds no commit {commit} here")
        setting = Setting(draw_demo_set(scratch / "demo"), scratch, torch.device("cpu"), rounds=7)
        if has_baseline:
            print(f"Speed against commit {commit[:7]}, as a median and a range:", flush=True)
            slow = slower_cases(setting, scratch / "baseline", options.plant)
        else:
            why = "" if wants_floors else f", since git finds no commit {commit[:7]} here"
            print(f"Speed against the floors{why}:", flush=True)
            slow = below_their_floors(setting, options.without)
    return f"Too slow: {'; '.join(slow)}" if slow else None


raise SystemExit(main())
