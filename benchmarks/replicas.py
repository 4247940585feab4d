"""imagenet-128 from a service: packed rows on a slow link, and three replicas that add up."""

import http.client
import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import torch

import refgame as rg
from refgame._pixels import row_format

from .measure import Figure, race_prefetchers, rate, speedup
from .packed import PACKED
from .peers import installed
from .servers import service, slow_link
from .workload import ENDLESS, IMAGENET_PIXELS, POOL, Setting, Trainer, imagenet_links

_ITEMS, _POOL_SIZE, _MOST_ROUNDS = 2048, 128, 3
_LINK_BYTES_PER_SECOND = 10**9 // 8
_FLAGS = ("--cache-dir=none", "--pixels=256", "--pixels=256,packed=1")


def run(setting: Setting) -> Iterator[Figure]:
    if not installed("fastapi"):
        print("  the extra `service` is not installed")
        return
    root = imagenet_links(setting, _ITEMS)
    yield from on_a_slow_link(setting, root)
    yield from three_replicas(setting, root)


def on_a_slow_link(setting: Setting, root: Path) -> Iterator[Figure]:
    kinds = {"unpacked": IMAGENET_PIXELS, "packed": PACKED}
    with (
        service(root, *_FLAGS, "--memory=1GB") as (port, _),
        slow_link(port, _LINK_BYTES_PER_SECOND) as link,
    ):
        for pixels in kinds.values():
            for _ in _keeping_nothing(setting, [port], pixels):
                pass
        trainers = {
            name: Trainer(iter(_keeping_nothing(setting, [link], pixels, ENDLESS)))
            for name, pixels in kinds.items()
        }
        times = race_prefetchers(trainers, min(setting.rounds, _MOST_ROUNDS), calls=10)
        assert _decoded([port]) == len(kinds) * _ITEMS, "the service's rows did not fit"
    for name, seconds in times.items():
        yield rate(f"at 1 Gbit/s, {name}", seconds, _POOL_SIZE, "images/s")
    yield speedup("at 1 Gbit/s, packed / unpacked", times["packed"], times["unpacked"])


def three_replicas(setting: Setting, root: Path) -> Iterator[Figure]:
    """Each has room for 40% of the packed rows. The last epoch loses one of them."""
    memory = f"--memory={int(0.4 * _ITEMS) * row_format(PACKED).kept_bytes}"
    with ExitStack() as stack:
        started = [stack.enter_context(service(root, *_FLAGS, memory)) for _ in range(3)]
        ports, counts, times = [port for port, _ in started], list[float](), list[float]()
        remote = _keeping_nothing(setting, ports, PACKED)
        for _ in range(1 + (epochs := 3)):
            began = time.perf_counter()
            steps = sum(1 for _ in remote)
            times.append(time.perf_counter() - began)
            counts.append(_decoded(ports))
        yield Figure("three replicas: decoded in the first epoch", [counts[0]], "images")
        yield Figure(f"three replicas: in {epochs} more", [counts[-1] - counts[0]], "images")
        yield rate("three replicas: those epochs", times[1:], _ITEMS, "images/s")

        local = setting.loader(setting.open(root), game=POOL, batch_size=_POOL_SIZE, pixels=PACKED)
        local.load_state_dict(remote.state_dict())
        changed = 0
        for step, (ours, theirs) in enumerate(zip(remote, local, strict=True)):
            changed += not all(map(torch.equal, ours[:3], theirs[:3]))
            if step == steps // 4:
                os.kill(started[0][1], signal.SIGKILL)
        yield Figure("three replicas: batches changed by kill -9 of one", [changed], "")


def _keeping_nothing(
    setting: Setting, ports: list[int], pixels: rg.Pixels, games: int | None = None
) -> rg.GameLoader:
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    catalog = rg.Catalog.connect(urls, "bench", memory=0, cache_dir=None)
    return setting.loader(catalog, game=POOL, batch_size=_POOL_SIZE, pixels=pixels, games=games)


def _decoded(ports: list[int]) -> int:
    total = 0.0
    for port in ports:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        (count,) = re.findall(r"^refgame_decoded_images_total\S* (\S+)$", text, re.MULTILINE)
        total += float(count)
    return int(total)
