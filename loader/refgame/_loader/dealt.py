"""Games with all that is known of them but their images, for batches and for records alike."""

from collections.abc import Iterable

import numpy as np

from .._arrays import Ints
from .._games.dealer import COPY_OF, Dealer
from .._games.dice import Dice
from .._games.lineups import UNSHOWN
from .._table.columns import Column, holds_several_texts, holds_texts
from .catalog import Catalog, table_of
from .info import PLAYERS, chosen_columns, values_of
from .players import RECEIVER, SIDES
from .schedule import Steps


class Dealing:
    """All that fixes an epoch's games and their `info`."""

    def __init__(self, catalog: Catalog, dealer: Dealer, seed: int, columns: Iterable[str]) -> None:
        self.table = table_of(catalog)
        self.dealer = dealer
        self.seed = seed
        self.columns = chosen_columns(catalog.columns, columns)


class Dealt:
    """The games of some batches. Each array begins with the axes `[batches, games in a batch]`."""

    def __init__(self, dealing: Dealing, epoch: int, steps: Steps) -> None:
        deal = dealing.dealer.deal(epoch, steps.numbers)
        self._dealing = dealing
        self._epoch = epoch
        self._numbers = deal.info.get(COPY_OF, steps.numbers)
        self.items = (deal.sender, deal.candidates)
        """What each side sees."""
        self.target = deal.target
        self.may_have_unshown = "shown" in deal.info

        self._texts = {name: values for name, values in deal.info.items() if holds_texts(values)}
        self.info = {
            "sender_index": deal.sender,
            "candidate_index": deal.candidates,
            "sender_class": self._classes_of(deal.sender),
            "candidate_class": self._classes_of(deal.candidates),
            "valid": steps.valid,
            **{name: values for name, values in deal.info.items() if name not in self._texts},
        }
        self.has_columns = bool(dealing.columns or self._texts)
        is_drawn = any(holds_several_texts(column.values) for column in dealing.columns.values())
        self._text_dice = [self.dice("texts", side) if is_drawn else None for side in SIDES]

    def __len__(self) -> int:
        return len(self._numbers)

    def columns(self, place: int) -> dict[str, Column]:
        """The rest of one batch's `info`. A column may be as wide as an image, so it comes late."""
        found = {name: texts[place] for name, texts in self._texts.items()}
        for player, items, dice in zip(PLAYERS, self.items, self._text_dice, strict=True):
            own_dice = Dice(dice.bits[place]) if dice else None
            found |= values_of(self._dealing.columns, player, items[place], own_dice)
        return found

    def dice(self, purpose: str, side: int) -> Dice:
        """A die for each of a player's images."""
        numbers = self._numbers
        items = self.items[side]
        if side == RECEIVER and items.ndim == 2:
            # In a shared pool, each image belongs to the game whose target it is.
            owners = np.argsort(self.target, axis=1, kind="stable")
            numbers = np.take_along_axis(numbers, owners, axis=1)
        # Texts are part of a fixed game. Augmentation is not, so that one can train on such games.
        epoch = 0 if purpose == "texts" and self._dealing.dealer.is_fixed else self._epoch
        dice = Dice.seeded(self._dealing.seed).fork(purpose).fork(epoch).fork(side)
        return dice.fork(numbers).each(items.size // numbers.size)

    def _classes_of(self, items: Ints) -> Ints:
        labels = self._dealing.table.labels[items]
        if self.may_have_unshown:
            labels[items == UNSHOWN] = UNSHOWN
        return labels
