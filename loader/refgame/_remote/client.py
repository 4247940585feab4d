"""Asks a service's replicas until one gives a sound reply, or `retry_for` has passed.

A replica that fails rests for a while, and all requests share one clock for giving up. A retry
library would keep both for each call alone, so the loops are written out here.
"""

import http.client
import json
import math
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
from typing import Any, TypeVar
from urllib.parse import quote

import torch

from .._errors import OptionError, ServiceError
from .replica import Replica, Response
from .wire import CHECKSUM_HEADER, FINGERPRINT_HEADER, STAND_IN_HEADER, Damaged, decode, etag

Reply = tuple[dict[str, torch.Tensor], dict[str, str]]
_Body = TypeVar("_Body")
_Read = Callable[[Response, str], _Body]
"""Reads a reply's body, and holds it against the given checksum."""
_Ask = Callable[[Replica], _Body | None]
# The seconds for which a replica is left alone. They double with each failure in a row.
_FIRST_REST = 0.1
_LONGEST_REST = 3.0
# The seconds for which a busy replica is waited for, before others stand in.
_MOMENT = 5.0
_LONGEST_ERROR = 1 << 16
_LONGEST_DESCRIPTION = 1 << 26
# Keeps ranks from retrying in step, without drawing from the user's random numbers.
_jitter = random.SystemRandom()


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


