"""Fuzz targets for the parsers that refgame has of its own.

Each module here is a target. Its `one_input(data)` catches the errors that the parser promises and
lets all others out. Its `SEEDS` are the inputs to start from, with all that ever failed among them.
"""

import pkgutil

TARGETS = [
    name for _, name, _ in pkgutil.iter_modules(__path__) if not name.startswith(("_", "test_"))
]
