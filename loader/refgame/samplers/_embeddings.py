"""Reads the embeddings that hard distractors are chosen by."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._arrays import Ints
from .._features import Features
from .._loader.catalog import Catalog, opened_of, table_of
from .._options import as_array


def present_values(embeddings: Any, catalog: Catalog, items: Ints) -> NDArray[Any]:
    """A row for each of the catalog's items. A `Features` encodes only `items`."""
    if isinstance(embeddings, torch.Tensor):
        return _on_host(embeddings)
    if not isinstance(embeddings, Features):
        return np.asarray(embeddings)
    found = opened_of(catalog).features_on_host(embeddings, table_of(catalog).records[items])
    if found.is_complex():
        found = torch.view_as_real(found)
    values = _on_host(found.to(torch.promote_types(found.dtype, torch.float32)))
    # The other rows are never written, and so take no memory.
    rows = np.zeros((len(catalog), values.size // len(items)), values.dtype)
    rows[items] = values.reshape(len(items), -1)
    return rows


def _on_host(tensor: torch.Tensor) -> NDArray[Any]:
    if tensor.is_floating_point() and tensor.itemsize < 4:  # NumPy has no bfloat16 or float8.
        tensor = tensor.cpu().float()
    return as_array("embeddings", tensor)
