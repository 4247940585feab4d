"""Every peer by its name."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from . import decoded, decoding, features, installed
from .script import Images, Script


class Peer(NamedTuple):
    name: str
    module: str
    """What it needs installed."""
    images: Callable[..., Images]
    has_disk_cache: bool = False
    error: float = 0
    """How far its pixels may be from OpenCV's, as a mean in grey levels."""


DECODING = (
    Peer("DataLoader", "torch", decoding.data_loader),
    Peer("DALI", "nvidia.dali", decoding.dali, error=1),
    Peer("SPDL", "spdl.pipeline", decoding.spdl),
)
CACHED_TENSOR = Peer("A cached tensor", "torch", decoded.cached_tensor)
FFCV_RAW = Peer("FFCV, raw", "ffcv.loader", decoded.ffcv, has_disk_cache=True)
FFCV_JPEG = Peer("FFCV, JPEG", "ffcv.loader", partial(decoded.ffcv, mode="jpg"), True, error=4)
FFCV_NORMALIZING = Peer("FFCV, NormalizeImage", "ffcv.loader", decoded.normalizing_ffcv, True)
ON_FEATURES = (
    Peer("index_select", "torch", features.index_select),
    Peer("DataLoader", "torch", features.data_loader),
)


def at_hand(peers: Iterable[Peer]) -> list[Peer]:
    found = []
    for peer in peers:
        if installed(peer.module):
            found.append(peer)
        else:
            print(f"  {peer.name} is not installed")
    return found


class PeerTrainer:
    """Takes a peer's batches as `Trainer` takes ours."""

    def __init__(self, peer: Peer, script: Script, cache: Path) -> None:
        self._peer, self._script, self._step = peer, script, -1
        self._batches = peer.images(script, cache) if peer.has_disk_cache else peer.images(script)
        self._batch: Any = None

    def __call__(self) -> None:
        self._batch, self._step = next(self._batches), self._step + 1

    def check(self) -> None:
        self._script.check(self._step, self._batch, self._peer.error)
