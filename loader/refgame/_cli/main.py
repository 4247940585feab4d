"""Parses the command line, and turns errors into one line."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence

from .._errors import RefgameError
from .._text import printable
from .._version import VERSION
from . import audit, cache, check, demo, doctor, freeze, inspect, preview
from .advice import Advice

_COMMANDS = (demo, inspect, preview, check, audit, cache, freeze, doctor)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("refgame", description="Data for image referential games.")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run, usage=command.format_usage)
    options = parser.parse_args(arguments)
    options.advice = advice = Advice(options.usage(), arguments or sys.argv[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # File names may be any bytes.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = advice.show_warning
            return int(options.run(options))
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (RefgameError, OSError) as error:
        print(f"error: {printable(advice.worded(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
