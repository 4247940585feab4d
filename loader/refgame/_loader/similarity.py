"""How alike a game's candidates are."""

import torch

from .._errors import OptionError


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
