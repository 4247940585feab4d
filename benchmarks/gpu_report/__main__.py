import argparse
import os
import tempfile
from pathlib import Path

from . import __doc__ as purpose
from .steps import plan, run_steps, say

_SECONDS = 465


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_report", description=purpose)
    parser.add_argument("--device", default="cuda", help="the cases' device; cpu rehearses them")
    parser.add_argument("--small", action="store_true", help="tiny cases, whose times mean nothing")
    parser.add_argument("--out", type=Path, default="bench-results/gpu-report.txt")
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_bytes(b"")
    say(options.out, f"refgame's GPU report, with the cases on {options.device}")
    with tempfile.TemporaryDirectory(prefix="refgame-report-") as scratch:
        os.environ["REFGAME_CACHE_DIR"] = os.path.join(scratch, "cache")
        passed = run_steps(plan(options.device, scratch, options.small), options.out, _SECONDS)
    print(f"\nSaved to {options.out}.")
    return int(not passed)


raise SystemExit(main())
