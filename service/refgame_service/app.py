"""Puts the application together, with the routes about the service itself."""

import asyncio
from collections.abc import Collection
from functools import cache
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST

from refgame import OptionError, ResourceError
from refgame._serving import VERSION, default_threads

from . import metrics, page
from .capacity import Capacity, busy
from .dataset import Dataset
from .guard import Guard
from .replies import Builder
from .routes import make_router
from .schemas import Problem, Status, valid_text
from .settings import Settings, token

_PROBLEMS_SHOWN = 5
_SECONDS_FOR_FOLDERS = 2


def make_app(settings: Settings, most_connections: int) -> FastAPI:
    datasets = {name: Dataset(name, path, settings) for name, path in settings.datasets.items()}
    app = FastAPI(
        title="refgame",
        version=VERSION,
        description="Batches of image referential games. Every replica gives the same bytes.",
        # Those pages load scripts from the internet.
        docs_url=None,
        redoc_url=None,
    )
    # Twice the cores, since a request also waits for files.
    threads = 2 * (settings.threads or default_threads())
    # Replies leave some connections free, so that a newcomer need not displace one of them.
    capacity = Capacity(settings, threads, most_replies=most_connections // 2)
    app.include_router(make_router(datasets, Builder(capacity, settings.stall_timeout)))
    app.add_middleware(Guard, token=token(), max_request=settings.max_request)
    _add_monitoring(app, _Readiness(datasets.values(), capacity))
    _add_front_page(app, datasets.values())
    _add_error_handlers(app)

    # FastAPI keeps this description, and cannot see that the guard asks for a token.
    described = app.openapi()
    described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    described["security"] = [{"token": []}] if token() else []
    return app


class _Readiness:
    """Whether a worker could serve a batch now."""

    def __init__(self, datasets: Collection[Dataset], capacity: Capacity) -> None:
        self._datasets = datasets
        self._capacity = capacity
        self._look: asyncio.Task[None] | None = None

    async def require(self) -> None:
        """Raises a 503 that says what is wrong."""
        self._capacity.require_progress()
        # Probes share one look at the folders, so that a hung mount costs one thread.
        if not self._look or self._look.done():
            self._look = asyncio.create_task(asyncio.to_thread(self._require_folders))
        done, _ = await asyncio.wait([self._look], timeout=_SECONDS_FOR_FOLDERS)
        if not done:
            raise busy("a data set's folder does not answer")
        done.pop().result()

    def _require_folders(self) -> None:
        for dataset in self._datasets:
            dataset.require_folder()


def _add_monitoring(app: FastAPI, ready: _Readiness) -> None:
    unguarded: dict[str, Any] = {"openapi_extra": {"security": []}}

    @app.get("/healthz", **unguarded)
    async def health() -> Status:
        """The process answers."""
        return Status(status="ok")

    @app.get("/readyz", responses={503: {"model": Problem}}, **unguarded)
    async def readiness() -> Status:
        """Every data set's folder is still there, and not all threads are stuck."""
        await ready.require()
        return Status(status="ready")

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    def prometheus() -> Response:
        """Metrics for Prometheus."""
        return Response(metrics.report(), media_type=CONTENT_TYPE_LATEST)


def _add_front_page(app: FastAPI, datasets: Collection[Dataset]) -> None:
    # Each is made at the first visit, since finding a game would slow the service's start.
    section = cache(page.Section)

    @app.get("/", response_class=HTMLResponse)
    def front_page(request: Request) -> Response:
        """The data sets, how to fetch their games, and a batch's parameters."""
        url = f"{request.scope['scheme']}://{request.headers.get('Host')}".rstrip("/")
        text = page.render(url, map(section, datasets), app.openapi())
        return HTMLResponse(valid_text(text), headers={"Content-Security-Policy": page.POLICY})


def _add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(OptionError)
    async def invalid_option(_: Request, error: OptionError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    @app.exception_handler(ResourceError)
    async def passing_fault(_: Request, error: ResourceError) -> Response:
        return JSONResponse({"detail": valid_text(str(error))}, 503, {"Retry-After": "1"})

    @app.exception_handler(RequestValidationError)
    async def invalid_request(_: Request, error: RequestValidationError) -> Response:
        problems = error.errors()[:_PROBLEMS_SHOWN]
        detail = "; ".join(f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in problems)
        return JSONResponse({"detail": valid_text(detail)}, 422)
