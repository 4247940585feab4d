"""Chooses classes, instances or groups to hold out, by the seed and their names alone.

Each name draws a lot, and the lowest lots are held out. So when others come or go, a name changes
sides only where the count forces that. Like games, the lots are the same on every machine.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
import xxhash

from .._arrays import Flags, Floats, Ints
from .._errors import OptionError, some
from .._options import finite, whole
from .._table.columns import Column
from .._table.groups import NO_VALUE, Values, combined, require_values, values_in
from .._table.narrow import rank_in_group
from .._table.table import Table, composed
from .dice import Bits, Dice

HOLD_OUT_FORM = "classes=X, instances=X or groups=X,by=COLUMNS, then ,seed=N"


def parse_hold_out(text: str) -> dict[str, Any] | None:
    """The options of `Catalog.split` as flags spell them, or `None` for any other text."""
    # Only a comma before an option ends a value, since a file's name may have commas too.
    pairs = [pair.partition("=") for pair in re.split(r",(?=\w+=)", text)]
    given = {name: value for name, _, value in pairs if value}
    has_one_amount = given.keys() - {"seed"} in ({"classes"}, {"instances"}, {"groups", "by"})
    if len(given) != len(pairs) or not has_one_amount:
        return None
    options = {name: _number_or_text(value) for name, value in given.items()}
    if "by" in given:
        options["by"] = given["by"].split(",")
    return options


def _number_or_text(text: str) -> object:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def held_out_names(option: str, names: Sequence[str], amount: float, seed: int) -> list[str]:
    """A count or a share of the names. `option` is what the user has called that amount."""
    count = _counts(option, amount, np.array([len(names)]), round_up_by=0.5)[0]
    lots = _dice_of(names, seed, f"held-out {option}").bits
    return [names[place] for place in np.argsort(lots, kind="stable")[:count]]


def held_out_instances(table: Table, source: Table, amount: float, seed: int) -> Flags:
    """Takes `amount` of each class, but leaves each at least one instance.

    `source` is the whole data set's table. It names the instances, so that one keeps its lot in a
    part that has only some of its items.
    """
    labels = table.instance_labels()
    sizes = np.bincount(labels, minlength=len(table.classes))
    # Each class rounds its share by a lot of its own. That keeps the overall share right with many
    # small classes, and no class's count depends on another's.
    rounding = _dice_of(table.classes, seed, "rounding").uniform()
    counts = _counts("instances", amount, sizes, rounding)
    small = np.flatnonzero((counts >= sizes) & (sizes > 0))
    if isinstance(amount, Integral) and small.size:
        names = some([table.classes[label] for label in small])
        raise OptionError(f"instances={amount} of each class would leave none of {names}")

    lots = np.empty(table.instance_count, np.uint64)
    lots_in_source = _dice_of(source.instance_keys(), seed, "held-out instances").bits
    lots[table.instances] = lots_in_source[source.instances[table.records]]
    held: Flags = rank_in_group(labels, lots) < np.minimum(counts, sizes - 1)[labels]
    return held[table.instances]


def held_out_groups(
    table: Table, columns: Mapping[str, Column], by: Sequence[str], amount: float, seed: int
) -> Flags:
    """Takes whole groups. Of combinations, it passes over one that is the last with some value."""
    values = [_of_instances(name, table, values_in(name, table, columns)) for name in by]
    groups = combined(*(own.numbers for own in values))
    firsts = np.unique(groups, return_index=True)[1]
    count = _counts("groups", amount, np.array([len(firsts)]), round_up_by=0.5)[0]

    dice = Dice.seeded(seed).fork("held-out groups")
    for own in values:
        dice = dice.fork(_hashes(own.names())[own.numbers[firsts]])
    held = np.argsort(dice.bits, kind="stable")
    if len(by) > 1:
        held = _dispensable(held, [own.numbers[firsts] for own in values])
        if len(held) < count:
            raise OptionError(
                f"groups={amount!r} is {count:,} of {len(firsts):,} combinations of {some(by)}, "
                f"but with this seed only {len(held):,} can go while every value stays in the rest"
            )
    return np.isin(groups, held[:count])[table.instances]


def _of_instances(name: str, table: Table, values: Values) -> Values:
    """An instance stays whole, so those of its items that have a value must agree on it."""
    of_items = values.numbers
    numbers = np.full(table.instance_count, NO_VALUE)
    np.maximum.at(numbers, table.instances, of_items)
    of_own_instance = numbers[table.instances]
    require_values(name, table, np.arange(len(table)), of_own_instance == NO_VALUE)
    torn = np.flatnonzero((of_items != of_own_instance) & (of_items != NO_VALUE))
    if torn.size:
        items = np.flatnonzero(table.instances == table.instances[torn[0]]).tolist()
        raise OptionError(
            f"{some([table.keys[item] for item in items])} show one instance, which a split keeps "
            f"whole, but differ in column {name!r}: give them one value, or use catalog.select"
        )
    return values._replace(numbers=numbers)


def _dispensable(order: Ints, values: list[Ints]) -> Ints:
    """Those groups that can go, one after another in this order, with no value lost."""
    left = [np.bincount(own).tolist() for own in values]
    rows = np.column_stack(values)[order].tolist()
    going = []
    for group, row in zip(order.tolist(), rows, strict=True):
        if all(counts[value] > 1 for counts, value in zip(left, row, strict=True)):
            going.append(group)
            for counts, value in zip(left, row, strict=True):
                counts[value] -= 1
    return np.array(going, np.int64)


def _dice_of(names: Sequence[str], seed: int, purpose: str) -> Dice:
    """A die for each name, which depends on no other name."""
    return Dice.seeded(seed).fork(purpose).fork(_hashes(names))


def _hashes(names: Sequence[str]) -> Bits:
    encoded = (composed(name).encode(errors="surrogatepass") for name in names)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, encoded), np.uint64, len(names))


def _counts(option: str, amount: float, sizes: Ints, round_up_by: float | Floats) -> Ints:
    """How many to take from groups of these sizes. `amount` is a count or a share."""
    if isinstance(amount, Integral):
        return np.full(len(sizes), whole(option, amount, 1))
    if not 0 < finite(option, amount) < 1:
        raise OptionError(f"{option} must be a count, or a share between 0 and 1; got {amount!r}")
    return np.floor(sizes * float(amount) + round_up_by).astype(np.int64)
