"""The global random generators of Python, NumPy and torch."""

import os
import random
from typing import Any

import numpy as np
import torch

from .._kernels.devices.cuda import gpu_generator_state, restore_gpu_generator
from .._options import whole


def seed_everything(seed: int, deterministic: bool = False) -> None:
    """Seeds all three. `deterministic` also has torch refuse algorithms that vary between runs."""
    seed = whole("seed", seed, 0, 2**32 - 1)
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.benchmark = False
        torch.use_deterministic_algorithms(True)


def generator_states() -> dict[str, Any]:
    """The generators' states, in types that `torch.load` accepts with `weights_only`."""
    kind, key, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (kind, np.asarray(key).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": gpu_generator_state(),
    }


def restore_generators(by_rank: list[dict[str, Any]], rank: int) -> None:
    if rank >= len(by_rank):
        # The run has gained ranks. Each new one needs a seed of its own, the same at every resume.
        seeder = random.Random(f"{rank} {by_rank[0]['torch'].tolist()}")
        seed_everything(seeder.getrandbits(32))
        return
    states = by_rank[rank]
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"])
    restore_gpu_generator(states["cuda"])
