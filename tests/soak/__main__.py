"""Runs the soak at its full length."""

import argparse
import tempfile
from pathlib import Path

from .supervisor import Soak

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="refgame-soak-") as scratch:
        print(*Soak(Path(scratch), options.seed).run(options.seconds), sep="\n")
