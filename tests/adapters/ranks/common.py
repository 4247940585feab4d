"""What the scripts in this folder share. Each runs its checks on every rank of one launch."""

import sys
import warnings
from pathlib import Path

import torch.distributed

import refgame as rg

ROOT, FOLDER = map(Path, sys.argv[1:3])
CATALOG = rg.Catalog.open(ROOT, cache_dir=None)
GAMES, BATCH_SIZE, EPOCHS = 101, 8, 3
warnings.simplefilter("error", rg.RefgameWarning)


class Numbered:
    """Games that tell their own numbers, counted over all epochs."""

    def deal(self, catalog, seed, epoch, numbers):
        sender = (numbers + epoch) % len(catalog)
        candidates = (sender[:, None] + [0, 1]) % len(catalog)
        return rg.Deal(sender, candidates, numbers * 0, {"number": epoch * GAMES + numbers})


def make(batch_size=BATCH_SIZE, **options):
    return rg.GameLoader(
        CATALOG, Numbered(), batch_size, pixels=rg.Pixels(8), games=GAMES, **options
    )


def from_all_ranks(value):
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def numbers_of(batch):
    """The real games of this step, over all ranks."""
    own = batch.info["number"][batch.info["valid"]].tolist()
    return [number for numbers in from_all_ranks(own) for number in numbers]


def joined(steps):
    return [number for numbers in steps for number in numbers]


def run(*checks):
    for check in checks:
        check()
    torch.distributed.barrier()
    if torch.distributed.get_rank() == 0:
        print(f"{len(checks)} checks passed on {torch.distributed.get_world_size()} ranks")
    torch.distributed.destroy_process_group()
