"""The `refgame-serve` command.

It imports late, so that a missing extra gets a clear error, and so that prometheus_client finds
the variables that are set here.
"""

import importlib.util
import json
import os
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from refgame import RefgameError
from refgame._serving import draw_demo_set

from .stopping import starting, stop_with_parent

if TYPE_CHECKING:
    from fastapi import FastAPI

    from .settings import Settings

_EXTRA = ("fastapi", "httptools", "prometheus_client", "pydantic_settings")
_SETTINGS_VARIABLE = "_REFGAME_WORKER_SETTINGS"
# Longer than proxies keep idle connections, so that they never reuse one just as it closes.
_KEEP_ALIVE_SECONDS = 75


def main(arguments: Sequence[str] | None = None) -> int:
    if not all(map(importlib.util.find_spec, _EXTRA)):
        print("error: the service needs refgame's extra `service`", file=sys.stderr)
        return 1
    from .settings import advice, read_settings

    try:
        settings = read_settings(arguments)
        # uvicorn takes the signals while it runs, and passes them on here when it has finished.
        with (
            starting(settings.stop_timeout),
            tempfile.TemporaryDirectory(prefix="refgame-serve-") as scratch,
            warnings.catch_warnings(),
        ):
            warnings.showwarning = advice().show_warning
            return _serve(settings, Path(scratch))
    except (RefgameError, OSError) as error:
        print(f"error: {advice().worded(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _serve(settings: "Settings", scratch: Path) -> int:
    from .settings import DEMO

    if not settings.datasets:
        demo = {DEMO: str(draw_demo_set(scratch / "demo"))}
        cache_dir = settings.cache_dir or str(scratch)
        settings = settings.model_copy(update={"datasets": demo, "cache_dir": cache_dir})
    if settings.workers > 1:
        # Read when prometheus_client is imported, and when memory and threads are shared out.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = tempfile.mkdtemp(dir=scratch)
        os.environ.setdefault("LOCAL_WORLD_SIZE", str(settings.workers))

    import uvicorn

    from .connections import LimitedProtocol
    from .dataset import Dataset

    if settings.workers > 1:
        # Opened here first, a bad data set fails once, and the workers find the scans cached.
        for name, path in settings.datasets.items():
            Dataset(name, path, settings)
    os.environ[_SETTINGS_VARIABLE] = json.dumps(settings.model_dump())
    uvicorn.run(
        "refgame_service.main:worker_app",
        factory=True,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        http=LimitedProtocol,
        loop="refgame_service.connections:CountingLoop",
        ws="none",
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=settings.stop_timeout,
        timeout_worker_healthcheck=60,
        server_header=False,
    )
    return 0


def worker_app() -> "FastAPI":
    """uvicorn calls this in each worker."""
    from .app import make_app
    from .connections import Connections
    from .settings import Settings, advice
    from .workers import take_rank

    warnings.showwarning = advice().show_warning
    settings = Settings.model_construct(**json.loads(os.environ[_SETTINGS_VARIABLE]))
    if settings.workers > 1:
        # Workers then share the GPUs out as a node's ranks do.
        os.environ["LOCAL_RANK"] = str(take_rank(settings.workers))
    # uvicorn's own handlers would wait for the end of a first start, which reads every file.
    with starting(settings.stop_timeout):
        stop_with_parent()
        Connections.current = Connections(settings)
        return make_app(settings, Connections.current.most)
