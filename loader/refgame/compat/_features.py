"""The two-image games on feature vectors. `dataset.obj2id[c]["ims"]` lists concept c's items."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .._arrays import Ints
from .._errors import DataError, OptionError
from .._loader.batch import pairwise_cosine
from ._arguments import device_of

ByBatch = dict[int, torch.Tensor]


def compute_similarity_images(space: torch.Tensor) -> torch.Tensor:
    """The cosine similarity of the first two rows. It is NaN if either is all zeros."""
    return _cosines(space[0], space[1]).to(space.dtype)


def create_val_batch(
    opt: Any, loader: Any, *, fair_coin: bool = True
) -> tuple[ByBatch, ByBatch, ByBatch]:
    """Targets, the senders' items and the receivers' items, for `opt.val_images_use` games.

    Without `fair_coin`, every target is 1, as in `utils_dreamer`. The draws are the same.
    """
    dataset = loader.dataset
    if not opt.same:
        _require_two_images(opt)
    opt.feat_size = dataset.data_tensor.shape[-1]
    print("N data", dataset.data_tensor.shape[0])
    concepts = np.arange(len(dataset.obj2id))
    targets: ByBatch = {}
    senders: ByBatch = {}
    receivers: ByBatch = {}
    batches = max(1, math.ceil(opt.val_images_use / opt.batch_size))
    for batch in range(batches):
        _, senders[batch], receivers[batch] = _draw(
            opt, concepts, lambda concept: dataset.obj2id[concept]["ims"]
        )
        coins = _toss(opt.batch_size)
        targets[batch] = coins if fair_coin else torch.ones_like(coins)
    return targets, senders, receivers


def get_batch_fromsubdataset(opt: Any, loader: Any, indexes: Any) -> tuple[Any, ...]:
    """A batch of games among the given items.

    Returns:
        The receiver's second vectors, the one-hot targets, the sender's two vectors and their
        items, the receiver's two vectors and the alternative items, the concepts, and the cosine
        similarity of the sender's pair and of the receiver's.
    """
    dataset = loader.dataset
    device = device_of(opt)
    _require_two_images(opt)
    if opt.same and opt.noise:
        raise OptionError("opt.same shows both players the same images, so opt.noise must be 0")
    labels = np.asarray(dataset.labels)
    present, counts = np.unique(labels[indexes], return_counts=True)
    # A concept's number is its label's rank. It can be played if it has two of the given items.
    playable = np.flatnonzero(np.isin(np.unique(labels), present[counts > 1]))
    concepts, own_items, other_items = _draw(
        opt, playable, lambda concept: np.intersect1d(dataset.obj2id[concept]["ims"], indexes)
    )

    def two_vectors(items: torch.Tensor) -> list[torch.Tensor]:
        return [dataset[items[:, place]][0].to(device) for place in range(2)]

    sender = two_vectors(own_items)
    alternative = two_vectors(other_items)
    shown = alternative if opt.noise else sender
    referent, other = (vectors.to(torch.get_default_dtype()) for vectors in shown)

    coins = _toss(opt.batch_size).to(device)
    swapped = coins[:, None] == 1
    receiver = [torch.where(swapped, other, referent), torch.where(swapped, referent, other)]
    targets = torch.nn.functional.one_hot(coins, 2)
    cosines = [_cosines(*pair).detach().to(referent.dtype) for pair in (sender, receiver)]
    return receiver[1], targets, sender, own_items, receiver, other_items, concepts, *cosines


def _draw(
    opt: Any, concepts: Ints, items_of: Callable[[int], Any]
) -> tuple[Ints, torch.Tensor, torch.Tensor]:
    """Each game's two concepts, the sender's items, and the alternatives to those."""
    needed = 1 if opt.same else 2
    if len(concepts) < needed:
        raise DataError(f"a game needs {needed} concepts, but {len(concepts)} can be played")

    def pick(concept: int, count: int) -> Any:
        items = items_of(concept)
        if len(items) < count:
            raise DataError(f"a game needs {count} images of concept {concept}, which has fewer")
        return np.random.choice(items, count, replace=False)

    chosen = np.empty((opt.batch_size, 2), np.int64)
    own = np.empty((opt.batch_size, opt.game_size), np.int64)
    other = np.empty_like(own)
    for game in range(opt.batch_size):
        if opt.same:
            chosen[game] = np.random.choice(concepts, 1)
            own[game] = other[game] = pick(chosen[game, 0], opt.game_size)
        else:
            chosen[game] = np.random.choice(concepts, 2, replace=False)
            own[game], other[game] = np.transpose([pick(concept, 2) for concept in chosen[game]])
    return chosen, torch.from_numpy(own), torch.from_numpy(other)


def _toss(games: int) -> torch.Tensor:
    """A coin for each game. `utils_dreamer` draws two and uses the first, so we must too."""
    return torch.bernoulli(torch.full((games, 2), 0.5))[:, 0].long()


def _cosines(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    pairs = torch.stack([first, second], dim=-2)
    are_both_nonzero = pairs.any(-1).all(-1)
    return torch.where(are_both_nonzero, pairwise_cosine(pairs)[..., 0, 1], torch.nan)


def _require_two_images(opt: Any) -> None:
    if opt.game_size != 2:
        raise OptionError(f"this game has two images, but opt.game_size is {opt.game_size}")
