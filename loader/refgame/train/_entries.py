"""What a log keeps of each batch or record. It reads no tensor until it is asked for results."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from .._errors import OptionError
from .._games.checking import LOADERS_FIELDS
from .._games.lineups import UNSHOWN
from .._loader.batch import Batch
from .._loader.catalog import Catalog
from .._loader.info import PLAYERS
from .._table.column_values import as_column, as_numpy
from .._table.columns import Column
from ._played import NO_ANSWER, Played

_OF_THE_GAME = (*LOADERS_FIELDS, "correct", "shown")
_NOT_KEPT = ("sender", "candidates", "sender_key", "candidate_keys", "pick", "right")
_NEEDED = ("target", "sender_index", "candidate_index", "candidate_class", "valid")

Kept = torch.Tensor | Column


class Entry(NamedTuple):
    """Games with the same number of places. Tensors are still on their device."""

    fields: dict[str, Kept]
    """`pick`, and those of `_OF_THE_GAME` that the games have."""
    values: dict[str, Kept]
    """The user's values, and what a sampler has added to `info`."""

    def on_host(self) -> Self:
        fields = {name: as_numpy(value) for name, value in self.fields.items()}
        values = {name: as_numpy(value) for name, value in self.values.items()}
        return type(self)(dict(fields), dict(values))

    def played(self, catalog: Catalog) -> Played:
        """The valid games, once they are checked."""
        fields = {name: as_numpy(value) for name, value in self.fields.items()}
        candidates = fields["candidate_index"]
        _require_classes_of(catalog, candidates, fields["candidate_class"])
        shape = (len(fields["target"]), candidates.shape[-1])
        pick = fields["pick"].astype(np.int64)
        outside = pick[((pick < NO_ANSWER) | (pick > shape[1])) & fields["valid"]]
        if outside.size:
            raise OptionError(
                f"a pick must be a position from 0 to {shape[1] - 1}, {shape[1]} for none of "
                f"them, or -1 for no answer; got {outside[0]}"
            )
        every = Played(
            sender=fields["sender_index"].astype(np.int64),
            candidates=np.broadcast_to(candidates, shape),
            target=fields["target"],
            correct=fields.get("correct", np.zeros(shape)).astype(bool),
            pick=pick,
            values={name: as_numpy(value) for name, value in self.values.items()},
            pool=shape[1] if candidates.ndim == 1 else 0,
        )
        return every.take(np.flatnonzero(fields["valid"]))


def entry_of_batch(catalog: Catalog, batch: Batch, pick: Any, values: Mapping[str, Any]) -> Entry:
    _, target, _, info = batch
    return _entry(catalog, {**info, "target": target}, pick, values)


def entries_of_records(
    catalog: Catalog, records: Sequence[Mapping[str, Any]], pick: Any, values: Mapping[str, Any]
) -> list[Entry]:
    """One for each record, since their numbers of candidates may differ."""
    given = {"pick": pick, **values}
    for name, value in given.items():
        _require_one_each(name, value, len(records))
    entries = []
    for place, record in enumerate(records):
        missing = [name for name in _NEEDED if name not in record]
        if missing:
            raise OptionError(f"a record lacks {missing[0]!r}: a transform must keep its entries")
        _require_keys_of(catalog, record)
        own = {name: value[place : place + 1] for name, value in given.items()}
        info = {name: [value] for name, value in record.items() if _is_plain(value)}
        entries.append(_entry(catalog, info, own.pop("pick"), own))
    return entries


def _entry(
    catalog: Catalog, info: Mapping[str, Any], pick: Any, values: Mapping[str, Any]
) -> Entry:
    games = len(info["target"])
    fields = {name: _copy(info[name]) for name in _OF_THE_GAME if name in info}
    _require_one_each("pick", pick, games)
    fields["pick"] = _positions(pick, fields)

    # The catalog has its columns anyway.
    of_items = {f"{player}_{name}" for player in PLAYERS for name in catalog.columns}
    left_out = {*_OF_THE_GAME, *_NOT_KEPT, *of_items}
    kept = {name: _column(name, info[name]) for name in info if name not in left_out}
    for name, value in values.items():
        _require_one_each(name, value, games)
        kept[name] = _column(name, value)
        if kept[name].ndim > 2:
            raise OptionError(
                f"{name} must be a text, a number or a row of numbers for each game; got the shape "
                f"{list(kept[name].shape)}. For one-hot symbols, pass {name}.argmax(-1)"
            )
    return Entry(fields, kept)


def _positions(pick: Any, fields: Mapping[str, Kept]) -> torch.Tensor:
    """From positions, or from a score for each candidate."""
    if isinstance(pick, list | tuple):
        pick = [NO_ANSWER if one is None else one for one in pick]
    try:
        pick = torch.as_tensor(pick).detach()
    except (TypeError, ValueError) as error:
        raise OptionError(f"pick must hold numbers: {error}") from None
    places = fields["candidate_index"].shape[-1]
    if pick.dim() == 1 and pick.dtype != torch.bool and not pick.is_floating_point():
        return torch.clone(pick)
    if pick.dim() != 2 or not pick.is_floating_point() or pick.shape[1] - places not in (0, 1):
        raise OptionError(
            f"pick must be a position for each game, or {places} scores; "
            f"got {pick.dtype} of shape {list(pick.shape)}"
        )
    is_empty = torch.as_tensor(fields["candidate_index"]).to(pick.device) == UNSHOWN
    is_empty = torch.nn.functional.pad(is_empty, (0, pick.shape[1] - places))
    best, position = pick.masked_fill(is_empty, -torch.inf).max(1)
    return torch.where(best.isnan(), NO_ANSWER, position)


def _copy(value: Any) -> Kept:
    """A view would keep all that it was cut from, and could be written to later."""
    return value.detach().clone() if isinstance(value, torch.Tensor) else np.array(value)


def _column(name: str, given: Any) -> Kept:
    if isinstance(given, torch.Tensor):
        return _copy(given)
    return as_column(name, given, range(len(given)), "game")


def _is_plain(value: Any) -> bool:
    """Whether it is a number, a text or a list of them, and so no prompt or picture."""
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float)


def _require_one_each(name: str, value: Any, games: int) -> None:
    is_list = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    if not is_list or len(value) != games:
        found = f"{len(value):,}" if is_list else f"one {type(value).__name__}"
        raise OptionError(f"{name} needs a value for each of {games:,} games; got {found}")


def _require_keys_of(catalog: Catalog, record: Mapping[str, Any]) -> None:
    for item, key in zip(record["candidate_index"], record.get("candidate_keys", ()), strict=False):
        if item >= len(catalog) or catalog.keys[item] != key:
            raise _of_another(catalog)


def _require_classes_of(catalog: Catalog, items: Column, classes: Column) -> None:
    is_shown = items != UNSHOWN
    if items.max() >= len(catalog) or (catalog.labels[items] != classes)[is_shown].any():
        raise _of_another(catalog)


def _of_another(catalog: Catalog) -> OptionError:
    """Each part of a split numbers its items anew, so another part's numbers mean other images."""
    return OptionError(f"these games are not of {catalog!r}: give the log their own catalog")
