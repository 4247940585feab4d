"""Build, list or clear the disk cache of decoded images."""

import argparse
import math
import os
import sys
import time
from dataclasses import replace

import numpy as np

from .._arrays import Ints
from .._errors import BackendError
from .._images.choose import DECODERS
from .._kernels.devices.choose import find_device, parse_device
from .._loader.catalog import opened_of, table_of
from .._pixels import parse_pixels, row_format
from .._rows.build import Resources, Stores
from .._rows.disk_cache.folder import CacheFolder
from .._rows.store import Store
from .._runtime.launchers import environment_number, find_launch
from .._runtime.progress import ProgressBar, progress_bar
from .._runtime.threads import in_parallel
from .._sources.storage.locate import is_url
from .._text import printable, readable_size
from .shared import add_catalog_arguments, open_catalog


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for name, action in (("build", _build), ("list", _list), ("clear", _clear)):
        command = actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        command.add_argument("--cache-dir", default=..., help="default: as for Catalog.open")
        command.set_defaults(action=action, usage=command.format_usage)
    build = actions.choices["build"]
    add_catalog_arguments(build)
    build.add_argument(
        "--pixels",
        action="append",
        help="128 (the default), opencv:128 or 96x128,fit=crop; repeats",
    )
    build.add_argument("--decoder", default="auto", choices=DECODERS)
    build.add_argument("--device", default="auto", help="as the loaders will have it")
    actions.choices["clear"].add_argument("path", nargs="?", help="only this data set's entries")


def run(options: argparse.Namespace) -> int:
    cache = CacheFolder.chosen(options.cache_dir)
    if cache is None:
        raise BackendError("the disk cache does not work on Windows")
    return int(options.action(options, cache))


def _build(options: argparse.Namespace, cache: CacheFolder) -> int:
    """Decode a data set ahead of training. Ranks under torchrun share the work."""
    formats = [row_format(parse_pixels(text)) for text in options.pixels or ["128"]]
    device = find_device(parse_device(options.device))
    catalog = open_catalog(options, cache_dir=cache.path)
    if catalog.layout == "arrays":
        print("Arrays are read in place, so there is nothing to cache.")
        return 0
    records = _own_share(table_of(catalog).records)
    patient = replace(cache, patience=math.inf)  # Writing is its whole job.
    stores = Stores(opened_of(catalog).source, len(catalog), Resources(cache=patient))
    unreadable = 0
    for wanted in formats:
        producer = stores.producer(wanted, options.decoder, device)
        store = stores.on_disk(producer)
        progress = progress_bar(f"{wanted.height}x{wanted.width}", len(records))
        unreadable += _fill(store, records, stores.workers.count, progress)
    return 1 if unreadable else 0


def _own_share(records: Ints) -> Ints:
    """Each node covers all records, as its cache may be its own.

    Nodes start at different places, so that with a shared cache each finds most of them done.
    So do the tasks of srun or mpirun, each of which may have been given another data set.
    """
    launch = find_launch()
    ranks = max(1, environment_number("LOCAL_WORLD_SIZE", 1))
    share = records[environment_number("LOCAL_RANK", 0) % ranks :: ranks]
    nodes = max(1, launch.tasks // ranks)
    return np.roll(share, -(len(share) * (launch.task // ranks) // nodes))


def _fill(store: Store, records: Ints, threads: int, progress: ProgressBar) -> int:
    """Returns how many images cannot be read."""
    bad = 0
    for chunk, outcome in in_parallel(lambda some: store.fill(np.sort(some)), records, threads):
        for message in outcome.errors.values():
            bad += 1
            print(f"error: {printable(message)}", file=sys.stderr)
        problem = store.tiers[-1].problem
        if problem:
            raise BackendError(problem)
        progress.advance(len(chunk))
    decoded, cached = store.counts["decoded"], store.counts["from_disk"]
    print(f"{decoded:,} images decoded, {cached:,} already cached, {bad:,} unreadable")
    return bad


def _list(options: argparse.Namespace, cache: CacheFolder) -> int:
    """Show what the cache holds."""
    entries = cache.entries()
    for entry in reversed(entries):
        about = entry.about()
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used))
        details = f"{about.get('format', '')} {about.get('decoder', '').partition(' ')[0]}"
        if "features" in about:
            details += f", features {about['type']}"
        what = f"{about.get('kind', '?'):<8}{about.get('data', '?')}  {details}"
        print(f"{readable_size(entry.size):>9}  {used}  {printable(what)}".rstrip())
    total = readable_size(sum(entry.size for entry in entries))
    print(f"{total} of {readable_size(cache.limit)} in {cache.path}")
    return 0


def _location(path: str) -> str:
    return path.rstrip("/") if is_url(path) else os.path.realpath(path)


def _clear(options: argparse.Namespace, cache: CacheFolder) -> int:
    """Delete what refgame wrote there, and nothing else."""
    entries = cache.entries()
    if options.path:
        data = _location(options.path)
        entries = [e for e in entries if _location(e.about().get("data", "/")) == data]
    for entry in entries:
        entry.delete()
    print(f"Deleted {readable_size(sum(entry.size for entry in entries))} from {cache.path}")
    return 0
