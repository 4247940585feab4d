"""Columns on the wire. Safetensors has no texts, so they cross as the bytes of JSON lists."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import urlencode

import numpy as np
import torch

from .._errors import ServiceError
from .._table.columns import Column, ColumnReaders, text_column
from .client import Client
from .wire import encode


def encode_with_texts(values: Mapping[str, Any], metadata: Mapping[str, str]) -> list[memoryview]:
    """Takes tensors and lists. The metadata's `texts` names the lists, if there are any."""
    texts = {
        name: torch.frombuffer(bytearray(json.dumps(value), "ascii"), dtype=torch.uint8)
        for name, value in values.items()
        if isinstance(value, list)
    }
    named = {"texts": json.dumps(list(texts))} if texts else {}
    return encode({**values, **texts}, {**metadata, **named})


def served_columns(client: Client, items: int) -> ColumnReaders:
    names = _fetch(client, "/columns", "names")
    return {name: partial(_read, client, name, items) for name in names}


def _read(client: Client, name: str, items: int) -> Column:
    """The service sends as many items at a time as suit its limit on replies."""
    pieces: list[Column] = []
    start = 0
    while start < items:
        query = urlencode({"column": name, "start": start}, errors="replace")
        piece = _fetch(client, f"/columns?{query}", "values")
        pieces.append(piece)
        is_alike = (piece.dtype, piece.shape[1:]) == (pieces[0].dtype, pieces[0].shape[1:])
        if not (is_alike and 0 < len(piece) <= items - start):
            raise ServiceError(f"the service's column {name!r} does not fit its catalog")
        start += len(piece)
    return np.concatenate(pieces)


def _fetch(client: Client, path: str, name: str) -> Column:
    tensors, metadata = client.fetch(path)
    try:
        array = np.atleast_1d(tensors[name].numpy())
        if name not in json.loads(metadata.get("texts", "[]")):
            return array
        texts: list[Any] = json.loads(array.tobytes())
        return text_column([one if isinstance(one, str) else tuple(one) for one in texts])
    except (KeyError, ValueError, TypeError, RecursionError) as error:
        raise ServiceError(f"the service's columns are malformed: {error!r}") from error
