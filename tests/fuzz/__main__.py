"""Fuzzes one parser with atheris, until an input crashes it, hangs it or takes too much memory."""

import argparse
import sys
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import atheris

from . import TARGETS

_SECONDS_FOR_AN_INPUT = 10
_LONGEST_INPUT = 4096


def main() -> None:
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("name", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=120, help="default: %(default)s")
    parser.add_argument("--memory", type=int, default=1500, help="in MB; default: %(default)s")
    options = parser.parse_args()

    # libFuzzer ends the process itself, so this folder stays, with any input that failed.
    folder = Path(tempfile.mkdtemp(prefix=f"refgame-fuzz-{options.name}-"))
    tempfile.tempdir = str(folder)
    (corpus := folder / "corpus").mkdir()
    import_module("torch")  # Its import is slow under the hook below.
    with atheris.instrument_imports(include=["refgame"], enable_loader_override=False):
        target = import_module(f".{options.name}", __package__)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = {
        "max_total_time": options.seconds,
        "rss_limit_mb": options.memory,
        "timeout": _SECONDS_FOR_AN_INPUT,
        "max_len": max(_LONGEST_INPUT, *map(len, target.SEEDS)),
        "artifact_prefix": f"{folder}/",
    }
    warnings.simplefilter("ignore")
    arguments = [sys.argv[0], str(corpus), *(f"-{name}={value}" for name, value in flags.items())]
    atheris.Setup(arguments, target.one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
