"""A second run with default options, in turns with the streaming limit and with rows in RAM."""

import statistics
from collections.abc import Iterator

import refgame as rg

from .headlines import HEADLINES, Headline, check_batch
from .limits import StreamingLimit
from .measure import Figure, duration, race, rate, speedup, waits_after_steps
from .workload import Setting, second_run, warmed


def run(setting: Setting) -> Iterator[Figure]:
    limit = StreamingLimit(setting.device)
    for headline in HEADLINES:
        yield from _against_the_limit(setting, headline, limit)
    tiny = race({"": second_run(setting, pixels=rg.Pixels.opencv(8))}, setting.rounds)
    yield duration("the loader's own cost for a batch (8 px)", tiny[""], "µs")


def _against_the_limit(
    setting: Setting, headline: Headline, limit: StreamingLimit
) -> Iterator[Figure]:
    name, options, root = headline.name, headline.options, headline.data(setting)
    second, catalog = second_run(setting, root, **options), setting.open(root)
    in_ram = {"in RAM": warmed(setting, catalog, **options)} if root.is_dir() else {}
    # Many short rounds, since a virtual machine's share of the memory changes by the second.
    times = race({"second": second, "limit": limit, **in_ram}, 8 * setting.rounds, seconds=0.06)
    for trainer in (second, *in_ram.values()):
        check_batch(headline, root, catalog, trainer.batch)
    at_the_limit = limit.seconds_for(second.batch, times["limit"])
    yield limit.figure(times["limit"])
    yield rate(name, times["second"], options["batch_size"])
    yield speedup(f"{name} / the streaming limit", times["second"], at_the_limit)
    if in_ram:
        yield speedup(f"{name}, rows in RAM / the streaming limit", times["in RAM"], at_the_limit)
    waits = waits_after_steps(second, headline.step_seconds, 5 * setting.rounds)
    writing = [statistics.median(times["second"])] * len(waits)
    yield speedup(f"{name}: the wait after a step / writing a batch", writing, waits)
