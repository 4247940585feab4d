"""The service's flags. Each may also come from an environment variable."""

import argparse
import ipaddress
import os
import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, fields

from refgame import OptionError
from refgame._decode.choose import DECODERS, DecoderName
from refgame._options import byte_count, finite, one_of, whole
from refgame._pixels import parse_pixels

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")


@dataclass(frozen=True)
class Settings:
    """The token is not among them, so that it is never printed or passed on with them."""

    datasets: dict[str, str]
    pixels: list[str]
    host: str
    port: int
    workers: int
    decoder: DecoderName
    device: str
    memory: str | None
    threads: int | None
    cache_dir: str | None
    skip_bad: bool
    max_response: int
    max_request: int
    max_in_flight: int
    stall_timeout: float
    tls_cert: str | None
    tls_key: str | None
    allow_unauthenticated: bool


def token() -> str:
    return os.environ.get("REFGAME_TOKEN", "").strip()


def read_settings(arguments: Sequence[str] | None) -> Settings:
    options = _parser().parse_args(arguments)
    options.datasets = _datasets(options.datasets or _variable("datasets", "").split())
    options.pixels = options.pixels or _variable("pixels", "").split() or ["128"]
    for text in options.pixels:
        parse_pixels(text)
    one_of("--decoder", options.decoder, DECODERS)
    whole("--port", options.port, 1, 65535)
    whole("--workers", options.workers, 1)
    if finite("--stall-timeout", options.stall_timeout) <= 0:
        raise OptionError(f"--stall-timeout must be above 0; got {options.stall_timeout}")
    for name in ("max_response", "max_request", "max_in_flight"):
        setattr(options, name, byte_count(f"--{name.replace('_', '-')}", getattr(options, name)))
    if options.max_response > options.max_in_flight:
        raise OptionError("--max-response must not be above --max-in-flight")
    if bool(options.tls_cert) != bool(options.tls_key):
        raise OptionError("--tls-cert and --tls-key go together")
    if options.tls_cert:
        _check_certificate(options.tls_cert, options.tls_key)
    if not (token().isascii() and token().isprintable()):
        raise OptionError("REFGAME_TOKEN must be of printable ASCII characters")
    if not (token() or options.allow_unauthenticated or _is_loopback(options.host)):
        raise OptionError(
            f"on {options.host!r}, anyone on the network could read the data: set REFGAME_TOKEN, "
            "or pass --allow-unauthenticated"
        )
    return Settings(**{field.name: getattr(options, field.name) for field in fields(Settings)})


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "refgame-serve",
        description="Serves data sets to remote trainers.",
        epilog="Each flag has a variable, such as REFGAME_SERVE_MAX_RESPONSE. Those for data sets "
        "and pixels hold lists, separated by spaces. REFGAME_TOKEN sets the bearer token.",
    )
    parser.add_argument("datasets", nargs="*", metavar="NAME=PATH", help="default: the demo set")
    parser.add_argument(
        "--pixels",
        action="append",
        help="a row format to serve: 128 (default), opencv:128; repeats",
    )

    def flag(name: str, default: str | None, meaning: str, kind: type = str) -> None:
        shown = f"{meaning}; default: {default}" if default else meaning
        parser.add_argument(
            f"--{name}", type=kind, default=_variable(name, "") or default, help=shown
        )

    def switch(name: str, meaning: str) -> None:
        is_on = _variable(name, "").lower() in ("1", "true", "yes")
        parser.add_argument(f"--{name}", action="store_true", default=is_on, help=meaning)

    flag("host", "127.0.0.1", "the address to listen on")
    flag("port", "8000", "the port", int)
    flag("workers", "1", "processes, each with its own limits", int)
    flag("decoder", "auto", " or ".join(DECODERS))
    flag("device", "auto", "where images are decoded and kept")
    flag("memory", None, "for each data set's rows in each worker, such as 2GB")
    flag("threads", None, "for each worker", int)
    flag("cache-dir", None, "the disk cache's folder, or 'none'")
    flag("max-response", "256MB", "larger replies are refused with 422")
    flag("max-request", "1MB", "larger request bodies are refused with 413")
    flag("max-in-flight", "512MB", "with more being built and sent, requests get 503")
    flag("stall-timeout", "10", "seconds until a client that reads nothing is dropped", float)
    flag("tls-cert", None, "a PEM certificate chain, for https")
    flag("tls-key", None, "its private key")
    switch("skip-bad", "leave out unreadable images")
    switch("allow-unauthenticated", "listen beyond loopback without a token")
    return parser


def _variable(flag: str, default: str) -> str:
    # Kubernetes sets REFGAME_PORT by itself for a Service called refgame.
    return os.environ.get(f"REFGAME_SERVE_{flag.upper().replace('-', '_')}", default)


def _datasets(pairs: list[str]) -> dict[str, str]:
    datasets: dict[str, str] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not path or not _NAME.fullmatch(name):
            raise OptionError(
                f"a data set is NAME=PATH, with a name of letters and digits; got {pair!r}"
            )
        if name in datasets:
            raise OptionError(f"two data sets are called {name!r}")
        datasets[name] = path
    return datasets


def _check_certificate(chain: str, key: str) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(chain, key, password="")
    except OSError as error:
        raise OptionError(f"cannot use --tls-cert {chain} with --tls-key {key}: {error}") from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
