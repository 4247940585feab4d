"""Builds large replies off the event loop and sends them, within a limit on bytes in flight."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import anyio
from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from refgame import ImageError, OptionError
from refgame._serving import wire

from .dataset import Dataset
from .metrics import BYTES_IN_FLIGHT
from .settings import Settings

SAFETENSORS = "application/octet-stream"
_PIECE = 1 << 20
# Small replies count as this much, which bounds their number too.
_LEAST_RESERVATION = 1 << 19


class Capacity:
    """Only the event loop uses it, so it needs no lock."""

    def __init__(self, settings: Settings, threads: int) -> None:
        self._settings, self._taken = settings, 0
        self.threads = anyio.CapacityLimiter(threads)

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        if size > (most := self._settings.max_response):
            raise OptionError(f"the reply would take {size:,} bytes, and the limit is {most:,}")
        size = max(size, _LEAST_RESERVATION)
        if self._taken and self._taken + size > self._settings.max_in_flight:
            raise HTTPException(503, "too many bytes are in flight", {"Retry-After": "1"})
        self._taken += size
        BYTES_IN_FLIGHT.inc(size)
        try:
            yield
        finally:
            self._taken -= size
            BYTES_IN_FLIGHT.dec(size)


class LargeReply(Response):
    """Holds its share of the capacity from before it is built until it has been sent."""

    def __init__(
        self,
        capacity: Capacity,
        dataset: Dataset,
        size: int,
        build: Callable[[], list[memoryview]],
        media_type: str = SAFETENSORS,
    ) -> None:
        super().__init__(media_type=media_type)
        self._capacity, self._dataset, self._size, self._build = capacity, dataset, size, build

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.headers[wire.FINGERPRINT_HEADER] = self._dataset.fingerprint
        with self._capacity.reserve(self._size):
            try:
                pieces, etag = await anyio.to_thread.run_sync(
                    self._built, limiter=self._capacity.threads
                )
            except ImageError as error:
                problem = JSONResponse(_as_text(self._dataset.explain(error)), 424)
                problem.headers[wire.FINGERPRINT_HEADER] = self._dataset.fingerprint
                await problem(scope, receive, send)
                return
            self.headers["ETag"] = etag
            if scope["method"] == "GET" and etag in Headers(scope=scope).get("If-None-Match", ""):
                self.status_code, pieces = 304, []
                del self.headers["Content-Length"]
            else:
                self.headers["Content-Length"] = str(sum(map(len, pieces)))
            await send(
                {
                    "type": "http.response.start",
                    "status": self.status_code,
                    "headers": self.raw_headers,
                }
            )
            # In pieces, since the server waits for a slow client only between two.
            for piece in pieces:
                for start in range(0, len(piece), _PIECE):
                    await send(
                        {
                            "type": "http.response.body",
                            "body": piece[start : start + _PIECE],
                            "more_body": True,
                        }
                    )
            await send({"type": "http.response.body"})

    def _built(self) -> tuple[list[memoryview], str]:
        try:
            pieces = self._build()
        except ImageError:
            self._dataset.require_folder()  # Without it, the fault is this replica's alone.
            raise
        # Small pieces go out together, and not in a packet each.
        small = next(
            (at for at, piece in enumerate(pieces) if len(piece) > _PIECE // 16), len(pieces)
        )
        return [memoryview(b"".join(pieces[:small])), *pieces[small:]], wire.etag(pieces)


def _as_text(problem: Mapping[str, object]) -> dict[str, object]:
    """File names need not be valid Unicode."""
    return {**problem, "detail": str(problem["detail"]).encode(errors="replace").decode()}
