"""The rules of a game. Pickles in users' checkpoints name this module, so `Game` stays here."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

from .._errors import OptionError
from .._options import one_of, set_fields, whole
from .._table.groups import column_names
from .._table.table import VIEWS, View
from .weights import checked_weights

Match = Literal["instance", "class", "other_instance"]
Distractors = Literal["classes", "other_class", "same_class", "any", "batch"]
Draw = Literal["epoch", "class", "each_class"]


@dataclass(frozen=True)
class Game:
    """Who sees what, and how targets and distractors are chosen.

    Args:
        candidates: K, the number of images that the receiver sees. A shared pool ignores it.
        sender: The sender's view. `None` means sketches if the catalog has them, else photos.
        receiver: The candidates' view, likewise.
        match: What the target shares with the sender's image. `"instance"`: it is the same thing.
            `"class"`: it is drawn afresh from its class. `"other_instance"`: its class, but it is
            never the same thing.
        distractors: `"classes"`: each from its own class, none the target's. `"other_class"`: any
            class but the target's. `"same_class"`: the target's class. `"any"`: any other
            instance. `"batch"`: the batch's targets form one shared pool.
        draw: `"epoch"`: senders come from one shuffle of them all after another. `"class"`: a
            uniform class, then a uniform sender in it. `"each_class"`: likewise, but the classes
            come from one shuffle of them all after another. `None` is `"epoch"`, except that a
            class or instance with more than 1/K of the targets gives games to the others, as
            picking it would beat chance.
        shuffle: `False` leaves a shared pool in the senders' order, so that `target` is
            `arange(B)` and the diagonal of a `[B, B]` score matrix is right.
        weights: A column's name, or a number for each item in the catalog's order. Each target is
            then drawn afresh from the receiver's view in proportion to them, or within its class
            if `draw` chooses the class. Distractors are weighted to match.
        within: A column's name, or a list of names. A game's candidates then all have the target's
            values there, and `distractors` applies within that group. Groups that are too small
            are left out.
        at_least: Lets a game have as few candidates as this, where its group has no more.
            `info["shown"]` marks the real ones. The rest come last, as zeros with the index -1.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        game = rg.Game(3, sender="sketch", match="class")
        batch = rg.GameLoader(catalog, game, 8).batch(0)
        assert batch.candidates.shape[:2] == (8, 3)
    """

    candidates: int = 4
    _: KW_ONLY
    sender: View | None = None
    receiver: View | None = "photo"
    match: Match = "instance"
    distractors: Distractors = "classes"
    draw: Draw | None = None
    shuffle: bool = True
    weights: Any = None
    within: str | Sequence[str] | None = None
    at_least: int | None = None

    def __post_init__(self) -> None:
        set_fields(self, candidates=whole("candidates", self.candidates, 2))
        set_fields(self, weights=checked_weights(self.weights))
        one_of("sender", self.sender, (*VIEWS, None))
        one_of("receiver", self.receiver, (*VIEWS, None))
        one_of("match", self.match, get_args(Match))
        one_of("distractors", self.distractors, get_args(Distractors))
        one_of("draw", self.draw, (*get_args(Draw), None))
        one_of("shuffle", self.shuffle, (False, True))
        if not self.shuffle and self.distractors != "batch":
            raise OptionError(
                "shuffle=False needs distractors='batch': among a game's own candidates, "
                "a fixed position would give the target away"
            )
        if self.distractors == "same_class" and self.match != "instance":
            raise OptionError(
                f"match={self.match!r} with distractors='same_class' makes every candidate right: "
                "use match='instance', or other distractors"
            )
        self._check_groups()

    def _check_groups(self) -> None:
        if self.within is not None:
            set_fields(self, within=column_names("within", self.within) or None)
        if self.at_least is not None:
            set_fields(self, at_least=whole("at_least", self.at_least, 2, self.candidates))
        if not self.within and not self.at_least:
            return
        option = "within" if self.within else "at_least"
        if self.distractors == "batch":
            raise OptionError(
                f"{option} is for a game's own candidates, and distractors='batch' has none. "
                "For pools from one group, use samplers.Pools(Game(batch_size, within=...))"
            )
        if self.match == "other_instance" and self.distractors == "any":
            raise OptionError(
                f"with {option}, distractors='any' may have to show the sender's own instance, "
                "which match='other_instance' forbids: use distractors='classes', or match='class'"
            )
