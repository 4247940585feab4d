"""Puts the application together."""

from functools import cache
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST

from refgame import OptionError, ResourceError
from refgame._serving import VERSION, default_threads

from . import metrics
from .ahead import ReadAhead
from .capacity import Capacity
from .dataset import Dataset
from .guard import Guard
from .page import POLICY, Page
from .readiness import Readiness
from .routes import make_router
from .schemas import Problem, Status
from .settings import Settings, token

_PROBLEMS_SHOWN = 5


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
    ready = Readiness(datasets.values(), capacity)
    app.include_router(make_router(datasets, capacity, ReadAhead(capacity, settings.stall_timeout)))
    app.add_middleware(Guard, token=token(), max_request=settings.max_request)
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

    # Not at the start, which would wait for games that nobody may ask for.
    page = cache(lambda: Page(datasets.values(), app.openapi()))

    @app.get("/", response_class=HTMLResponse)
    def front_page(request: Request) -> Response:
        """The data sets, how to fetch their games, and a batch's parameters."""
        text = page().render(f"{request.scope['scheme']}://{request.headers.get('Host')}")
        return HTMLResponse(
            text.encode(errors="replace"), headers={"Content-Security-Policy": POLICY}
        )

    @app.exception_handler(OptionError)
    async def invalid_option(_: Request, error: OptionError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    @app.exception_handler(ResourceError)
    async def passing_fault(_: Request, error: ResourceError) -> Response:
        detail = str(error).encode(errors="replace").decode()
        return JSONResponse({"detail": detail}, 503, {"Retry-After": "1"})

    @app.exception_handler(RequestValidationError)
    async def invalid_request(_: Request, error: RequestValidationError) -> Response:
        problems = error.errors()[:_PROBLEMS_SHOWN]
        detail = "; ".join(f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in problems)
        return JSONResponse({"detail": detail.encode(errors="replace").decode()}, 422)

    described = app.openapi()
    described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    described["security"] = [{"token": []}] if token() else []
    return app
