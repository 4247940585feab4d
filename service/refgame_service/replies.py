"""Builds large replies off the event loop and sends them, within the worker's capacity."""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import closing
from functools import partial
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from refgame import ImageError
from refgame._serving import wire

from .capacity import Building, Capacity
from .dataset import Dataset
from .schemas import STEPS_HEADER, Body, without_folder

SAFETENSORS = "application/octet-stream"
_PIECE = 4 << 20
_SMALL_PIECE = 1 << 16
_CLIENT_HAS_GONE = 499  # As nginx logs it. Only the metrics see it.
_MOST_EPOCHS = 256


class _Expected(NamedTuple):
    building: Building
    expiry: asyncio.TimerHandle


class Builder:
    """Starts on bodies: those that are asked for, and the next step of a client's epoch.

    The checksum is a header, so no byte of a reply can leave before all of it has been built. What
    can overlap is building one step with sending the step before, and with the client's own work.

    `epoch` stands for all of a request but its step. Each body goes to one request. Only the event
    loop uses this class, so it has no lock.
    """

    def __init__(self, capacity: Capacity, patience: float) -> None:
        self._capacity = capacity
        self._patience = patience
        self._last_steps: dict[Hashable, int] = {}
        self._expected: dict[Hashable, _Expected] = {}

    async def start(self, size: int, build: Callable[[], Body]) -> Building:
        # A real request comes before any guess.
        while self._expected and not self._capacity.has_room(size):
            task = self._drop(next(iter(self._expected)))
            if not task.done():  # Its room is free only once it has stopped.
                await asyncio.wait([task])
        return Building(self._capacity, size, build)

    def expect(self, epoch: Hashable, step: int, size: int, build: Callable[[], Body]) -> None:
        """Starts on a step, unless it has been asked for meanwhile or the worker is busy."""
        is_due = self._last_steps.get(epoch) == step - 1 and epoch not in self._expected
        if is_due and self._capacity.has_spare(size):
            expiry = asyncio.get_running_loop().call_later(self._patience, self._drop, epoch)
            self._expected[epoch] = _Expected(Building(self._capacity, size, build), expiry)

    def take(self, epoch: Hashable, step: int) -> tuple[Building | None, bool]:
        """The step if it was expected, and whether it follows the one before."""
        is_next = self._last_steps.pop(epoch, None) == step - 1
        self._last_steps[epoch] = step
        if len(self._last_steps) > _MOST_EPOCHS:
            del self._last_steps[next(iter(self._last_steps))]
        if epoch not in self._expected:
            return None, is_next
        building = self._pop(epoch)
        # After a failure, the request tries again, since the cause may have passed.
        if building.has_failed or not is_next:
            building.close()
            return None, is_next
        return building, is_next

    def _drop(self, epoch: Hashable) -> asyncio.Future[Body | None]:
        building = self._pop(epoch)
        task = building.task
        building.close()
        return task

    def _pop(self, epoch: Hashable) -> Building:
        building, expiry = self._expected.pop(epoch)
        expiry.cancel()
        return building


class LargeReply(Response):
    """Holds its share of the capacity from before it is built until it has been sent."""

    def __init__(
        self,
        builder: Builder,
        dataset: Dataset,
        size: int,
        build: Callable[[], Body],
        media_type: str = SAFETENSORS,
    ) -> None:
        super().__init__(media_type=media_type)
        self._builder = builder
        self._dataset = dataset
        self._size = size
        self._build = build

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with closing(await self._start()) as building:
            try:
                body = await building.result(receive)
            except ImageError as error:
                await self._unreadable(error)(scope, receive, send)
                return
            if body is None:
                await Response(status_code=_CLIENT_HAS_GONE)(scope, receive, send)
            else:
                await self._send(body, scope, send)

    async def _start(self) -> Building:
        return await self._builder.start(self._size, partial(_built, self._dataset, self._build))

    def _unreadable(self, error: ImageError) -> Response:
        data = self._dataset.data
        problem = {"detail": without_folder(error, data.root), "item": data.item_of(error)}
        return JSONResponse(problem, 424, {wire.FINGERPRINT_HEADER: self._dataset.fingerprint})

    async def _send(self, body: Body, scope: Scope, send: Send) -> None:
        pieces = body.pieces
        self.headers[wire.FINGERPRINT_HEADER] = self._dataset.fingerprint
        self.headers.update({"Cache-Control": "no-transform", **body.headers})
        known = Headers(scope=scope).get("If-None-Match", "")
        if scope["method"] == "GET" and body.headers["ETag"] in known:
            self.status_code = 304
            pieces = []
            del self.headers["Content-Length"]
        else:
            self.headers["Content-Length"] = str(sum(map(len, pieces)))
        await send(
            {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        )
        await _send_pieces(pieces[:1], send)
        # Any earlier, and its thread would take the GIL while the client waits for our first bytes.
        self._start_next(body)
        await _send_pieces(pieces[1:], send)
        await send({"type": "http.response.body"})

    def _start_next(self, body: Body) -> None:
        """Starts on what the client will ask for next, if that is known."""


class BatchReply(LargeReply):
    """A step of an epoch. If it follows the one before, the next is built while it is sent."""

    def __init__(
        self,
        builder: Builder,
        dataset: Dataset,
        size: int,
        build: Callable[[int], Body],
        epoch: Hashable,
        step: int,
    ) -> None:
        super().__init__(builder, dataset, size, partial(build, step))
        self._epoch = epoch
        self._step = step
        self._build_next = partial(_built, dataset, partial(build, step + 1))

    async def _start(self) -> Building:
        expected, self._is_in_order = self._builder.take(self._epoch, self._step)
        return expected or await super()._start()

    def _start_next(self, body: Body) -> None:
        if self._is_in_order and self._step + 1 < int(body.headers[STEPS_HEADER]):
            self._builder.expect(self._epoch, self._step + 1, self._size, self._build_next)


async def _send_pieces(pieces: list[memoryview], send: Send) -> None:
    # uvicorn waits for a slow client only between two sends, and buffers the rest of each.
    for piece in pieces:
        for start in range(0, len(piece), _PIECE):
            part = piece[start : start + _PIECE]
            await send({"type": "http.response.body", "body": part, "more_body": True})


def _built(dataset: Dataset, build: Callable[[], Body]) -> Body:
    """The body with its checksum."""
    try:
        pieces, headers = build()
    except ImageError:
        dataset.require_folder()  # If the whole folder is gone, another replica should be asked.
        raise
    finally:
        dataset.count_decoded()
    checksum = wire.etag(pieces)
    # The small pieces at the start go out together, and not in a packet each.
    small = next((at for at, piece in enumerate(pieces) if len(piece) > _SMALL_PIECE), len(pieces))
    return Body(
        [memoryview(b"".join(pieces[:small])), *pieces[small:]],
        {**headers, "ETag": checksum, wire.CHECKSUM_HEADER: checksum},
    )
