"""The service over loopback with default options, against a raw socket and a local loader."""

import socket
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import xxhash

import refgame as rg

from .measure import Figure, race, race_prefetchers, rate, speedup
from .peers import installed
from .servers import BATCH_BYTES, BatchRoute, bare_server, raw_socket, service
from .workload import ENDLESS, PIXELS, Setting, Trainer, check_pixels, warmed

# Large enough that nearby batches seldom share an image.
_ITEMS = 20_000
_BYTES = replace(PIXELS, dtype=torch.uint8)


def run(setting: Setting) -> Iterator[Figure]:
    if not installed("fastapi"):
        print("  the extra `service` is not installed")
        return
    root = setting.enlarged(_ITEMS)
    with service(root) as (port, _), raw_socket() as raw, bare_server() as bare:
        url, buffer = f"http://127.0.0.1:{port}", bytearray(BATCH_BYTES)
        kept = rg.Catalog.connect(url, "bench", memory="2GB", cache_dir=None)
        warm, local = warmed(setting, kept), warmed(setting, setting.open(root, memory="2GB"))
        uncached = rg.Catalog.connect(url, "bench", memory=0, cache_dir=None)
        loader = setting.loader(uncached, games=ENDLESS, pixels=_BYTES)

        def receive(connection: socket.socket) -> None:
            connection.sendall(b"?")
            assert connection.recv_into(buffer, BATCH_BYTES, socket.MSG_WAITALL) == BATCH_BYTES

        # The bare pair makes the same passes over the pixels, with no HTTP and no overlap.
        def bare_client() -> None:
            receive(bare)
            xxhash.xxh3_64(buffer)
            np.copyto(output, np.frombuffer(buffer, np.uint8))

        client, output = Trainer(iter(loader)), np.ones(BATCH_BYTES, np.uint8)
        contenders = {
            "raw": partial(receive, raw),
            "the batch route": BatchRoute(port),
            "a bare copy, hash and send": partial(receive, bare),
            "an uncached client": client,
            "the bare server, with a bare hash and copy": bare_client,
        }
        times = race_prefetchers(contenders, setting.rounds, calls=40)  # type: ignore[arg-type]
        check_pixels(client.batch, root, uncached)
        # An image that two nearby batches share crosses only once.
        share = (
            loader.stats.downloaded * 3 * PIXELS.shape[1] ** 2 / loader.stats.batches / BATCH_BYTES
        )
        times["an uncached client"] = [
            seconds / min(share, 1) for seconds in times["an uncached client"]
        ]
        yield rate("a raw TCP socket", times["raw"], BATCH_BYTES / 1e9, "GB/s")
        for name in list(contenders)[1:]:
            yield speedup(f"{name} / the raw socket", times[name], times["raw"])

        times = race({"warm": warm, "local": local}, setting.rounds)
        check_pixels(warm.batch, root, kept)
        assert setting.loader(kept).stats.downloaded == _ITEMS
        yield speedup(
            "a warm client, with no requests / a local loader", times["warm"], times["local"]
        )
