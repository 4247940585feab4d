"""Flags and output that several commands share."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any, Literal, get_args, get_origin

from .._errors import OptionError
from .._games.game import Game
from .._games.holdout import HOLD_OUT_FORM, parse_hold_out
from .._loader.catalog import Catalog
from .advice import none_as_false

# For the rules whose default is `None`.
_IF_LEFT_OUT = {
    "sender": "if left out, sketch where there are any, else photo",
    "draw": "if left out, as epoch, but no class holds more than 1/K of the targets",
    "weights": "if left out, all targets are equally likely",
    "within": "if left out, candidates come from the whole data set",
    "at_least": "if left out, every game has all its candidates",
}
_READERS: dict[str, Callable[[str], object]] = {
    "candidates": int,
    "within": lambda text: text.split(","),
    "at_least": int,
}


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="the data set: a path or a URL")
    parser.add_argument("--layout", default="auto", help="default: detected")
    parser.add_argument(
        "--class-column", type=none_as_false, metavar="NAME", help="of a table or shards, or none"
    )
    parser.add_argument("--image-column", metavar="NAME", help="of a manifest, shards or arrays")
    parser.add_argument(
        "--box-format", type=none_as_false, metavar="ORDER", help="xywh, xyxy, cxcywh or none"
    )


def add_catalog_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--classes", metavar="FILE", help="the classes to keep, one on each line")
    parser.add_argument("--per-class", type=int, metavar="N", help="keep a class's first N photos")
    parser.add_argument("--split", metavar="NAME", help="a split of the data set, a+b or all")
    parser.add_argument("--skip-bad", action="store_true", help="leave out unreadable images")


def add_hold_out_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "hold-outs", f"SPLIT is {HOLD_OUT_FORM}, as for Catalog.split. Several apply in turn."
    )
    parts = {"--rest": "play on what this split leaves", "--held-out": "play on what it holds out"}
    for part, (flag, about) in enumerate(parts.items()):
        read = partial(_hold_out, part)
        group.add_argument(
            flag, type=read, action="append", dest="hold_outs", metavar="SPLIT", help=about
        )


def _hold_out(part: int, text: str) -> tuple[int, dict[str, Any]]:
    """A place in the pair that `Catalog.split` gives, and its options."""
    options = parse_hold_out(text)
    if options is None:
        raise argparse.ArgumentTypeError(f"takes {HOLD_OUT_FORM}; got {text!r}")
    return part, options


def open_part(options: argparse.Namespace) -> Catalog:
    """The catalog that the hold-out flags leave."""
    return held_out_part(open_catalog(options), options)


def held_out_part(catalog: Catalog, options: argparse.Namespace) -> Catalog:
    for part, hold_out in options.hold_outs or ():
        catalog = catalog.split(**hold_out)[part]
    return catalog


def open_catalog(options: argparse.Namespace, **more: Any) -> Catalog:
    return chosen_split(open_whole(options, **more), options)


def open_whole(options: argparse.Namespace, **more: Any) -> Catalog:
    return Catalog.open(
        options.path,
        layout=options.layout,
        classes=options.classes,
        per_class=options.per_class,
        class_column=options.class_column,
        image_column=options.image_column,
        box_format=options.box_format,
        on_error="skip" if options.skip_bad else "raise",
        **more,
    )


def chosen_split(catalog: Catalog, options: argparse.Namespace) -> Catalog:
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
        flag = f"--{rule.name.replace('_', '-')}"
        about = _IF_LEFT_OUT.get(rule.name, f"default: {rule.default}")
        if isinstance(rule.default, bool):
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=about)
        else:
            kind = _READERS.get(rule.name, str)
            group.add_argument(flag, type=kind, metavar=_metavar(rule.name, rule.type), help=about)
    group.add_argument("--seed", type=int, default=0, help="default: %(default)s")


def _metavar(name: str, annotation: object) -> str:
    """What `--help` shows for a rule's value. `Game` does the checking."""
    for kind in (annotation, *get_args(annotation)):
        if get_origin(kind) is Literal:
            return "{" + ",".join(get_args(kind)) + "}"
    return {"weights": "COLUMN", "within": "COLUMN,...", "at_least": "N"}.get(name, name.upper())


def read_game(options: argparse.Namespace, **defaults: Any) -> Game:
    """`defaults` stand in for `Game`'s own."""
    given = {
        rule.name: getattr(options, rule.name) for rule in fields(Game) if rule.name in options
    }
    return Game(**(defaults | given))
