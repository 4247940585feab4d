"""A loader for EGG (github.com/facebookresearch/EGG), which is never imported here."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Literal, Self

import numpy as np
import torch

from .._errors import OptionError, some, warn
from .._games.cast import Cast
from .._games.game import Game
from .._loader.batch import Batch
from .._loader.catalog import table_of
from .._loader.loader import GameLoader
from .._options import instance_of, one_of

Form = Literal["standard", "signal_game", "emcom_as_ssl"]


class EggLoader:
    """A `GameLoader` as `train_data` or `validation_data` of EGG's `Trainer`.

    List it among the trainer's `callbacks` too. EGG's checkpoints hold no loader, so that is how
    it learns the epoch, and how a resumed run plays the games of an unbroken one.

    Args:
        loader: The games.
        form: What a batch is. `"standard"`: `(sender, target, candidates, info)`.
            `"signal_game"`: likewise, with both players' images as `[K, B, ...]`.
            `"emcom_as_ssl"`: `((sender, pool), classes)`. In every form, a shared pool has game
            i's target at position i, as EGG's losses assume.
        repeat: Play the same games in every pass, as for validation. It then need not be among
            the callbacks.

    Example:
        from refgame import adapters

        loader = rg.GameLoader(rg.Catalog.open("refgame-demo/data"), rg.Game(4), 32)
        validation_data = adapters.EggLoader(loader, repeat=True)
        sender, target, candidates, info = next(iter(validation_data))
    """

    def __init__(
        self, loader: GameLoader, form: Form = "standard", *, repeat: bool = False
    ) -> None:
        instance_of("loader", loader, GameLoader)
        one_of("form", form, tuple(_FORMS))
        one_of("repeat", repeat, (False, True))
        self.loader = loader
        self.form = form
        self.repeat = repeat
        self.batch_size = loader.batch_size
        self.dataset = loader.dataset
        self._epoch = loader.epoch if repeat else None

        if form == "emcom_as_ssl":
            _require_one_answer(loader)
        first = loader.batch(0)
        self._convert(first)  # Games that don't fit the form are refused before training starts.
        texts = [name for name in first.info if name not in _tensors(first)]
        if texts:
            warn(f"EGG's logs hold only tensors, so info lacks {some(texts)}: use token numbers")
        # EGG joins an epoch's batches along axis 0, so no other axis may vary with their size.
        self._needs_full_batches = form == "signal_game" or _is_pool(first)
        if len(self) < len(loader):
            stride = loader.batch_size * loader.world_size
            if len(self) == 0:
                raise OptionError(
                    f"EGG needs full batches of these games, but an epoch has {loader.games} and a "
                    f"step takes {stride}. Lower batch_size, or raise games"
                )
            warn(
                f"EGG needs full batches of these games, so the last {loader.games % stride} of an "
                f"epoch are left out. Pass drop_last=True, or games as a multiple of {stride}"
            )

    def __len__(self) -> int:
        loader = self.loader
        # Ranks pad an uneven last step with games from elsewhere, which EGG would count twice.
        if self._needs_full_batches or loader.games % loader.world_size:
            return loader.games // (loader.batch_size * loader.world_size)
        return len(loader)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        if self._epoch is None:
            raise OptionError(
                "this EggLoader has not been told the trainer's epoch, so a resumed run would "
                "replay old games. Add it to the Trainer's callbacks, or pass repeat=True to play "
                "the same games in every pass"
            )
        self.loader.set_epoch(self._epoch)
        return map(self._convert, islice(self.loader, len(self)))

    def _convert(self, batch: Batch) -> tuple[Any, ...]:
        batch = batch._replace(info=_tensors(batch))
        if _is_pool(batch):
            batch = _in_order(batch)
        return _FORMS[self.form](batch)

    @property
    def sampler(self) -> Self:
        """The loader itself, since EGG's distributed games call `sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Chooses an epoch as EGG counts them, from 1."""
        if not self.repeat:
            self._epoch = max(epoch - 1, 0)

    # The rest is EGG's interface for callbacks.

    def on_train_begin(self, trainer: Any) -> None:
        # A run that was finished before it was resumed may still evaluate, at its last epoch.
        self.set_epoch(trainer.start_epoch)

    def on_epoch_begin(self, epoch: int) -> None:
        self.set_epoch(epoch)

    def _ignore(self, *_: object, **__: object) -> None:
        pass

    on_batch_end = on_epoch_end = on_validation_begin = on_validation_end = _ignore
    on_early_stopping = on_train_end = _ignore


