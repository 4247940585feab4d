"""Asks any of a service's replicas, until one gives a sound reply or patience runs out."""

import http.client
import json
import os
import random
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any
from urllib.parse import quote

import torch

from .._errors import OptionError, ServiceError
from .replica import Replica
from .response import Response
from .wire import FINGERPRINT_HEADER, STAND_IN_HEADER, Damaged, decode

Reply = tuple[dict[str, torch.Tensor], dict[str, str]]
_FIRST_REST, _LONGEST_REST = 0.1, 3.0
_MOMENT = 5.0
"""The seconds for which a busy replica is waited for, before others stand in."""
_LONGEST_ERROR, _LONGEST_DESCRIPTION = 1 << 16, 1 << 26
# Its own generator, which leaves the user's alone. Jitter keeps ranks from retrying in step.
_chance = random.SystemRandom()


@dataclass(frozen=True)
class Address:
    urls: tuple[str, ...]
    dataset: str
    token: str | None = field(repr=False)
    ca_file: str | None
    timeout: float
    retry_for: float


class Refused(ServiceError):
    """An answer that asking the same replica again would not change."""

    def __init__(self, message: str, item: object = None) -> None:
        super().__init__(message)
        self.item = item
        """The unreadable image, if that is the reason."""


class Unavailable(Exception):
    """The one replica that was asked is down, or has been busy for too long."""


class _Busy(Exception):
    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


