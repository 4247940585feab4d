"""The loader."""

import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch

from .._assemble.choose import make_kernel
from .._assemble.vectors import VectorGather
from .._decode.choose import DECODERS, DecoderName
from .._errors import OptionError
from .._games.cast import items_of_view
from .._games.game import Game
from .._options import instance_of, one_of, whole
from .._pixels import Pixels, for_kernel, row_format
from .batch import Batch
from .catalog import Catalog
from .feed import Feed, Player
from .passes import Pass
from .placement import find_device, find_rank, parse_device
from .sampler import Sampler, bind
from .schedule import Schedule
from .state import Identity, Position, read_state, save_state
from .stats import Stats

_DEFAULT_PIXELS = Pixels()


class GameLoader:
    """Yields an epoch of `Batch`es each time that it is iterated.

    Args:
        catalog: The data set.
        game: The rules, `FixedGames` or a sampler.
        batch_size: The games in a batch, on each rank.
        pixels: How images become tensors.
        sender_pixels: Overrides `pixels` for the sender.
        device: `"auto"` is this rank's GPU if there is one, else the CPU.
        decoder: `"auto"` is DALI on a GPU that has it, else OpenCV.
        seed: Fixes the games, in every release and on every machine.
        games: The games in an epoch, over all ranks. By default, one for each sender.
        drop_last: Leave out a last step that is not full.
        rank: By default from `torch.distributed`, else from `RANK`, at first use.
        world_size: Likewise, else from `WORLD_SIZE`.
    """

    batch_sampler = None
    """Lightning looks for one wherever it finds a `sampler`."""

    def __init__(
        self,
        catalog: Catalog,
        game: Game | Sampler,
        batch_size: int,
        *,
        pixels: Pixels = _DEFAULT_PIXELS,
        sender_pixels: Pixels | None = None,
        device: str | torch.device = "auto",
        decoder: DecoderName = "auto",
        seed: int = 0,
        games: int | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.catalog, self.game, self.drop_last = catalog, game, drop_last
        self.pixels = pixels
        self.sender_pixels = pixels if sender_pixels is None else sender_pixels
        instance_of("catalog", catalog, Catalog)
        instance_of("pixels", pixels, Pixels)
        instance_of("sender_pixels", self.sender_pixels, Pixels)
        one_of("drop_last", drop_last, (False, True))
        one_of("decoder", decoder, DECODERS)
        for wanted in (pixels, self.sender_pixels):
            catalog._stores.origin.require(decoder, row_format(wanted))
        self.batch_size = whole("batch_size", batch_size, 1)
        self._decoder, self._asked_device = decoder, parse_device(device)
        self._rank = None if rank is None else whole("rank", rank, 0)
        self._world_size = None if world_size is None else whole("world_size", world_size, 1)
        if catalog._stores.origin.holds_vectors and {pixels, self.sender_pixels} != {Pixels()}:
            raise OptionError("feature vectors keep their values: leave out pixels")
        if isinstance(game, Game) and game.distractors == "batch" and batch_size == 1:
            raise OptionError("with batch_size=1, a shared pool holds only the right candidate")
        self._dealer = bind(game, catalog, seed, games)
        self.seed = int(seed)
        if rank is not None and world_size is not None:
            self._make_schedule(*find_rank(self._rank, self._world_size))
        else:
            self._make_schedule(0, self._world_size or 1)

        self._position = Position()
        self._passes: weakref.WeakSet[Pass] = weakref.WeakSet()

    def __getstate__(self) -> dict[str, Any]:
        """The options and the position. Another process finds its own rank and device."""
        left_out = ("_dealer", "_feed", "_passes", "device")
        state = {name: value for name, value in vars(self).items() if name not in left_out}
        return state | {"_games": self.games, "_position": replace(self._position)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        games = state.pop("_games")
        vars(self).update(state)
        self._dealer = bind(self.game, self.catalog, self.seed, games)
        self._passes = weakref.WeakSet()

    @property
    def games(self) -> int:
        """The games in an epoch, over all ranks."""
        return self._dealer.games

    @property
    def epoch(self) -> int:
        """The epoch that the next pass plays. It advances with an epoch's last batch."""
        return self._position.epoch

    @property
    def sampler(self) -> Self:
        """The loader itself, for trainers that call `loader.sampler.set_epoch`."""
        return self

    @property
    def dataset(self) -> range:
        """The numbers of an epoch's games, for trainers that take `len(loader.dataset)`."""
        return range(self.games)

    @cached_property
    def device(self) -> torch.device:
        return find_device(self._asked_device)

    @property
    def rank(self) -> int:
        return self._schedule.rank

    @property
    def world_size(self) -> int:
        return self._schedule.world_size

    @property
    def stats(self) -> Stats:
        stores = {player.store for player in self._feed.players}
        store, assembler, *_ = self._feed.players[1]
        counts = sum((store.counts for store in stores), Counter[str]())
        return Stats(
            decoder=store.source.name,
            kernel=assembler.name,
            batches=self._position.batches,
            wait_seconds=self._position.wait_seconds,
            decoded=counts["decoded"],
            fallbacks=counts["fallbacks"],
            from_disk=counts["from_disk"],
            downloaded=counts["downloaded"],
            kept_bytes=sum(store.shelf.count * store.shelf.row_bytes for store in stores),
        )

    def __len__(self) -> int:
        return len(self._schedule)

    def __iter__(self) -> Iterator[Batch]:
        self._passes.add(batches := Pass(self._position, lambda: (self._feed, self._schedule)))
        return batches

    def batch(self, step: int, *, epoch: int | None = None) -> Batch:
        """The batch at a step of an epoch, by default the current one. It changes nothing."""
        step = whole("step", step, 0, len(self) - 1)
        epoch = self.epoch if epoch is None else self._checked_epoch(epoch)
        return self._feed.order(self._schedule, epoch, step).deliver()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Choosing the current one keeps a loaded position."""
        position = self._position
        if (epoch := self._checked_epoch(epoch)) != position.epoch:
            # A trainer that was saved at an epoch's last step resumes in that epoch.
            is_finished = position.is_loaded and (position.epoch, position.start) == (epoch + 1, 0)
            position.move_to(epoch, self.games if is_finished else 0)

    def state_dict(self) -> dict[str, int | str]:
        """What the trainer has received, as a few JSON values. All ranks agree on it."""
        return save_state(self._position, self._identity())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continues from a saved position, with any batch size and number of ranks."""
        epoch, games_done = read_state(state, self._identity())
        self._position.move_to(self._checked_epoch(epoch), games_done)
        self._position.is_loaded = True
        for batches in self._passes:
            batches.restart()

    def close(self) -> None:
        """Ends all passes, and lets go of buffers and threads. The catalog keeps its rows."""
        for batches in list(self._passes):
            batches.close()
        self.__dict__.pop("_feed", None)
        self.catalog._stores.workers.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _identity(self) -> Identity:
        table = self.catalog._table
        data = f"{len(table)} items in {len(table.classes)} classes, {table.fingerprint}"
        return Identity(data, self._dealer.describe(), self.seed, self.games)

    def _checked_epoch(self, epoch: int) -> int:
        return whole("epoch", epoch, 0, (2**63 - 1) // self.games - 1)

    @property
    def _schedule(self) -> Schedule:
        # Not kept, since `len` may be asked before the process group exists.
        return self._make_schedule(*find_rank(self._rank, self._world_size))

    def _make_schedule(self, rank: int, world_size: int) -> Schedule:
        schedule = Schedule(self.games, self.batch_size, self.drop_last, rank, world_size)
        if not len(schedule):
            raise OptionError(
                f"drop_last=True leaves no batch: an epoch has {self.games} games, and a step "
                f"takes {self.batch_size * world_size}. Lower batch_size, or raise games"
            )
        return schedule

    @cached_property
    def _feed(self) -> Feed:
        needed: list[int | None] = [None, None]
        if isinstance(game := self.game, Game) and (
            row_format(self.pixels) != row_format(self.sender_pixels)
        ):
            # Then there are two stores, and the first must leave GPU memory to the second.
            views = (game.sender, game.receiver)
            needed = [len(items_of_view(self.catalog._table, "", view)) for view in views]
        sender, receiver = map(self._player, (self.sender_pixels, self.pixels), needed)
        return Feed(self.catalog._table, self._dealer, self.seed, (sender, receiver))

    def _player(self, pixels: Pixels, needed: int | None) -> Player:
        stores = self.catalog._stores
        store = stores.get(self.device, self._decoder, row_format(pixels), needed)
        if stores.origin.holds_vectors:
            return Player(store, VectorGather(), pixels, None)
        fused, transform = for_kernel(pixels), getattr(pixels.augment, "transform", None)
        return Player(store, make_kernel(fused, self.device, stores.threads), fused, transform)
