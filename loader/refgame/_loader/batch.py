"""What a loader yields."""

from typing import NamedTuple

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
    info: dict[str, torch.Tensor]
    """`sender_index`, `candidate_index`, `sender_class`, `candidate_class` and `valid`.

    Where several candidates can be right, `correct` marks them all.
    """

    def to(self, device: str | torch.device, *, non_blocking: bool = False) -> "Batch":
        """The batch on another device. Tensors that are there already are not copied."""
        sender, target, candidates, *info = (
            tensor.to(torch.device(device), non_blocking=non_blocking)
            for tensor in (self.sender, self.target, self.candidates, *self.info.values())
        )
        return Batch(sender, target, candidates, dict(zip(self.info, info, strict=True)))
