import argparse
import os
import tempfile
import traceback
from pathlib import Path

import refgame as rg
from refgame._cli.demo_set import draw_demo_set
from refgame._kernels.devices.choose import find_device, parse_device
from refgame._options import whole

from .measure import in_new_process
from .report import Report, run_suite
from .workload import Setting

SUITES = (
    *("compat", "loaders", "warm", "sweep", "cold", "uncached", "augment", "features", "encoder"),
    *("drawing", "trainer", "disk", "scale", "sources", "service", "crowd", "launch"),
    *("packed", "original", "replicas", "second_run", "gil"),
    "records",
    "flight",
)
ON_REQUEST = ("beyond_memory", "cuda")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES + ON_REQUEST)}"
    )
    parser.add_argument("--data", type=Path, help="a folder of images; default: the demo set")
    parser.add_argument("--photos", type=Path, help="large photos for imagenet-128")
    parser.add_argument("--per-class", type=int, default=40, help="the demo set's photos a class")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--out", type=Path, default="bench-results", help="default: %(default)s")
    options = parser.parse_args()
    if unknown := set(options.suites) - {*SUITES, *ON_REQUEST}:
        parser.error(f"no such suite: {', '.join(unknown)}")

    try:
        whole("--rounds", options.rounds, 1)
        device = find_device(parse_device(options.device))
        for folder in filter(None, (options.data, options.photos)):
            rg.Catalog.open(folder, cache_dir=None)
    except rg.RefgameError as error:
        parser.error(str(error))

    data = options.data or f"the demo set, {options.per_class} photos a class"
    report = Report(
        options.out, device, " and ".join(map(str, filter(None, [data, options.photos])))
    )
    failed = []
    with tempfile.TemporaryDirectory(prefix="refgame-bench-") as scratch:
        os.environ["REFGAME_CACHE_DIR"] = os.path.join(scratch, "cache")
        root = options.data or draw_demo_set(Path(scratch, "demo"), options.per_class)
        photos = options.photos and options.photos.absolute()
        setting = Setting(root.absolute(), Path(scratch), device, options.rounds, photos=photos)
        for name in options.suites or SUITES:
            # Apart, so that no suite's threads and memory slow the next.
            try:
                report.add(name, in_new_process(run_suite, name, setting))
            except Exception:  # The other suites are still worth their figures.
                traceback.print_exc()
                failed.append(name)
    report.draw_chart()
    if failed:
        raise SystemExit(f"These suites failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
