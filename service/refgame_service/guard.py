"""What every request passes: the token, the limit on its size, and the metrics."""

import base64
import hmac
import time

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .metrics import BYTES_SENT, REQUESTS, SECONDS

_OPEN_PATHS = ("/healthz", "/readyz")


class Guard:
    def __init__(self, app: ASGIApp, token: str, max_request: int) -> None:
        self._app = app
        self._token = token.encode()
        self._max_request = max_request
        self._too_large = f"a request's body may have at most {max_request:,} bytes"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began = time.perf_counter()
        status = 500  # Stays so if the application fails before it answers.
        sent = 0
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._max_request:
                raise HTTPException(413, self._too_large)
            return message

        async def send_counted(message: Message) -> None:
            nonlocal status, sent
            status = message.get("status", status)
            sent += len(message.get("body", b""))
            await send(message)

        app = self._refusal(scope) or self._app
        try:
            await app(scope, receive_within_limit, send_counted)
        finally:
            # The route's name and not the path, so that clients cannot add labels.
            route = getattr(scope.get("route"), "name", "other")
            REQUESTS.labels(route, status).inc()
            SECONDS.labels(route).observe(time.perf_counter() - began)
            BYTES_SENT.labels(route).inc(sent)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if self._token and scope["path"] not in _OPEN_PATHS and not self._has_token(headers):
            refusal = JSONResponse({"detail": "the token is missing or wrong"}, 401)
            # A browser cannot send a bearer token, so it asks for one as a password.
            for challenge in ("Bearer", 'Basic realm="refgame: any name, and the token"'):
                refusal.headers.append("WWW-Authenticate", challenge)
            return refusal
        if int(headers.get("Content-Length", 0)) > self._max_request:
            return JSONResponse({"detail": self._too_large}, 413)
        return None

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, value = headers.get("Authorization", "").partition(" ")
        given = value.strip().encode("latin-1")
        if scheme.lower() == "basic":
            try:
                given = base64.b64decode(given).partition(b":")[2]
            except ValueError:
                return False
        return scheme.lower() in ("basic", "bearer") and hmac.compare_digest(given, self._token)
