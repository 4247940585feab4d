"""The batch builders that read image files. Each game has `opt.game_size - 1` candidates."""

import os
import posixpath
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from .._errors import DataError, OptionError
from .._kernels.devices.choose import device_at
from .._options import whole
from .._text import PathLike, read_lines
from ..samplers._fixed.files import parse_games
from ..samplers._fixed.written import Written
from ._arguments import device_of
from ._library import library_at, sketch_of

Tensors = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
NamedTensors = tuple[torch.Tensor, torch.Tensor, torch.Tensor, list[str]]
_SIDE = 128


def get_batch_random(opt: Any, category_list: Sequence[str]) -> NamedTensors:
    """Targets, sketches, candidates and the sketches' paths, drawn from NumPy's generator."""
    batch_size, size = _sizes(opt)
    if len(category_list) < size:
        raise OptionError(
            f"game_size={opt.game_size} needs {size} categories; got {len(category_list)}"
        )
    library = library_at(opt.data_root)
    games = []
    paths = []
    # These calls take from the generator exactly what `np.random.choice` would, in less time.
    for _ in range(batch_size):
        chosen = np.random.permutation(len(category_list))[:size].tolist()
        categories = [category_list[number] for number in chosen]
        target = int(np.random.randint(size))
        candidates = []
        for place, category in enumerate(categories):
            photos = library.photos(category)
            if place == target:
                sketch = sketch_of(photos[np.random.randint(len(photos))])
            candidates.append(photos[np.random.randint(len(photos))])
        games.append(Written(sketch, candidates, target, []))
        folder = os.path.dirname(os.path.join(opt.data_root, categories[target], ""))
        paths.append(os.path.join(folder, posixpath.basename(sketch)))
    return (*_load(opt, games), paths)


def get_batch_random_eval(opt: Any, category_list: Sequence[str]) -> Tensors:
    """Reseeds NumPy with `opt.manualSeed`, and so draws the same batch every time."""
    np.random.seed(opt.manualSeed)
    return get_batch_random(opt, category_list)[:3]


def get_batch_random_evolve(opt: Any, pair_list: Iterable[str]) -> Tensors:
    """The first `opt.batch_size` pair lines. Reseeds NumPy with `opt.manualSeed`."""
    np.random.seed(opt.manualSeed)
    return _load(opt, _first_games(opt, pair_list, "pair_list", fill=True))


def get_batch_random_test(
    opt: Any, *, pair_file: PathLike = "../data/test_pair.txt", limit: int = 32
) -> Tensors:
    """The first `opt.batch_size` games of a pair file, which may be at most `limit`."""
    if opt.batch_size > limit:
        raise OptionError(f"batch_size={opt.batch_size} is above limit={limit}: raise the limit")
    return _load(opt, _first_games(opt, read_lines(pair_file), os.fspath(pair_file), fill=True))


def get_batch_pairs(opt: Any, pair_list: Iterable[str]) -> NamedTensors:
    """Up to `opt.batch_size` pair lines, padded with zeros, and the senders' names."""
    batch_size, size = _sizes(opt)
    games = _first_games(opt, pair_list, "pair_list", fill=False)
    names = _sketches_of(games)
    if len(games) == batch_size:
        return (*_load(opt, games), names)
    device = device_of(opt)
    padded = (
        torch.zeros(batch_size, dtype=torch.int64, device=device),
        torch.zeros(batch_size, 3, _SIDE, _SIDE, dtype=torch.float32, device=device),
        torch.zeros(batch_size, size, 3, _SIDE, _SIDE, dtype=torch.float32, device=device),
    )
    if games:
        for zeros, values in zip(padded, _load(opt, games), strict=True):
            zeros[: len(games)] = values
    return (*padded, names)


def _sizes(opt: Any) -> tuple[int, int]:
    """The games in a batch, and the candidates in a game."""
    batch_size = whole("opt.batch_size", opt.batch_size, 1)
    game_size = whole("opt.game_size", opt.game_size, 2)
    return batch_size, game_size - 1


def _first_games(opt: Any, lines: Iterable[str], source: str, *, fill: bool) -> list[Written]:
    if isinstance(lines, str):
        raise OptionError(f"{source} must be a list of lines; got the text {lines[:60]!r}")
    batch_size, size = _sizes(opt)
    games = list(islice(parse_games(lines, source), batch_size))
    if games and len(games[0].candidates) != size:
        raise DataError(
            f"{source}, line {games[0].line}: it has {len(games[0].candidates)} candidates, "
            f"but game_size={opt.game_size} means {size}"
        )
    if fill and len(games) < batch_size:
        raise DataError(
            f"{source} has {len(games)} games, but batch_size is {batch_size}: "
            "get_batch_pairs pads a short list"
        )
    return games


def _load(opt: Any, games: list[Written]) -> Tensors:
    device = device_of(opt)
    sender, receiver = library_at(opt.data_root).load(
        _sketches_of(games), [game.candidates for game in games], device
    )
    targets = device_at(device).upload(np.array([game.target for game in games], np.int64))
    return targets, sender, receiver


def _sketches_of(games: Sequence[Written]) -> list[str]:
    if any(len(game.senders) != 1 or game.unshown for game in games):
        raise DataError("the scripts need games with one sender's image, and no empty places")
    return [game.senders[0] for game in games]
