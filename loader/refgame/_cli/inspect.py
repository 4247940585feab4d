"""Show a data set's layout, classes, counts and decoded and packed sizes, and what is left out."""

import argparse
import warnings

import numpy as np

from .._errors import RefgameWarning
from .._loader.catalog import opened_of
from .._pixels import Pixels, row_format
from .._text import printable, readable_size
from .shared import add_catalog_arguments, open_catalog

_CLASSES_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_catalog_arguments(parser)
    parser.add_argument("--size", type=int, default=128, help="the decoded side; default: 128")
    parser.add_argument("--all", action="store_true", help="list every class")


def run(options: argparse.Namespace) -> int:
    rows = row_format(Pixels(options.size, packed=True))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RefgameWarning)
        catalog = open_catalog(options)
    labels = np.unique(catalog.labels)  # A split may lack some of the data set's classes.
    all_classes = catalog.classes
    classes = [all_classes[label] for label in labels]
    photos, sketches = (
        np.bincount(catalog.labels[catalog.items(view)], minlength=len(all_classes))[labels]
        for view in ("photo", "sketch")
    )
    print(f"layout    {catalog.layout}")
    print(f"classes   {len(classes):,}")
    for name, counts in (("photos", photos), ("sketches", sketches)):
        spread = f" ({counts.min():,} to {counts.max():,} a class)" if counts.any() else ""
        print(f"{name:<9} {counts.sum():,}{spread}")
    splits = catalog.splits
    if splits:
        sizes = (f"{_shown(name)} ({len(part):,})" for name, part in splits.items())
        print(f"splits    {', '.join(sizes)}")
    vectors = opened_of(catalog).source.vectors
    if vectors:
        print(f"features  {vectors}, {readable_size(len(catalog) * vectors.nbytes)} in all")
    else:
        print(f"decoded   {readable_size(len(catalog) * rows.nbytes)} at {options.size} px")
        print(f"packed    {readable_size(len(catalog) * rows.kept_bytes)}")
    account = opened_of(catalog).source.account
    if account and account.litter:
        print(f"litter    {account.litter:,} (hidden files, READMEs, checksums and the like)")
    for warning in caught:
        lines = options.advice.worded(warning.message).split("\n")
        print("warning   " + "\n          ".join(map(printable, lines)))

    shown = classes if options.all else classes[:_CLASSES_SHOWN]
    print(f"\n{'photos':>8} {'sketches':>9}  class")
    for label, name in enumerate(shown):
        print(f"{photos[label]:>8,} {sketches[label]:>9,}  {_shown(name)}")
    if len(shown) < len(classes):
        print(f"and {len(classes) - len(shown):,} more classes: --all lists them")
    return 0


def _shown(name: str) -> str:
    """In quotes, if a part of it would not be seen otherwise."""
    return name if name and name == printable(name).strip() else repr(name)
