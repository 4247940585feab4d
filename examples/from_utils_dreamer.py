"""One training loop, moved from `utils_dreamer` in two steps. After `refgame demo`:

python examples/from_utils_dreamer.py --data_root refgame-demo/data --cuda 0 --n_games 100
"""

import argparse
import os
from collections.abc import Iterable, Iterator

import torch
from agents import SIZE, Agents
from torch.nn import functional

import refgame as rg

# Step 1 is this line. It was: from utils_dreamer import get_batch_random, parse_arguments
from refgame.compat import get_batch_random, parse_arguments

Games = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def by_one_import(opt: argparse.Namespace) -> Iterator[Games]:
    """The very same batches as before, from the same random numbers."""
    categories = sorted(os.listdir(opt.data_root))
    for _ in range(opt.n_games):
        y, sketch, candidates, _ = get_batch_random(opt, categories)
        yield y, sketch, candidates


def by_the_native_api(opt: argparse.Namespace) -> Iterator[Games]:
    """Step 2: the same kind of game, which can now be resumed, augmented and shared among ranks."""
    loader = rg.GameLoader(
        rg.Catalog.open(opt.data_root, per_class=10),
        rg.Game(opt.game_size - 1, match="class", draw="class"),
        opt.batch_size,
        pixels=rg.Pixels.opencv(128),
        device="cuda" if opt.cuda else "cpu",
        seed=opt.manualSeed,
        games=opt.n_games * opt.batch_size,
    )
    for sketch, y, candidates, _ in loader:  # The target now comes second.
        yield y, sketch, candidates


def shrink(images: torch.Tensor) -> torch.Tensor:
    small = functional.adaptive_avg_pool2d(images.flatten(0, -4), SIZE) / 255 - 0.5
    return small.view(*images.shape[:-2], SIZE, SIZE)


def train(batches: Iterable[Games], opt: argparse.Namespace) -> float:
    """The loop itself does not change."""
    agents = Agents().to("cuda" if opt.cuda else "cpu")
    optimizer = torch.optim.Adam(agents.parameters(), 3e-3)
    accuracies = []
    for y, sketch, candidates in batches:
        scores = agents(shrink(sketch), shrink(candidates))
        optimizer.zero_grad()
        torch.autograd.backward(functional.cross_entropy(scores, y))
        optimizer.step()
        accuracies.append((scores.argmax(1) == y).float().mean())
    return torch.stack(accuracies[-20:]).mean().item()


if __name__ == "__main__":
    options = parse_arguments()
    for source in (by_one_import, by_the_native_api):
        print(f"{source.__name__}: {train(source(options), options):.0%} on the last batches")
