"""Builds large replies off the event loop and sends them, within a limit on bytes in flight."""

from collections.abc import Callable, Mapping

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from refgame import ImageError
from refgame._serving import wire

from .body import Body
from .capacity import Capacity
from .dataset import Dataset

SAFETENSORS = "application/octet-stream"
_PIECE = 1 << 20
_CLIENT_HAS_GONE = 499  # As nginx logs it. Only the metrics see it.


class LargeReply(Response):
    """Holds its share of the capacity from before it is built until it has been sent."""

    def __init__(
        self,
        capacity: Capacity,
        dataset: Dataset,
        size: int,
        build: Callable[[], Body],
        media_type: str = SAFETENSORS,
    ) -> None:
        super().__init__(media_type=media_type)
        self._capacity, self._dataset, self._size, self._build = capacity, dataset, size, build

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.headers[wire.FINGERPRINT_HEADER] = self._dataset.fingerprint
        with self._capacity.reserve(self._size):
            try:
                built = await self._capacity.run(self._built, receive)
            except ImageError as error:
                problem = JSONResponse(_as_text(self._dataset.explain(error)), 424)
                problem.headers[wire.FINGERPRINT_HEADER] = self._dataset.fingerprint
                await problem(scope, receive, send)
                return
            if built is None:
                await Response(status_code=_CLIENT_HAS_GONE)(scope, receive, send)
                return
            pieces, etag = built
            self.headers["ETag"] = self.headers[wire.CHECKSUM_HEADER] = etag
            self.headers["Cache-Control"] = "no-transform"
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
            pieces, headers = self._build()
        except ImageError:
            self._dataset.require_folder()  # Without it, the fault is this replica's alone.
            raise
        finally:
            self._dataset.count_decoded()
        self.headers.update(headers)
        # Small pieces go out together, and not in a packet each.
        small = next(
            (at for at, piece in enumerate(pieces) if len(piece) > _PIECE // 16), len(pieces)
        )
        return [memoryview(b"".join(pieces[:small])), *pieces[small:]], wire.etag(pieces)


def _as_text(problem: Mapping[str, object]) -> dict[str, object]:
    """File names need not be valid Unicode."""
    return {**problem, "detail": str(problem["detail"]).encode(errors="replace").decode()}
