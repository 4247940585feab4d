import argparse
import os
import tempfile
import time
import traceback
from pathlib import Path

import refgame as rg
from refgame._cli.demo_set import draw_demo_set
from refgame._kernels.devices.choose import find_device, parse_device
from refgame._options import whole

from .timing.measure import in_new_process
from .timing.report import Report, run_suite
from .timing.workload import Setting

_FOLDERS = {
    "loaders": "claims",
    "warm": "claims",
    "features": "claims",
    "cold": "claims",
    "second_run": "claims",
    "gil": "claims",
    "flight": "claims",
    "records": "claims",
    "regions": "claims",
    "launch": "claims",
    "disk": "choices",
    "packed": "choices",
    "original": "choices",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(_FOLDERS)}")
    parser.add_argument("--data", type=Path, help="a folder of images; default: the demo set")
    parser.add_argument("--photos", type=Path, help="large photos for imagenet-128")
    parser.add_argument("--coco", type=Path, help="a file of COCO's boxes, for regions")
    parser.add_argument("--per-class", type=int, default=40, help="the demo set's photos a class")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--small", action="store_true", help="tiny sets, whose times mean nothing")
    parser.add_argument("--out", type=Path, default="bench-results", help="default: %(default)s")
    parser.add_argument("--chart", type=Path, help="default: chart.png in that folder")
    return parser


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if unknown := set(options.suites) - set(_FOLDERS):
        parser.error(f"no such suite: {', '.join(unknown)}")
    try:
        whole("--rounds", options.rounds, 1)
        device = find_device(parse_device(options.device))
        for folder in filter(None, (options.data, options.photos)):
            rg.Catalog.open(folder, cache_dir=None)
    except rg.RefgameError as error:
        parser.error(str(error))

    data = str(options.data or f"the demo set, {options.per_class} photos a class")
    if options.photos:
        data += f" and {options.photos}"
    report = Report(options.out, device, data)
    failed = []
    with tempfile.TemporaryDirectory(prefix="refgame-bench-") as folder:
        scratch = Path(folder)
        os.environ["REFGAME_CACHE_DIR"] = str(scratch / "cache")
        root = options.data or draw_demo_set(scratch / "demo", options.per_class)
        photos = options.photos.absolute() if options.photos else None
        coco = options.coco.absolute() if options.coco else None
        setting = Setting(
            root.absolute(), scratch, device, options.rounds, options.small, photos, coco
        )
        for name in options.suites or _FOLDERS:
            try:
                _run(name, setting, report)
                if name == "loaders":
                    report.draw_chart(options.chart or options.out / "chart.png")
            except Exception:  # The other suites are still worth their figures.
                traceback.print_exc()
                failed.append(name)
    if failed:
        raise SystemExit(f"These suites failed: {', '.join(failed)}")


def _run(name: str, setting: Setting, report: Report) -> None:
    """In a process of its own, so that no suite's threads and memory slow the next."""
    began = time.monotonic()
    report.add(name, in_new_process(run_suite, f"benchmarks.{_FOLDERS[name]}.{name}", setting))
    print(f"  It took {time.monotonic() - began:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
