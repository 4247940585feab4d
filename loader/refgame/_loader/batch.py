"""What a loader yields, and how alike its candidates are."""

from typing import Any, NamedTuple

import torch

from .._errors import OptionError


class Batch(NamedTuple):
    """B games, in the order that EGG's trainer takes.

    You may keep a batch, or any view of it, for as long as you like. The loader never overwrites
    it, and writing to it changes no other batch.

    Example:
        loader = rg.GameLoader(rg.Catalog.open("refgame-demo/data"), rg.Game(4), batch_size=8)
        sender, target, candidates, info = loader.batch(0)
        right_images = candidates[range(8), target]
        assert right_images.shape == sender.shape
    """

    sender: torch.Tensor
    """`[B, C, H, W]`, or `[B, S, C, H, W]` if it sees S images. S may be 0."""
    target: torch.Tensor
    """`[B]` int64: the right candidate's position."""
    candidates: torch.Tensor
    """`[B, K, C, H, W]`, or `[B, C, H, W]` for a shared pool."""
    info: dict[str, Any]
    """`sender_index`, `candidate_index`, `sender_class`, `candidate_class` and `valid`.

    Where several candidates can be right, `correct` marks them all. Where a game may have fewer
    than K, `shown` marks the real ones. Columns add their numbers as tensors, and texts as lists.
    """

    def to(self, device: str | torch.device, *, non_blocking: bool = False) -> "Batch":
        """The batch on another device. Tensors that are there already are not copied."""

        def moved(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return value.to(torch.device(device), non_blocking=non_blocking)
            return value

        info = {name: moved(value) for name, value in self.info.items()}
        return Batch(moved(self.sender), moved(self.target), moved(self.candidates), info)


def pairwise_cosine(candidates: torch.Tensor) -> torch.Tensor:
    """The cosine similarity of each pair of a game's candidates, as `[B, K, K]`.

    Takes vectors `[B, K, D]` or images `[B, K, C, H, W]`. A shared pool of either, which lacks the
    first axis, gives `[K, K]`. A candidate of all zeros has similarity 0 with everything.
    """
    if not 2 <= candidates.dim() <= 5:
        raise OptionError(f"candidates must have 2 to 5 axes; got shape {list(candidates.shape)}")
    vectors = candidates.flatten(-3) if candidates.dim() > 3 else candidates
    # Sums of squares overflow 16-bit floats.
    vectors = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    lengths = vectors.norm(dim=-1, keepdim=True)
    units: torch.Tensor = vectors / torch.where(lengths > 0, lengths, 1)
    return units @ units.mT
