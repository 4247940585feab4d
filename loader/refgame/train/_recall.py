"""Scores retrieval from a gallery."""

import math
from collections.abc import Sequence
from typing import Any, overload

import torch

from .._errors import OptionError
from .._options import count
from ._accuracy import Accuracy

_SIMILARITIES_AT_ONCE = 2**24


@overload
def recall(queries: Any, gallery: Any, correct: Any, k: int = 1) -> Accuracy: ...
@overload
def recall(queries: Any, gallery: Any, correct: Any, k: Sequence[int]) -> dict[int, Accuracy]: ...
def recall(
    queries: Any, gallery: Any, correct: Any, k: int | Sequence[int] = 1
) -> Accuracy | dict[int, Accuracy]:
    """The share of queries that have a right answer among their `k` nearest, by cosine.

    A wrong answer wins a tie, so a model that gives every image one vector gains nothing by it.

    Args:
        queries: `[Q, D]` vectors.
        gallery: `[G, D]` vectors.
        correct: Each query's right position in the gallery, or a mask `[Q, G]` of several.
        k: One number, or a list of them for a dict of results.

    Example:
        from refgame import train

        gallery = torch.eye(3)
        queries = torch.tensor([[0.9, 0.1, 0.0], [0.6, 0.4, 0.0]])
        found = train.recall(queries, gallery, [0, 1], k=[1, 2])
        assert (found[1].mean, found[2].mean) == (0.5, 1.0)
    """
    cutoffs = [count("k", one) for one in (k if isinstance(k, Sequence) else [k])]
    gallery = _unit_vectors("gallery", gallery)
    queries = _unit_vectors("queries", queries).to(gallery)
    if queries.shape[1] != gallery.shape[1]:
        raise OptionError(
            f"queries have {queries.shape[1]} numbers each, and the gallery {gallery.shape[1]}"
        )
    correct = _checked_answers(correct, len(queries), len(gallery))

    at_once = max(1, _SIMILARITIES_AT_ONCE // len(gallery))
    parts = zip(queries.split(at_once), correct.split(at_once), strict=True)
    ahead = torch.cat([_wrong_ahead(part, gallery, answers) for part, answers in parts])
    found = {cutoff: Accuracy.of(int((ahead < cutoff).sum()), len(ahead)) for cutoff in cutoffs}
    return found if isinstance(k, Sequence) else found[k]


def _wrong_ahead(
    queries: torch.Tensor, gallery: torch.Tensor, correct: torch.Tensor
) -> torch.Tensor:
    """For each query, how many wrong answers come before its best right one."""
    correct = correct.to(gallery.device)
    if correct.dtype != torch.bool:
        correct = correct[:, None] == torch.arange(len(gallery), device=gallery.device)
    with torch.autocast(gallery.device.type, enabled=False):  # 16 bits would make false ties.
        similarities = queries @ gallery.T
    best = similarities.masked_fill(~correct, -math.inf).amax(1, keepdim=True)
    return ((similarities >= best) & ~correct).sum(1)


def _unit_vectors(name: str, given: Any) -> torch.Tensor:
    vectors = torch.as_tensor(given).detach()
    if vectors.dim() != 2 or not vectors.numel():
        raise OptionError(f"{name} must be vectors of shape [n, D]; got {list(vectors.shape)}")
    vectors = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    if not vectors.isfinite().all():
        raise OptionError(f"{name} must be finite, but has NaN or infinity")
    return torch.nn.functional.normalize(vectors)


def _checked_answers(given: Any, queries: int, gallery: int) -> torch.Tensor:
    correct = torch.as_tensor(given)
    if correct.dtype == torch.bool and correct.shape == (queries, gallery):
        has_answer = correct.any(1)
    elif correct.shape == (queries,) and not (
        correct.dtype == torch.bool or correct.is_floating_point()
    ):
        correct = correct.long()
        has_answer = (correct >= 0) & (correct < gallery)
    else:
        raise OptionError(
            f"correct must be positions of shape [{queries}], or a mask of shape "
            f"[{queries}, {gallery}]; got {correct.dtype} of shape {list(correct.shape)}"
        )
    if not has_answer.all():
        query = int((~has_answer).nonzero()[0])
        raise OptionError(f"query {query} has no right answer among the gallery's {gallery:,}")
    return correct
