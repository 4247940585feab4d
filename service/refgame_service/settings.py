"""The service's flags. Each may also come from an environment variable."""

import argparse
import ipaddress
import math
import os
import re
import ssl
from collections.abc import Sequence
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from refgame import OptionError
from refgame._serving import DecoderName, byte_count, parse_pixels, whole

from .part_flags import CLASS_LIST_FORM, NAME, SPLIT_FORM, ClassListFlag, SplitFlag

DEMO = "demo"
_FOR_EACH_DATASET = ("image_column", "class_column")
_PARTS: dict[str, type[SplitFlag | ClassListFlag]] = {
    "split": SplitFlag,
    "class_list": ClassListFlag,
}
Switch = Annotated[bool, BeforeValidator(lambda text: str(text).lower() in ("1", "true", "yes"))]


def _option(default: object, meaning: str) -> Any:
    return Field(default, description=f"{meaning}; default: {default}" if default else meaning)


class Settings(BaseSettings):
    """Each field is a flag and a variable. The token is neither, so it is never passed on."""

    # With REFGAME_ alone, Kubernetes would set the port for a Service called refgame.
    model_config = SettingsConfigDict(
        env_prefix="REFGAME_SERVE_", env_ignore_empty=True, enable_decoding=False, frozen=True
    )

    datasets: dict[str, str] = _option("", "without any, the demo set is served")
    pixels: list[str] = _option(
        "", "a row format: 128 (default), opencv:128, 256,packed=1; repeats"
    )
    image_column: dict[str, str] = _option("", "NAME=COLUMN, as for Catalog.open; repeats")
    class_column: dict[str, str] = _option("", "NAME=COLUMN, as for Catalog.open; repeats")
    split: list[str] = _option("", f"names a held-out split: {SPLIT_FORM}; repeats")
    class_list: list[str] = _option("", f"names a list of classes: {CLASS_LIST_FORM}; repeats")
    host: str = _option("127.0.0.1", "the address to listen on")
    port: int = _option(8000, "the port")
    workers: int = _option(1, "processes, each with its own limits")
    decoder: DecoderName = _option("auto", " or ".join(get_args(DecoderName)))
    device: str = _option("auto", "where images are decoded and kept")
    memory: str | None = _option(None, "for each data set's rows in each worker, such as 2GB")
    threads: int | None = _option(None, "for each worker")
    cache_dir: str | None = _option(None, "the disk cache's folder, or 'none'")
    max_response: int = _option("256MB", "larger replies are refused with 422")
    max_request: int = _option("1MB", "larger request bodies are refused with 413")
    max_in_flight: int = _option("512MB", "with more being built and sent, requests get 503")
    stall_timeout: float = _option(10, "seconds until a client that has stalled is dropped")
    stop_timeout: int = _option(20, "seconds that running requests get after SIGTERM")
    tls_cert: str | None = _option(None, "a PEM certificate chain, for https")
    tls_key: str | None = _option(None, "its private key")
    skip_bad: Switch = _option(False, "leave out unreadable images")
    allow_unauthenticated: Switch = _option(False, "listen beyond loopback without a token")

    @field_validator("*", mode="before")
    @classmethod
    def _from_text(cls, value: Any, info: ValidationInfo) -> Any:
        flag = _flag(str(info.field_name))
        if flag in ("--datasets", "--pixels"):
            words = value.split() if isinstance(value, str) else value
            return _datasets(words) if flag == "--datasets" else words or ["128"]
        if info.field_name in _FOR_EACH_DATASET:
            words = value.split() if isinstance(value, str) else value
            columns = dict(word.partition("=")[::2] for word in words)
            if not all(name in info.data.get("datasets", ()) and columns[name] for name in columns):
                raise OptionError(f"{flag} takes NAME=COLUMN, with a data set's name; got {value}")
            return columns
        if kind := _PARTS.get(str(info.field_name)):
            words = value.split() if isinstance(value, str) else value
            for word in words:
                if kind.parse(word).dataset not in (info.data.get("datasets") or [DEMO]):
                    raise OptionError(f"{flag} must start with a data set's name; got {word!r}")
            return words
        if flag == "--port" and value == os.environ.get("REFGAME_SERVE_PORT") and "://" in value:
            # Kubernetes sets this to the address of a Service called refgame-serve.
            return cls.model_fields["port"].default
        if flag == "--decoder" and value not in get_args(DecoderName):
            raise OptionError(f"{flag} must be one of {get_args(DecoderName)}; got {value!r}")
        return byte_count(flag, value) if flag.startswith("--max-") else value


def token() -> str:
    return os.environ.get("REFGAME_TOKEN", "").strip()


def read_settings(arguments: Sequence[str] | None) -> Settings:
    parser = _parser()
    try:
        options = Settings(**vars(parser.parse_args(arguments)))
    except ValidationError as errors:
        error = errors.errors()[0]
        if isinstance(cause := error.get("ctx", {}).get("error"), OptionError):
            raise cause from None
        parser.error(f"{_flag(str(error['loc'][0]))}: {error['msg']}; got {error['input']!r}")
    for text in options.pixels:
        parse_pixels(text)
    whole("--port", options.port, 1, 65535)
    whole("--workers", options.workers, 1)
    whole("--stop-timeout", options.stop_timeout, 0, 86_400)
    if not 0 < options.stall_timeout < math.inf:
        raise OptionError(f"--stall-timeout must be above 0; got {options.stall_timeout}")
    if options.max_response > options.max_in_flight:
        raise OptionError("--max-response must not be above --max-in-flight")
    if bool(options.tls_cert) != bool(options.tls_key):
        raise OptionError("--tls-cert and --tls-key go together")
    if options.tls_cert and options.tls_key:
        _check_certificate(options.tls_cert, options.tls_key)
    if not (token().isascii() and token().isprintable()):
        raise OptionError("REFGAME_TOKEN must be of printable ASCII characters")
    if not (token() or options.allow_unauthenticated or _is_loopback(options.host)):
        raise OptionError(
            f"on {options.host!r}, anyone on the network could read the data: set REFGAME_TOKEN, "
            "or pass --allow-unauthenticated"
        )
    return options


def _parser() -> argparse.ArgumentParser:
    """pydantic-settings' own parser would split paths and pixels at their commas."""
    parser = argparse.ArgumentParser(
        "refgame-serve",
        description="Serves data sets to remote trainers.",
        epilog="Each flag has a variable, such as REFGAME_SERVE_MAX_RESPONSE. Those for data sets "
        "and for flags that repeat hold lists, separated by spaces. "
        "REFGAME_TOKEN sets the bearer token.",
        argument_default=argparse.SUPPRESS,
    )
    for name, field in Settings.model_fields.items():
        if name == "datasets":
            parser.add_argument(name, nargs="*", metavar="NAME=PATH", help=field.description)
        else:
            action = "append" if name in ("pixels", *_FOR_EACH_DATASET, *_PARTS) else "store"
            action = "store_true" if field.annotation is bool else action
            parser.add_argument(_flag(name), action=action, help=field.description)
    return parser


def _flag(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def _datasets(pairs: list[str]) -> dict[str, str]:
    datasets: dict[str, str] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not path or not re.fullmatch(NAME, name):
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
