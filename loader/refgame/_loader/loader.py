"""The loader: its options, its position in an epoch, and its passes."""

import math
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Self

import torch

from .._errors import OptionError
from .._features import Features, pixels_of
from .._games.dealer import first_games, require_batch_size
from .._games.game import Game
from .._images.choose import DECODERS, DecoderName
from .._kernels.devices.choose import device_at, find_device, parse_device
from .._options import instance_of, one_of, whole
from .._pixels import Pixels, row_format
from .._rows.gatherer import Gatherer
from .._runtime.launchers import find_rank, warn_of_doubtful_rank
from .._runtime.limits import require_memory
from .._runtime.locks import cached_property, let_go_of_all
from .._runtime.workers import paused
from .batch import Batch
from .catalog import Catalog, opened_of, table_of
from .epoch import EpochIterator
from .info import chosen_columns, require_free_names
from .opened import Opened
from .planner import Planner
from .players import RECEIVER, gatherers_of
from .position import Identity, Position
from .sampler import Sampler, bind, rules_of
from .schedule import Schedule, checked_epoch
from .searches import Searches
from .stats import COUNTS, Stats

_DEFAULT_PIXELS = Pixels()
# The integers that dealing and locating hold for each image.
_INDEX_BYTES = 64


class GameLoader:
    """Yields an epoch of `Batch`es each time that it is iterated.

    Args:
        catalog: The data set.
        game: The rules, `FixedGames` or a sampler.
        batch_size: The games in a batch, on each rank.
        pixels: How images become tensors: as `Pixels`, or as a frozen model's `Features`.
        sender_pixels: Overrides `pixels` for the sender.
        columns: Names in `catalog.columns`. Each adds `sender_<name>` and `candidate_<name>` to
            `info`. Of several texts, a game draws one.
        device: `"auto"` is this rank's GPU if there is one, else the CPU.
        decoder: `"auto"` is DALI on a GPU that has it, else OpenCV.
        seed: Fixes the games, in every release and on every machine.
        games: The games in an epoch, over all ranks. By default, one for each sender.
        drop_last: Leave out a last step that is not full.
        rank: By default from `torch.distributed`, else from `RANK`, at first use.
        world_size: Likewise, else from `WORLD_SIZE`.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        loader = rg.GameLoader(catalog, rg.Game(candidates=4), 32, pixels=rg.Pixels(64))
        for sender, target, candidates, info in loader:
            print(sender.shape, candidates.shape)  # [32, 3, 64, 64] and [32, 4, 3, 64, 64]
    """

    batch_sampler = None
    """Lightning looks for one wherever it finds a `sampler`."""

    def __init__(
        self,
        catalog: Catalog,
        game: Game | Sampler,
        batch_size: int,
        *,
        pixels: Pixels | Features = _DEFAULT_PIXELS,
        sender_pixels: Pixels | Features | None = None,
        columns: Iterable[str] = (),
        device: str | torch.device = "auto",
        decoder: DecoderName = "auto",
        seed: int = 0,
        games: int | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        instance_of("catalog", catalog, Catalog)
        self.catalog = catalog
        self.game = game
        self.pixels = pixels
        self.sender_pixels = pixels if sender_pixels is None else sender_pixels
        images = [pixels_of("pixels", pixels), pixels_of("sender_pixels", self.sender_pixels)]
        one_of("drop_last", drop_last, (False, True))
        one_of("decoder", decoder, DECODERS)
        for wanted in images:
            self._opened.source.require(wanted, decoder)
        self.drop_last = drop_last
        self.batch_size = whole("batch_size", batch_size, 1)
        self._decoder = decoder
        self._asked_device = parse_device(device)
        self._rank = None if rank is None else whole("rank", rank, 0)
        self._world_size = None if world_size is None else whole("world_size", world_size, 1)
        self.columns = tuple(chosen_columns(catalog.columns, columns))

        self._searches = Searches()
        self._bind(seed, games)
        self.seed = int(seed)
        require_batch_size(self._dealer, self.batch_size)
        if self.columns:
            require_free_names(self.columns, first_games(self._dealer).info)
        # A schedule that cannot work is refused now, as far as the ranks are known already.
        if rank is not None and world_size is not None:
            self._make_schedule(*find_rank(self._rank, self._world_size))
        else:
            self._make_schedule(0, self._world_size or 1)
        self._require_room_for_a_batch()

        self._position = Position(self.games)
        self._passes: weakref.WeakSet[EpochIterator] = weakref.WeakSet()

    def __getstate__(self) -> dict[str, Any]:
        """The options and the position. Another process finds its own rank and device."""
        left_out = ("_dealer", "_gatherers", "_planner", "_passes", "device")
        state = {name: value for name, value in vars(self).items() if name not in left_out}
        return state | {"_position": replace(self._position)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bind(self.seed, self._position.games)
        self._passes = weakref.WeakSet()

    def _bind(self, seed: int, games: int | None) -> None:
        for wanted in (self.sender_pixels, self.pixels):
            if isinstance(wanted, Features):
                self._opened.features.expect(wanted, self._asked_device, self._decoder)
        self._dealer = bind(self.game, self.catalog, seed, games, self._searches)

    @property
    def games(self) -> int:
        """The games in an epoch, over all ranks."""
        return self._dealer.games

    @property
    def epoch(self) -> int:
        """It advances with an epoch's last batch, or as a pass follows one that was left early."""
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
        gatherers = self._planner.gatherers
        stores = {gatherer.store for gatherer in gatherers}
        counts = sum((store.counts for store in stores), Counter[str]())
        return Stats(
            decoder=gatherers[RECEIVER].store.producer.name,
            kernel=gatherers[RECEIVER].kernel.name,
            batches=self._position.batches,
            wait_seconds=self._position.wait_seconds,
            **{name: counts[name] for name in COUNTS},
            kept_bytes=sum(store.tiers[0].kept_bytes for store in stores if store.tiers),
        )

    def __len__(self) -> int:
        return len(self._schedule)

    def __iter__(self) -> Iterator[Batch]:
        warn_of_doubtful_rank(self._rank, self._world_size)
        batches = EpochIterator(self._position, lambda: (self._planner, self._schedule))
        self._passes.add(batches)
        return batches

    def batch(self, step: int, *, epoch: int | None = None) -> Batch:
        """The batch at a step of an epoch, by default the current one. It changes nothing."""
        step = whole("step", step, 0, len(self) - 1)
        epoch = self.epoch if epoch is None else checked_epoch(epoch, self.games)
        warn_of_doubtful_rank(self._rank, self._world_size)
        try:
            return self._planner.batch(self._schedule, epoch, step)
        except BaseException:
            let_go_of_all()  # Ctrl-C may have skipped the release of a lock.
            raise

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Choosing the current one keeps a loaded position."""
        self._position.set_epoch(epoch)

    def state_dict(self) -> dict[str, int | str]:
        """What the trainer has received, as a few JSON values. All ranks agree on it."""
        return self._position.save(self._identity())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continues from a saved position, with any batch size and number of ranks."""
        self._position.load(state, self._identity())

    def paused(self) -> AbstractContextManager[None]:
        """A `with` block in which no loader's threads work, as capturing a CUDA graph requires."""
        return paused()

    def close(self) -> None:
        """Ends all passes, and lets go of buffers and threads. Rows and features are kept."""
        for batches in list(self._passes):
            batches.close()
        planner = vars(self).pop("_planner", None)
        if planner:
            for gatherer in planner.gatherers:
                gatherer.release()
        self._opened.stores.workers.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_room_for_a_batch(self) -> None:
        dealer = self._dealer
        games_of_a_rank = math.ceil(self.games / (self._world_size or 1))
        games = dealer.games_per_pool or min(self.batch_size, games_of_a_rank)
        candidates = games * (dealer.images_per_game - 1)
        size = self._bytes_for(games, self.sender_pixels) + self._bytes_for(candidates, self.pixels)
        for name in self.columns:
            size += (games + candidates) * self.catalog.columns.locate(name).values[:1].nbytes
        if dealer.is_pool:
            size += games * games  # For `info["correct"]`.
        require_memory(size, f"with batch_size={games:,} and this size, a batch")

    def _bytes_for(self, images: int, wanted: Pixels | Features) -> int:
        """What so many of a batch's images take: as rows, as a tensor, and as integers."""
        vectors = self._opened.source.vectors
        if isinstance(wanted, Features):  # Their size is not known before the model has run.
            row = image = 0
        elif vectors:
            row = image = vectors.nbytes
        else:
            row = row_format(wanted).nbytes
            image = math.prod(wanted.shape) * wanted.dtype.itemsize
        return min(images, len(self.catalog)) * row + images * (image + _INDEX_BYTES)

    @property
    def _opened(self) -> Opened:
        return opened_of(self.catalog)

    def _identity(self) -> Identity:
        table = table_of(self.catalog)
        data = f"{len(table)} items in {len(table.classes_with_items)} classes, {table.fingerprint}"
        return Identity(data, rules_of(self._dealer), self.seed, self.games)

    @property
    def _schedule(self) -> Schedule:
        # Not kept, since `len` may be asked before the process group exists.
        return self._make_schedule(*find_rank(self._rank, self._world_size))

    def _make_schedule(self, rank: int, world_size: int) -> Schedule:
        schedule = Schedule.of(self._dealer, self.batch_size, self.drop_last, rank, world_size)
        if not len(schedule):
            raise OptionError(
                f"drop_last=True leaves no batch: an epoch has {self.games} games, and a step "
                f"takes {self.batch_size * world_size}. Lower batch_size, or raise games"
            )
        return schedule

    @cached_property
    def _gatherers(self) -> tuple[Gatherer, Gatherer]:
        """They outlast `close`, so that features stay those of the model as it first was."""
        players = (self.sender_pixels, self.pixels)
        return gatherers_of(players, self.catalog, self.game, device_at(self.device), self._decoder)

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self.catalog, self._dealer, self.seed, self._gatherers, self.columns)