class _Busy(ServiceError):
    """An answer that may be different if we come back in `seconds`."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds


class Client:
    """Talks to the replicas of one data set. Threads may share it."""

    def __init__(self, address: Address, fingerprint: str | None = None) -> None:
        self.address = address
        self.fingerprint = fingerprint
        tls = _tls_context(address)
        self.replicas = [Replica(url, address.timeout, tls) for url in address.urls]
        self._route = f"/v1/datasets/{quote(address.dataset, safe='')}"
        self._headers = {"Content-Type": "application/json"}
        if address.token:
            self._headers["Authorization"] = f"Bearer {address.token}"
        self._turns = count(os.getpid())  # So that ranks do not all begin with the same replica.
        # An outage is a time in which no request has succeeded.
        self._outage_began = -math.inf
        self._outage_seen = -math.inf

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
        """A route's tensors and metadata. Tensors that `into` names are read straight into it.

        With `only`, no other replica is asked, and that one is given only a moment.
        """
        data = None if body is None else json.dumps(body).encode()
        headers = {STAND_IN_HEADER: str(len(self.replicas))} if is_stand_in else {}
        ask = partial(self._ask, path, data, headers, partial(_tensors, into))
        return self._from_one(only, ask) if only else self._from_any(ask)

    def fetch_file(self, path: str, most_bytes: int) -> bytes:
        return self._from_any(partial(self._ask, path, None, {}, partial(_file, most_bytes)))

    def url_of(self, path: str, replica: Replica) -> str:
        return replica.url.rstrip("/") + self._route + path

    def require_agreement(self) -> None:
        """Refuses replicas that serve something else. Those that are down are checked later."""
        if len(self.replicas) == 1:
            return
        formats = {}
        for replica in self.replicas:
            served = None if replica.failures else self._row_formats_of(replica)
            if served is not None:
                formats[replica.url] = served
        if len(set(formats.values())) > 1:
            listed = "; ".join(f"{url} has {served}" for url, served in formats.items())
            raise ServiceError(f"replicas must have the same --pixels, but {listed}")

    def _row_formats_of(self, replica: Replica) -> str | None:
        """None if the replica cannot tell just now."""
        with (
            suppress(OSError, http.client.HTTPException, Damaged),
            replica.exchange(self._route, None, self._headers) as response,
        ):
            if not _is_worth_retrying(response.status):
                self._check(replica, response)
                with suppress(ValueError, LookupError, TypeError, RecursionError):
                    description = json.loads(response.read_up_to(_LONGEST_DESCRIPTION))
                    return str(description["row_formats"])
        return None

    def _from_one(self, replica: Replica, ask: _Ask[_Body]) -> _Body:
        began = time.monotonic()
        patience = min(_MOMENT, self.address.retry_for)
        reply = None
        while reply is None:
            rest = replica.resting_until - time.monotonic()
            # A short wait pays, since this replica has rows that another would have to decode.
            deadline = min(began, replica.failing_since) + patience
            if rest <= 0:
                reply = ask(replica)
            elif replica.is_down or replica.resting_until >= deadline or _is_exiting():
                raise Unavailable
            else:
                time.sleep(min(rest, _FIRST_REST))
        return reply

    def _from_any(self, ask: _Ask[_Body]) -> _Body:
        candidates = list(self.replicas)
        untried = set(self.replicas)
        refusal: Refused | None = None
        reply = None
        while reply is None:
            if refusal:
                # A file or a certificate may be bad on one machine alone, so the others are asked.
                candidates = [other for other in candidates if _may_help(other, untried)]
            replica = self._choose(candidates, untried)
            if replica is None:
                raise refusal or self._giving_up()
            untried.discard(replica)
            try:
                reply = ask(replica)
            except Refused as error:
                refusal = error
                candidates.remove(replica)
        return reply

    def _choose(self, replicas: list[Replica], untried: set[Replica]) -> Replica | None:
        """Takes turns among those that are not resting, or waits for one while patience lasts."""
        while replicas:
            now = time.monotonic()
            turn = next(self._turns) % len(replicas)
            in_turn = replicas[turn:] + replicas[:turn]
            is_current = now - self._outage_seen < self.address.retry_for + _LONGEST_REST
            is_too_long = now - self._outage_began > self.address.retry_for
            if (is_too_long and is_current) or _is_exiting():
                last_chances = (replica for replica in in_turn if replica in untried)
                return min(last_chances, key=lambda replica: replica.resting_until, default=None)
            replica = min(in_turn, key=lambda replica: max(replica.resting_until, now))
            if replica.resting_until <= now:
                return replica
            self._note_outage()
            time.sleep(min(replica.resting_until - now, _FIRST_REST))
        return None

    def _ask(
        self,
        path: str,
        body: bytes | None,
        more_headers: dict[str, str],
        read: _Read[_Body],
        replica: Replica,
    ) -> _Body | None:
        """One try. Gives None after a failure that may pass."""
        headers = self._headers | more_headers
        try:
            with replica.exchange(self._route + path, body, headers) as response:
                reply = self._read(replica, response, read)
        except ssl.SSLCertVerificationError as error:
            raise Refused(f"{replica.url}: {error.verify_message}. Pass its ca_file") from None
        except (OSError, http.client.HTTPException, Damaged, _Busy) as error:
            self._rest(replica, error)
            self._note_outage()
            return None
        replica.failures = 0
        replica.is_down = False
        self._outage_seen = -math.inf
        return reply

    def _rest(self, replica: Replica, error: Exception) -> None:
        """Notes a replica's failure, and when to ask it again."""
        if isinstance(error, TimeoutError) and len(self.replicas) > 1:
            rest = 4 * self.address.timeout  # Each new try at a hung replica stalls a batch.
        else:
            rest = min(_FIRST_REST * 2 ** min(replica.failures, 10), _LONGEST_REST)
        rest *= _jitter.uniform(0.5, 1)
        if isinstance(error, _Busy):
            rest = max(rest, error.seconds)

        if isinstance(error, Damaged):
            replica.problem = f"a damaged reply: {error}"
        else:
            replica.problem = str(error) or type(error).__name__
        now = time.monotonic()
        if not replica.failures:
            replica.failing_since = now
        replica.failures += 1
        replica.is_down = not isinstance(error, _Busy)
        replica.resting_until = now + rest

    def _note_outage(self) -> None:
        now = time.monotonic()
        # After a long time without requests, a failure starts the clock anew.
        longest_gap = self.address.retry_for + self.address.timeout + _LONGEST_REST
        if now - self._outage_seen > longest_gap:
            self._outage_began = now
        self._outage_seen = now

    def _giving_up(self) -> ServiceError:
        problems = "; ".join(f"{replica.url}: {replica.problem}" for replica in self.replicas)
        return ServiceError(
            f"no replica has served {self.address.dataset!r} for {self.address.retry_for:g} s. "
            f"{problems}. The loader has lost nothing, and can go on once one is back"
        )

    def _read(self, replica: Replica, response: Response, read: _Read[_Body]) -> _Body:
        self._check(replica, response)
        if response.encoding not in ("identity", "gzip"):
            raise Refused(
                f"{replica.url} answered in the encoding {response.encoding!r}: "
                "have the proxy send gzip, or leave replies as they are"
            )
        checksum = response.getheader(CHECKSUM_HEADER)
        if checksum is None and response.getheader(FINGERPRINT_HEADER):
            raise Refused(
                f"{replica.url} is too old, as it sends no {CHECKSUM_HEADER}: upgrade its refgame "
                "to 0.2 or later, or have a proxy in front of it pass that header on"
            )
        if checksum is None:
            raise Damaged(f"it has no {CHECKSUM_HEADER}")
        reply = read(response, checksum.strip())
        # Reading to the end also frees the connection for the next request.
        if response.read_up_to(1):
            raise Damaged("it goes on after its tensors")
        return reply

    def _check(self, replica: Replica, response: Response) -> None:
        """Raises unless the reply is a success, and is of the catalog's data."""
        theirs = response.getheader(FINGERPRINT_HEADER)
        must_match = bool(theirs) or response.status == 200  # Most errors have no fingerprint.
        if self.fingerprint and must_match and theirs != self.fingerprint:
            # Behind a proxy, the next request may reach a replica that agrees.
            raise _Busy(
                f"{replica.url} has other data or another decoder, or other columns, splits or "
                f"class lists: its fingerprint is {theirs}, not {self.fingerprint}"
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


def _tensors(into: Mapping[str, torch.Tensor], response: Response, checksum: str) -> Reply:
    length = response.length if response.encoding == "identity" else None
    return decode(response.fill, length, checksum, into)


def _file(most_bytes: int, response: Response, checksum: str) -> bytes:
    data = response.read_up_to(most_bytes)
    if etag([memoryview(data)]) != checksum:
        raise Damaged("it does not match its checksum")
    return data


def _tls_context(address: Address) -> ssl.SSLContext | None:
    if not any(url.lower().startswith("https") for url in address.urls):
        return None
    try:
        return ssl.create_default_context(cafile=address.ca_file)
    except OSError as error:
        raise OptionError(f"cannot use ca_file={address.ca_file!r}: {error}") from error


def _is_worth_retrying(status: int) -> bool:
    return status >= 500 or status in (408, 429)


def _is_exiting() -> bool:
    """Whether the program has ended, and only waits for its threads."""
    return not threading.main_thread().is_alive()


def _may_help(replica: Replica, untried: set[Replica]) -> bool:
    """After a refusal, a busy replica is waited for, but not one that is down."""
    return not replica.is_down or (replica in untried and replica.resting_until <= time.monotonic())
