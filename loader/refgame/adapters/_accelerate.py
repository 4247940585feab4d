"""What Accelerate's own wrapper would do for a `DataLoader`, less the sharding.

That wrapper shards again, and fetches one batch ahead, so a state that is saved inside it would
skip a batch. So ours tells Accelerate that it is prepared already, and does these duties itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._errors import OptionError
from .._loader.batch import Batch
from .._loader.loader import GameLoader


@dataclass(eq=False)
class _Progress:
    """What `accumulate` and `gather_for_metrics` read from the loader that is being iterated."""

    end_of_dataloader: bool = False
    remainder: int = 0
    """How many of the last step's gathered games are real, or 0 for all of them."""


def require_support(accelerator: Any, loader: GameLoader) -> None:
    if accelerator.split_batches and accelerator.num_processes > 1:
        raise OptionError(
            "split_batches=True is not supported, since a GameLoader's batch_size is for each "
            f"rank: leave it out, and divide batch_size by {accelerator.num_processes}"
        )
    layout = getattr(accelerator, "parallelism_config", None)
    if layout and layout.non_data_parallel_size > 1 and loader._world_size is None:
        raise OptionError(
            "ranks that share one copy of the model need the same games: give the GameLoader its "
            f"data-parallel rank, and world_size={layout.data_parallel_size}"
        )


def accelerated_pass(accelerator: Any, loader: GameLoader, is_moved: bool) -> Iterator[Batch]:
    # `gather_for_metrics` cuts padding off the end of all ranks' games, so it must all be there.
    batches = loader._iterate(pads_last_ranks=True)
    progress = _Progress()
    accelerator.gradient_state._add_dataloader(progress)
    try:
        for batch in batches:
            if batches.is_over:
                progress.end_of_dataloader = True
                if loader.world_size == accelerator.num_processes:
                    progress.remainder = batches.games_in_short_step
            if is_moved and batch.target.device != accelerator.device:
                batch = batch.to(accelerator.device, non_blocking=accelerator.non_blocking)
            yield batch
    finally:
        accelerator.gradient_state._remove_dataloader(progress)