class Client:
    def __init__(self, address: Address, fingerprint: str | None = None) -> None:
        self.address, self.fingerprint = address, fingerprint
        tls = None
        if any(url.lower().startswith("https") for url in address.urls):
            try:
                tls = ssl.create_default_context(cafile=address.ca_file)
            except OSError as error:
                raise OptionError(f"cannot use ca_file={address.ca_file!r}: {error}") from error
        self.replicas = [Replica(url, address.timeout, tls) for url in address.urls]
        self._turns = count(os.getpid())
        self._outage: tuple[float, float] | None = None
        """When requests began to fail, and when one last did."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.address, self.fingerprint)

    def fetch(
        self,
        path: str,
        body: object = None,
        into: Mapping[str, torch.Tensor] = {},
        *,
        only: Replica | None = None,
        is_stand_in: bool = False,
    ) -> Reply:
        """With `only`, no other replica is asked, and that one is given only a moment."""
        data = None if body is None else json.dumps(body).encode()
        more = {STAND_IN_HEADER: str(len(self.replicas))} if is_stand_in else {}
        ask = partial(self._ask, path=path, body=data, more_headers=more, into=into)
        return self._from_one(only, ask) if only else self._from_any(ask)

    def _from_one(self, replica: Replica, ask: Callable[[Replica], Reply | None]) -> Reply:
        began, moment = time.monotonic(), min(_MOMENT, self.address.retry_for)
        while True:
            if (rest := replica.resting_until - time.monotonic()) > 0:
                # It has the rows, which another would have to decode.
                is_brief = replica.resting_until < min(began, replica.failing_since) + moment
                if replica.is_down or not (is_brief and threading.main_thread().is_alive()):
                    raise Unavailable
                time.sleep(min(rest, _FIRST_REST))
            elif reply := ask(replica):
                return reply

    def _from_any(self, ask: Callable[[Replica], Reply | None]) -> Reply:
        candidates, untried = list(self.replicas), set(self.replicas)
        refusal: Refused | None = None
        while True:
            if refusal:
                # A file or a certificate may be bad on one machine alone, so the others are asked.
                candidates = [other for other in candidates if _may_help(other, untried)]
            if not (replica := self._choose(candidates, untried)):
                raise refusal or self._giving_up()
            untried.discard(replica)
            try:
                if reply := ask(replica):
                    return reply
            except Refused as error:
                refusal = error
                candidates.remove(replica)

    def _ask(
        self,
        replica: Replica,
        path: str,
        body: bytes | None,
        more_headers: Mapping[str, str],
        into: Mapping[str, torch.Tensor],
    ) -> Reply | None:
        """None after a failure that may pass."""
        headers = {**self._headers(), **more_headers}
        try:
            with replica.exchange(self._path(path), body, headers) as response:
                reply = self._read(replica, response, into)
        except ssl.SSLCertVerificationError as error:
            raise Refused(f"{replica.url}: {error.verify_message}. Pass its ca_file") from None
        except (OSError, http.client.HTTPException, Damaged, _Busy) as error:
            self._note_failure(replica, error)
            return None
        replica.failures, replica.is_down, self._outage = 0, False, None
        return reply

    def require_agreement(self) -> None:
        """Refuses replicas that serve something else. Those that are down are checked later."""
        formats = {}
        for replica in self.replicas if len(self.replicas) > 1 else ():
            if replica.failures:
                continue
            with (
                suppress(OSError, http.client.HTTPException, Damaged),
                replica.exchange(self._path(""), None, self._headers()) as response,
            ):
                if not _is_worth_retrying(response.status):
                    self._check(replica, response)
                    with suppress(ValueError, LookupError, TypeError, RecursionError):
                        info = json.loads(response.read_up_to(_LONGEST_DESCRIPTION))
                        formats[replica.url] = str(info["row_formats"])
        if len(set(formats.values())) > 1:
            listed = "; ".join(f"{url} has {served}" for url, served in formats.items())
            raise ServiceError(f"replicas must have the same --pixels, but {listed}")

    def _choose(self, replicas: list[Replica], untried: set[Replica]) -> Replica | None:
        """Takes turns among those that are not resting, or waits for one while patience lasts."""
        while replicas:
            now, turn = time.monotonic(), next(self._turns) % len(replicas)
            in_turn = replicas[turn:] + replicas[:turn]
            # All requests share one clock, so that many waiting ones do not add their patience up.
            began, latest = self._outage or (now, now)
            is_over = now - began > self.address.retry_for > now - latest - _LONGEST_REST
            if is_over or not threading.main_thread().is_alive():
                last_chance = (replica for replica in in_turn if replica in untried)
                return min(last_chance, key=lambda replica: replica.resting_until, default=None)
            replica = min(in_turn, key=lambda replica: max(replica.resting_until, now))
            if replica.resting_until <= now:
                return replica
            self._outage = (began, now)
            time.sleep(min(replica.resting_until - now, _FIRST_REST))
        return None

    def _note_failure(self, replica: Replica, error: Exception) -> None:
        now, kind = time.monotonic(), "a damaged reply: " if isinstance(error, Damaged) else ""
        replica.problem = f"{kind}{error}" or type(error).__name__
        rest = min(_FIRST_REST * 2 ** min(replica.failures, 10), _LONGEST_REST)
        if isinstance(error, TimeoutError) and len(self.replicas) > 1:
            rest = 4 * self.address.timeout  # Each new try at a hung replica stalls a batch.
        asked = error.seconds if isinstance(error, _Busy) else 0
        if not replica.failures:
            replica.failing_since = now
        replica.failures += 1
        replica.is_down = not isinstance(error, _Busy)
        replica.resting_until = now + max(rest * _chance.uniform(0.5, 1), asked)
        began, latest = self._outage or (now, now)
        is_new = now - latest > self.address.retry_for + self.address.timeout + _LONGEST_REST
        self._outage = (now if is_new else began, now)

    def _giving_up(self) -> ServiceError:
        problems = "; ".join(f"{replica.url}: {replica.problem}" for replica in self.replicas)
        return ServiceError(
            f"no replica has served {self.address.dataset!r} for {self.address.retry_for:g} s. "
            f"{problems}. The loader has lost nothing, and can go on once one is back"
        )

    def _read(
        self, replica: Replica, response: Response, into: Mapping[str, torch.Tensor]
    ) -> Reply:
        try:
            self._check(replica, response)
        except _OtherData as error:
            # Behind a proxy, the next request may reach a replica that agrees.
            raise _Busy(str(error), 0) from None
        if not response.is_readable:
            raise Refused(
                f"{replica.url} answered in the encoding {response.encoding!r}: "
                "have the proxy send gzip, or leave replies as they are"
            )
        reply = decode(response.fill, response.body_length, response.checksum(), into)
        # Reading to the end also frees the connection for the next request.
        if response.read_up_to(1):
            raise Damaged("it goes on after its tensors")
        return reply

    def _check(self, replica: Replica, response: Response) -> None:
        theirs = response.getheader(FINGERPRINT_HEADER)
        if self.fingerprint and (theirs or response.status == 200) and theirs != self.fingerprint:
            raise _OtherData(
                f"{replica.url} has other data or another decoder: its fingerprint is {theirs}, "
                f"not {self.fingerprint}"
            )
        if response.status == 200:
            return
        problem: dict[str, Any] = {"detail": response.reason}
        with suppress(ValueError, TypeError, RecursionError, Damaged):
            problem |= json.loads(response.read_up_to(_LONGEST_ERROR))
        message = f"{response.status}, {problem['detail']}"
        if _is_worth_retrying(response.status):
            raise _Busy(message, response.retry_after())
        raise Refused(f"{replica.url} answered {message}", problem.get("item"))

    def _path(self, path: str) -> str:
        return f"/v1/datasets/{quote(self.address.dataset, safe='')}{path}"

    def _headers(self) -> dict[str, str]:
        token = {"Authorization": f"Bearer {self.address.token}"} if self.address.token else {}
        return {"Content-Type": "application/json", **token}


def _is_worth_retrying(status: int) -> bool:
    return status >= 500 or status in (408, 429)


def _may_help(replica: Replica, untried: set[Replica]) -> bool:
    """After a refusal, a busy replica is waited for, but not one that is down."""
    return not replica.is_down or (replica in untried and replica.resting_until <= time.monotonic())


class _OtherData(ServiceError):
    pass
