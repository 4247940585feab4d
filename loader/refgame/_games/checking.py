"""Checks what a sampler deals, since the loader reads memory by those numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import Ints
from .._errors import OptionError, some
from .dealer import COPY_OF, Deal, copies_of_targets
from .lineups import UNSHOWN

LOADERS_FIELDS = (
    "target",
    "valid",
    "sender_index",
    "candidate_index",
    "sender_class",
    "candidate_class",
)
"""The names in a batch that the loader fills in itself."""
# The axes that `candidates` may have, by whether they are a shared pool.
_CANDIDATE_AXES = {True: (1,), False: (2,), None: (1, 2)}


def checked_deal(
    method: str, answer: object, numbers: Ints, item_count: int, is_pool: bool | None
) -> Deal:
    """A copy of a sampler's answer, with its games cut into batches as `numbers` are.

    `method` names the sampler in errors. `is_pool` is `None` until its first answer tells.
    """
    if not isinstance(answer, tuple) or len(answer) not in (3, 4):
        raise OptionError(f"{method} must return a Deal; got {type(answer).__name__}")
    deal = Deal(*answer)
    taken = [name for name in deal.info if name in LOADERS_FIELDS]
    if taken:
        raise OptionError(f"{method} may not set {some(taken)} in info, as the loader does")

    read = _FieldReader(method, numbers)
    least = UNSHOWN if "shown" in deal.info else 0
    sender = read.indices("sender", deal.sender, (1, 2), item_count, least)
    axes = _CANDIDATE_AXES[is_pool]
    candidates = read.indices("candidates", deal.candidates, axes, item_count, least)
    target = read.indices("target", deal.target, (1,), candidates.shape[-1] + 1)
    info = {name: read.texts_or_numbers(name, values) for name, values in deal.info.items()}
    if COPY_OF in info:
        info[COPY_OF] = read.indices(COPY_OF, deal.info[COPY_OF], (1,), 2**63)
    if candidates.ndim == 2:  # A shared pool.
        if "correct" not in info:
            info["correct"] = copies_of_targets(candidates[:, None], target)
        correct = info["correct"]
        size = numbers.shape[1]
        if correct.dtype != bool or correct.shape[2:] != (size,):
            raise OptionError(
                f"{method} must give a pool's correct as a mask of shape [{size}, {size}]; "
                f"got {correct.dtype} of shape {list(correct.shape[1:])}"
            )
    deal = Deal(sender, candidates, target, info)
    if least == UNSHOWN:
        _check_unshown(method, deal)
    return deal


def _check_unshown(method: str, deal: Deal) -> None:
    for name, items in (("sender", deal.sender), ("candidates", deal.candidates)):
        is_unshown = items == UNSHOWN
        if not is_unshown.any():
            continue
        is_before_shown = is_unshown[..., :-1] & ~is_unshown[..., 1:]
        if items.ndim != 3 or is_unshown[..., 0].any() or is_before_shown.any():
            raise OptionError(
                f"{method} may give -1 as {name} only at the end of a game's own row, "
                "after at least one item"
            )

    is_unshown = deal.candidates == UNSHOWN
    if not is_unshown.any():
        return
    shown = deal.info["shown"]
    if shown.dtype != bool or not np.array_equal(shown, ~is_unshown):
        raise OptionError(f"{method} must give shown as the mask `candidates != -1`")
    is_right = np.arange(is_unshown.shape[-1]) == deal.target[..., None]
    if np.shape(deal.info.get("correct", ())) == is_right.shape:
        is_right |= deal.info["correct"].astype(bool)
    if (is_right & is_unshown).any():
        raise OptionError(f"{method} gave a candidate that is not shown as a right one")


def _are_lists_of_texts(values: Any, games: int) -> bool:
    """Whether each game has a list of texts. The lists may differ in length."""
    is_object_array = isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1
    if not (is_object_array or isinstance(values, list | tuple)) or len(values) != games:
        return False
    if not all(isinstance(texts, list | tuple) for texts in values):
        return False
    return all(isinstance(text, str) for texts in values for text in texts)


class _FieldReader(NamedTuple):
    """Turns `[games, ...]` into `[batches, games in a batch, ...]`, or refuses it."""

    method: str
    games: Ints

    def numbers(self, name: str, values: ArrayLike) -> NDArray[Any]:
        array = np.array(values)
        if array.shape[:1] != (self.games.size,) or array.dtype.kind not in "biuf":
            raise OptionError(
                f"{self.method} must give numbers for each of {self.games.size} games as {name}; "
                f"got {array.dtype} of shape {list(array.shape)}"
            )
        return array.reshape(*self.games.shape, *array.shape[1:])

    def texts_or_numbers(self, name: str, values: ArrayLike) -> NDArray[Any]:
        if _are_lists_of_texts(values, self.games.size):
            lists = (list(texts) for texts in cast(Sequence[Any], values))
            return np.fromiter(lists, object, self.games.size).reshape(self.games.shape)
        if np.asarray(values).dtype.kind in "OUT":
            texts = np.array(values, object)
            is_texts = all(isinstance(text, str) for text in texts.flat)
            if is_texts and texts.shape[:1] == (self.games.size,):
                return texts.reshape(*self.games.shape, *texts.shape[1:])
        return self.numbers(name, values)

    def indices(
        self, name: str, values: ArrayLike, axes: tuple[int, ...], limit: int, least: int = 0
    ) -> Ints:
        array = self.numbers(name, values)
        if name == "sender" and array.shape[2:] == (0,):
            return array.astype(np.int64)
        if array.ndim - 1 not in axes or not array.size or array.dtype.kind not in "iu":
            raise OptionError(
                f"{self.method} must give {name} as integers with {' or '.join(map(str, axes))} "
                f"axes; got {array.dtype} of shape {list(np.shape(values))}"
            )
        outside = array[(array < least) | (array >= limit)]
        if outside.size:
            raise OptionError(
                f"{self.method} gave {outside[0]} as {name}, outside 0 to {limit - 1}"
            )
        return array.astype(np.int64)