def _tensors(batch: Batch) -> dict[str, torch.Tensor]:
    return {name: value for name, value in batch.info.items() if isinstance(value, torch.Tensor)}


def _is_pool(batch: Batch) -> bool:
    return bool(batch.info["candidate_index"].ndim == 1)


def _in_order(batch: Batch) -> Batch:
    """The same games, with game i's target at position i of the pool.

    Reading `target` waits for a GPU, which costs nothing here: EGG does so at every batch.
    """
    sender, target, pool, info = batch
    places = torch.arange(len(pool), device=target.device)
    if torch.equal(target, places):
        return batch
    if not torch.equal(target.sort().values, places):
        raise OptionError("EGG needs a shared pool in which each image is one game's target")
    moved = {name: info[name][target] for name in info if name.startswith("candidate_")}
    if "correct" in info:
        moved["correct"] = info["correct"][:, target]
    return Batch(sender, places, pool[target], info | moved)


def _sender_sees_all_with_the_target_first(batch: Batch) -> bool:
    seen = batch.info["sender_class"]
    shown = batch.info["candidate_class"]
    if shown.ndim != 2 or seen.shape != shown.shape or "sender_mask" in batch.info:
        return False
    if (batch.target >= shown.shape[1]).any():  # Some game has no right candidate.
        return False
    return torch.equal(seen[:, :1], shown.gather(1, batch.target[:, None]))


def _signal_game(batch: Batch) -> tuple[Any, ...]:
    if not _sender_sees_all_with_the_target_first(batch):
        raise OptionError(
            "in signal_game, the sender sees all K images with the target first: give the "
            "GameLoader samplers.SenderSeesAll(Game(K)) as its game"
        )
    sender = batch.sender.transpose(0, 1).contiguous()
    candidates = batch.candidates.transpose(0, 1).contiguous()
    return sender, batch.target, candidates, batch.info


def _require_one_answer(loader: GameLoader) -> None:
    """Refuses a pool in which senders share their answers. Samplers make their own pools."""
    game = loader.game
    if not isinstance(game, Game) or game.distractors != "batch":
        return
    table = table_of(loader.catalog)
    units = table.instances if game.match == "instance" else table.labels
    answers = units[Cast(table, game).senders.items]
    if len(np.unique(answers)) < len(answers):
        raise OptionError(
            "these pools have several right images for one game, and emcom_as_ssl scores all but "
            "one as wrong. Play samplers.Pools(Game(K)), or Game(distractors='batch') with one "
            "sender for each instance. The form 'standard' has info['correct'] for your own loss"
        )


def _emcom_as_ssl(batch: Batch) -> tuple[Any, ...]:
    if not _is_pool(batch) or batch.info["sender_index"].ndim != 1:
        raise OptionError(
            "in emcom_as_ssl, a batch's games share one pool: give the GameLoader "
            "Game(sender='photo', distractors='batch', shuffle=False) as its game"
        )
    if "correct" in batch.info and batch.info["correct"].sum() > len(batch.target):
        warn(
            "a pool holds an instance twice, and emcom_as_ssl scores one of them as wrong. With "
            "the default games, draw and weights, none does"
        )
    return (batch.sender, batch.candidates), batch.info["sender_class"]


_FORMS: dict[str, Callable[[Batch], tuple[Any, ...]]] = {
    "standard": tuple,
    "signal_game": _signal_game,
    "emcom_as_ssl": _emcom_as_ssl,
}
