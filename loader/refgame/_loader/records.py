"""Turns games into records of plain values."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from .._arrays import Ints
from .._games.lineups import UNSHOWN
from .dealt import Dealing, Dealt
from .originals import Originals
from .schedule import Schedule, Steps

Record = dict[str, Any]


def records_of(dealing: Dealing, epoch: int, steps: Steps) -> Iterator[Record]:
    """The games of one batch, without their images."""
    dealt = Dealt(dealing, epoch, steps)
    fields = {name: values[0] for name, values in dealt.info.items()} | dealt.columns(0)
    if dealing.dealer.is_pool:
        # What a batch says once of its pool, each record says of its own candidates.
        for column in ("index", "class", *dealing.columns):
            name = f"candidate_{column}"
            fields[name] = np.broadcast_to(fields[name], (steps.numbers.size, *fields[name].shape))
    listed = {name: values.tolist() for name, values in fields.items()}
    keys = dealing.table.keys
    for place, target in enumerate(dealt.target[0].tolist()):
        info = {name: values[place] for name, values in listed.items()}
        if dealt.may_have_unshown:
            _drop_unshown(info, "sender_index", "sender_")
            _drop_unshown(info, "candidate_index", "candidate_", "correct", "shown")
        yield {
            # Where none is right, the target is the number of candidates.
            "target": min(target, len(info["candidate_index"])),
            "sender_key": _for_each(keys.__getitem__, info["sender_index"]),
            "candidate_keys": _for_each(keys.__getitem__, info["candidate_index"]),
            **info,
        }


def _drop_unshown(info: Record, index: str, prefix: str, *others: str) -> None:
    """Shortens each list that has an entry for each of one player's images."""
    items = info[index]
    if not isinstance(items, list) or UNSHOWN not in items:
        return
    for name, values in info.items():
        is_own = name.startswith(prefix) or name in others
        if is_own and isinstance(values, list) and len(values) == len(items):
            info[name] = values[: items.index(UNSHOWN)]


def numbered_records(dealing: Dealing, epoch: int, numbers: Ints, pool: int | None) -> list[Record]:
    """The games with these numbers. With `pool`, so many in a row share their candidates."""
    if pool is None:
        one_step = Steps(numbers[None], valid=np.ones((1, len(numbers)), bool))
        return list(records_of(dealing, epoch, one_step))
    schedule = Schedule.of(dealing.dealer, pool, drop_last=False, rank=0, world_size=1)
    pools = {
        step: list(records_of(dealing, epoch, schedule.steps(step, 1)))
        for step in np.unique(numbers // pool).tolist()
    }
    return [deepcopy(pools[number // pool][number % pool]) for number in numbers.tolist()]


def with_images(records: Sequence[Record], originals: Originals) -> list[Record]:
    """The records with `sender` and `candidates`. An image that repeats is read once."""
    shown = [np.append(one["sender_index"], one["candidate_index"]) for one in records]
    images = originals.read(np.concatenate(shown).astype(np.int64).tolist())

    def image_of(item: int) -> Any:
        return originals.own_copy(images[item])

    return [
        {
            "sender": _for_each(image_of, record["sender_index"]),
            "candidates": _for_each(image_of, record["candidate_index"]),
            **record,
        }
        for record in records
    ]


def _for_each(look_up: Callable[[int], Any], items: int | list[int]) -> Any:
    """A sender sees one image, or a list of them."""
    if isinstance(items, list):
        return [look_up(item) for item in items]
    return look_up(items)
