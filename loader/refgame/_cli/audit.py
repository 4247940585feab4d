"""Tell whether games can be won without a message, and find duplicates between splits."""

import argparse
import os
import pkgutil
import sys
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from .._audit.audit import audit, compared_by
from .._errors import OptionError
from .._games.game import Game
from .._loader.catalog import Catalog, opened_of, table_of
from .._loader.sampler import Sampler
from .._loader.sheet import sheet_of_pairs
from .._runtime.files import output_path, writing
from .._table.table import KeyIndex
from .._text import printable
from ..samplers._fixed.games import FixedGames
from .shared import (
    add_catalog_arguments,
    add_game_arguments,
    add_hold_out_arguments,
    chosen_split,
    held_out_part,
    open_whole,
    read_game,
)

_MOST_LISTED, _MOST_DRAWN, _SIDE = 10, 200, 128


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_catalog_arguments(parser)
    games = parser.add_mutually_exclusive_group()
    games.add_argument("--fixed", metavar="FILE", help="audit these fixed or recorded games")
    games.add_argument(
        "--sampler",
        metavar="MODULE:NAME",
        help="audit this sampler, or the one that this function makes of a catalog",
    )
    parser.add_argument(
        "-o", "--out", type=Path, default="duplicates.png", help="the sheet; default: %(default)s"
    )
    add_hold_out_arguments(parser)
    add_game_arguments(parser)


def run(options: argparse.Namespace) -> int:
    has_own_rules = options.fixed is not None or options.sampler is not None
    if has_own_rules and any(rule.name in options for rule in fields(Game)):
        raise OptionError("--fixed and --sampler have their own rules: leave out those of a Game")
    game: Game | Sampler = read_game(options)
    out = output_path(options.out)
    whole = open_whole(options)
    if options.fixed is not None:
        game = FixedGames.read(options.fixed, whole)
    catalog = held_out_part(_split_to_play(whole, game, options), options)
    if options.sampler is not None:
        game = _import_sampler(options.sampler, catalog)
    others = np.setdiff1d(np.arange(len(whole)), whole.index_of(catalog))

    held_out = whole.select(others) if others.size else None
    report = audit(catalog, game, held_out=held_out, seed=options.seed)
    print(report, end="\n\n")
    for remedy, receivers in _remedies(report.leaks, game).items():
        print(f"Leak by {', '.join(receivers)}: {remedy}.")
    if report.colour is not None and report.colour > (1 + report.chance) / 2:
        print(
            "A message need only name a colour, which is no leak. For harder games, use "
            "--match other_instance or --sender sketch, or train with rg.Augment."
        )
    if report.duplicates:
        _show_duplicates(whole, report.duplicates, out)
    elif held_out is None:
        print("No other split to compare with: hold one out with --rest, or run `refgame check`.")
    else:
        print(f"None of the {len(held_out):,} other items has a duplicate among these.")
    print("No leak found." if report.ok else "There is a leak.")
    return 0 if report.ok else 1


def _split_to_play(whole: Catalog, game: Game | Sampler, options: argparse.Namespace) -> Catalog:
    """Without `--split`, those that the fixed games show, or else the largest."""
    if options.split is not None or not table_of(whole).mixed_splits:
        return chosen_split(whole, options)
    table = table_of(whole)
    if isinstance(game, FixedGames):
        deal = game.deal(whole, 0, 0, np.arange(len(game)))
        items = np.union1d(deal.sender, deal.candidates)
        splits = np.unique(table.splits[items[items >= 0]])
    else:
        splits = np.bincount(table.splits).argmax(axis=0, keepdims=True)
    names = [table.split_names[split] for split in splits]
    name = "+".join(names) if all(names) else "all"
    print(f"Playing on --split {printable(name)}.")
    return whole.splits[name]


def _import_sampler(name: str, catalog: Catalog) -> Game | Sampler:
    sys.path.append(os.getcwd())  # An installed command does not look there by itself.
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise OptionError(f"--sampler takes MODULE:NAME; cannot load {name!r}: {error}") from None
    is_function = callable(found) and not isinstance(found, type | Sampler)
    sampler: Game | Sampler = found(catalog) if is_function else found
    return sampler


def _remedies(leaks: list[str], game: Game | Sampler) -> dict[str, list[str]]:
    """The receivers that each remedy would stop."""
    remedies: dict[str, list[str]] = {}
    for receiver in leaks:
        remedies.setdefault(_remedy(receiver, game), []).append(receiver)
    return remedies


def _remedy(receiver: str, game: Game | Sampler) -> str:
    if receiver == "position":
        return "shuffle each game's candidates, and move its target with them"
    if isinstance(game, FixedGames):
        return "draw fair games with `refgame freeze`, or take this score as your baseline"
    if not isinstance(game, Game):
        return "choose the target only once the candidates stand, uniformly among them"
    if game.distractors == "batch":
        return "use --distractors classes, or keep a pool with samplers.Pools as the --sampler"
    if game.distractors == "other_class":
        return "use --distractors classes, which never shows a class twice"
    if game.distractors == "any" and game.match != "instance":
        return "use --distractors classes, so that only one candidate is right"
    if game.draw is not None:
        return "leave out --draw, so that frequent targets are evened out"
    return "lower --candidates, or take this score as your baseline"


def _show_duplicates(whole: Catalog, pairs: list[tuple[str, str]], out: Path) -> None:
    print(
        "Leak by duplicates: delete one of each pair, or put both in one split. "
        "`refgame check` lists them all."
    )
    for pair in pairs[:_MOST_LISTED]:
        print(f"  {printable(' = '.join(pair))}")
    if len(pairs) > _MOST_LISTED:
        print(f"  and {len(pairs) - _MOST_LISTED:,} more")
    if opened_of(whole).source.vectors:
        return
    drawn = pairs[:_MOST_DRAWN]
    index = KeyIndex(whole.keys)
    items = [[index.find(key) for key in pair] for pair in drawn]
    images = whole.load(replace(compared_by(whole), size=_SIDE), items, device="cpu")
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        sheet = sheet_of_pairs(images, drawn)
        sheet.save(out, "JPEG" if out.suffix.lower() in (".jpg", ".jpeg") else "PNG")
    print(f"Saved {len(drawn):,} of {len(pairs):,} pairs to {out}.")
