"""Builds large replies off the event loop and sends them, within a limit on bytes in flight."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import closing
from functools import partial

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from refgame import ImageError
from refgame._serving import wire

from .ahead import ReadAhead
from .body import STEPS_HEADER, Body
from .building import Building
from .capacity import Capacity
from .dataset import Dataset

SAFETENSORS = "application/octet-stream"
_PIECE = 1 << 20
_SMALL_PIECE = 1 << 16
_CLIENT_HAS_GONE = 499  # As nginx logs it. Only the metrics see it.


class LargeReply(Response):
    """Holds its share of the capacity from before it is built until it has been sent."""

    def __init__(
        self,
        capacity: Capacity,
        ahead: ReadAhead,
        dataset: Dataset,
        size: int,
        build: Callable[[], Body],
        media_type: str = SAFETENSORS,
    ) -> None:
        super().__init__(media_type=media_type)
        self._capacity, self._ahead, self._dataset = capacity, ahead, dataset
        self._size, self._build = size, build

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.headers[wire.FINGERPRINT_HEADER] = self._dataset.fingerprint
        with closing(await self._start()) as building:
            try:
                body = await building.result(receive)
            except ImageError as error:
                problem = JSONResponse(_as_text(self._dataset.explain(error)), 424)
                problem.headers[wire.FINGERPRINT_HEADER] = self._dataset.fingerprint
                await problem(scope, receive, send)
                return
            if body is None:
                await Response(status_code=_CLIENT_HAS_GONE)(scope, receive, send)
            else:
                await self._send(body, scope, send)

    async def _start(self) -> Building:
        await self._ahead.make_room(self._size)
        return Building(self._capacity, self._size, partial(_built, self._dataset, self._build))

    async def _send(self, body: Body, scope: Scope, send: Send) -> None:
        pieces = body.pieces
        self.headers.update({**body.headers, "Cache-Control": "no-transform"})
        known = Headers(scope=scope).get("If-None-Match", "")
        if scope["method"] == "GET" and body.headers["ETag"] in known:
            self.status_code, pieces = 304, []
            del self.headers["Content-Length"]
        else:
            self.headers["Content-Length"] = str(sum(map(len, pieces)))
        await send(
            {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        )
        # In pieces, since the server waits for a slow client only between two.
        for piece in pieces:
            for start in range(0, len(piece), _PIECE):
                part = piece[start : start + _PIECE]
                await send({"type": "http.response.body", "body": part, "more_body": True})
        await send({"type": "http.response.body"})


class BatchReply(LargeReply):
    """A step of an epoch. If it follows the one before, the next is built while it is sent."""

    def __init__(
        self,
        capacity: Capacity,
        ahead: ReadAhead,
        dataset: Dataset,
        size: int,
        build: Callable[[int], Body],
        epoch: Hashable,
        step: int,
    ) -> None:
        super().__init__(capacity, ahead, dataset, size, partial(build, step))
        self._epoch, self._step = epoch, step
        self._build_next = partial(_built, dataset, partial(build, step + 1))

    async def _start(self) -> Building:
        expected, self._is_in_order = self._ahead.take(self._epoch, self._step)
        return expected or await super()._start()

    async def _send(self, body: Body, scope: Scope, send: Send) -> None:
        if self._is_in_order and self._step + 1 < int(body.headers[STEPS_HEADER]):
            self._ahead.expect(self._epoch, self._step + 1, self._size, self._build_next)
        await super()._send(body, scope, send)


def _built(dataset: Dataset, build: Callable[[], Body]) -> Body:
    """The body with its checksum."""
    try:
        pieces, headers = build()
    except ImageError:
        dataset.require_folder()  # Without it, the fault is this replica's alone.
        raise
    finally:
        dataset.count_decoded()
    checksum = dict.fromkeys(("ETag", wire.CHECKSUM_HEADER), wire.etag(pieces))
    # Small pieces go out together, and not in a packet each.
    small = next((at for at, piece in enumerate(pieces) if len(piece) > _SMALL_PIECE), len(pieces))
    return Body([memoryview(b"".join(pieces[:small])), *pieces[small:]], {**headers, **checksum})


def _as_text(problem: Mapping[str, object]) -> dict[str, object]:
    """File names need not be valid Unicode."""
    return {**problem, "detail": str(problem["detail"]).encode(errors="replace").decode()}
