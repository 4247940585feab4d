"""A drop-in for `utils_dreamer`, the batch module of "Emergent Graphical Conventions in a Visual
Communication Game". It gives the same batches, and leaves the random generators in the same state.
"""

from ._arguments import parse_arguments
from ._datasets import get_batch, get_test_batch, get_val_batch
from ._features import compute_similarity_images, create_val_batch, get_batch_fromsubdataset
from ._files import (
    get_batch_pairs,
    get_batch_random,
    get_batch_random_eval,
    get_batch_random_evolve,
    get_batch_random_test,
)
from ._parameters import FreezeParameters, get_parameters

__all__ = [
    "FreezeParameters",
    "compute_similarity_images",
    "create_val_batch",
    "get_batch",
    "get_batch_fromsubdataset",
    "get_batch_pairs",
    "get_batch_random",
    "get_batch_random_eval",
    "get_batch_random_evolve",
    "get_batch_random_test",
    "get_parameters",
    "get_test_batch",
    "get_val_batch",
    "parse_arguments",
]
