"""Flags and output that several commands share."""

import argparse
from dataclasses import fields
from typing import Any, Literal, get_args, get_origin

from .._errors import OptionError
from .._games.game import Game
from .._loader.catalog import Catalog


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="the data set: a path or a URL")
    parser.add_argument("--layout", default="auto", help="default: detected")
    parser.add_argument("--class-column", metavar="NAME", help="of a manifest or of shards")
    parser.add_argument("--image-column", metavar="NAME", help="of a manifest, shards or arrays")


def add_catalog_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--classes", metavar="FILE", help="the classes to keep, one on each line")
    parser.add_argument("--per-class", type=int, metavar="N", help="keep a class's first N photos")
    parser.add_argument("--split", metavar="NAME", help="a split of the data set, a+b or all")
    parser.add_argument("--skip-bad", action="store_true", help="leave out unreadable images")


def open_catalog(options: argparse.Namespace, **more: Any) -> Catalog:
    catalog = Catalog.open(
        options.path,
        layout=options.layout,
        classes=options.classes,
        per_class=options.per_class,
        class_column=options.class_column,
        image_column=options.image_column,
        on_error="skip" if options.skip_bad else "raise",
        **more,
    )
    if options.split is None:
        return catalog
    splits = catalog.splits
    try:
        return splits[options.split]
    except KeyError as name:
        raise OptionError(f"the data set has no split {name}, only {list(splits)}") from None


def add_game_arguments(parser: argparse.ArgumentParser) -> None:
    # Only the rules that are given reach the options, so that a command can have its own defaults.
    group = parser.add_argument_group(
        "rules", "The options of refgame.Game.", argument_default=argparse.SUPPRESS
    )
    for rule in fields(Game):
        flag, about = f"--{rule.name}", f"default: {rule.default}"
        if isinstance(rule.default, bool):
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=about)
        else:
            kind = int if isinstance(rule.default, int) else str
            group.add_argument(flag, type=kind, metavar=_metavar(rule.name, rule.type), help=about)
    group.add_argument("--seed", type=int, default=0, help="default: %(default)s")


def _metavar(name: str, annotation: object) -> str:
    """What `--help` shows for a rule's value. `Game` does the checking."""
    for kind in (annotation, *get_args(annotation)):
        if get_origin(kind) is Literal:
            return "{" + ",".join(get_args(kind)) + "}"
    return "COLUMN" if name == "weights" else name.upper()


def read_game(options: argparse.Namespace, **defaults: Any) -> Game:
    """`defaults` stand in for `Game`'s own."""
    given = {
        rule.name: getattr(options, rule.name) for rule in fields(Game) if rule.name in options
    }
    return Game(**(defaults | given))
