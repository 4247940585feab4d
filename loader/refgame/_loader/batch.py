"""What a loader yields."""

from typing import Any, NamedTuple

import torch


class Batch(NamedTuple):
    """B games, in the order that EGG's trainer takes.

    A batch is its holder's for as long as any view of it lives. Nothing overwrites it, and writing
    to it harms nothing else.
    """

    sender: torch.Tensor
    """`[B, C, H, W]`."""
    target: torch.Tensor
    """`[B]` int64: the right candidate's position."""
    candidates: torch.Tensor
    """`[B, K, C, H, W]`, or `[B, C, H, W]` for a shared pool."""
    info: dict[str, Any]
    """`sender_index`, `candidate_index`, `sender_class`, `candidate_class` and `valid`.

    Where several candidates can be right, `correct` marks them all. Columns add their numbers as
    tensors, and their texts as lists.
    """

    def to(self, device: str | torch.device, *, non_blocking: bool = False) -> "Batch":
        """The batch on another device. Tensors that are there already are not copied."""
        sender, target, candidates, *info = (
            value.to(torch.device(device), non_blocking=non_blocking)
            if isinstance(value, torch.Tensor)
            else value
            for value in (self.sender, self.target, self.candidates, *self.info.values())
        )
        return Batch(sender, target, candidates, dict(zip(self.info, info, strict=True)))
