"""The batch builders that take `(sketch, target, candidates)` items from `loader.dataset`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from .._errors import OptionError
from ..train._random import generator_states, restore_generators
from ._arguments import device_of
from ._files import Tensors

_IMAGE_SHAPE = (3, 128, 128)


def get_batch(opt: Any, loader: Any, cnt: int, test: bool = False, *, limit: int = 1000) -> Tensors:
    """Batch number `cnt` of the first `limit` items, padded with zeros. If `test`, random items."""
    size = opt.batch_size
    dataset = loader.dataset
    if not test:
        return _stack(opt, dataset, range(cnt * size, min((cnt + 1) * size, limit)))
    if size > len(dataset):
        raise OptionError(f"batch_size is {size}, but the data set has {len(dataset)} items")
    return _stack(opt, dataset, np.random.choice(len(dataset), size, replace=False))


def get_test_batch(opt: Any, loader: Any, i: int) -> Tensors:
    """The items from `i` on, padded with zeros at the data set's end."""
    return _stack(opt, loader.dataset, range(i, min(i + opt.batch_size, len(loader.dataset))))


def get_val_batch(opt: Any, loader: Any) -> Tensors:
    """The first items."""
    return _stack(opt, loader.dataset, range(opt.batch_size))


def _stack(opt: Any, dataset: Any, indices: Iterable[int]) -> Tensors:
    device = device_of(opt)
    items = [_item(dataset, index) for index in indices]
    first_sketch, _, first_candidates = items[0] if items else _peek(dataset)
    count = first_candidates.shape[-4] if first_candidates.dim() >= 4 else len(first_candidates)
    targets = torch.zeros(opt.batch_size, dtype=torch.int64)
    sender = torch.zeros(opt.batch_size, *_image_shape(first_sketch), device=device)
    receiver = torch.zeros(opt.batch_size, count, *_image_shape(first_candidates), device=device)
    for game, (sketch, target, candidates) in enumerate(items):
        sender[game] = sketch
        targets[game] = target
        receiver[game] = candidates
    return targets.to(device), sender, receiver


def _image_shape(images: torch.Tensor) -> tuple[int, ...]:
    """Grey images of the usual size are repeated over three channels."""
    return _IMAGE_SHAPE if images.shape[-2:] == _IMAGE_SHAPE[1:] else images.shape[-3:]


def _item(dataset: Any, index: int) -> Any:
    try:
        return dataset[index]
    except IndexError as error:
        raise OptionError(f"the batch needs item {index}, which the data set lacks") from error


def _peek(dataset: Any) -> Any:
    """The first item, for its shapes. A data set may draw random numbers, which are put back."""
    states = generator_states()
    item = _item(dataset, 0)
    restore_generators([states], rank=0)
    return item
