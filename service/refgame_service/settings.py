"""The service's flags. Each may also come from an environment variable."""

import argparse
import ipaddress
import math
import os
import re
import ssl
import sys
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from refgame import OptionError
from refgame._serving import (
    HOLD_OUT_FORM,
    Advice,
    DecoderName,
    byte_count,
    parse_hold_out,
    parse_pixels,
    some,
)

DEMO = "demo"
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
_SPLIT_FORM = f"NAME=REST:HELD,{HOLD_OUT_FORM} and ,of=SPLIT"
_CLASS_LIST_FORM = "NAME=LIST:FILE"


class SplitFlag(NamedTuple):
    """`rest, held = catalog.split(**options)`, on the whole data set or on its split `of`."""

    dataset: str
    rest: str
    held: str
    of: str | None
    options: dict[str, Any]

    @classmethod
    def parse(cls, text: str) -> "SplitFlag":
        head, _, rest = text.partition(",")
        names = re.fullmatch(f"({_NAME})=({_NAME}):({_NAME})", head)
        pairs = re.split(r",(?=\w+=)", rest)
        of = [pair.removeprefix("of=") for pair in pairs if pair.startswith("of=")]
        options = parse_hold_out(",".join(pair for pair in pairs if not pair.startswith("of=")))
        if not names or not options or len(of) > 1 or "" in of:
            raise OptionError(f"--split takes {_SPLIT_FORM}; got {text!r}")
        return cls(names[1], names[2], names[3], of[0] if of else None, options)


class ClassListFlag(NamedTuple):
    """A name for the classes in a text file."""

    dataset: str
    name: str
    file: str

    @classmethod
    def parse(cls, text: str) -> "ClassListFlag":
        found = re.fullmatch(f"({_NAME})=({_NAME}):(.+)", text)
        if not found:
            raise OptionError(f"--class-list takes {_CLASS_LIST_FORM}; got {text!r}")
        return cls(*found.groups())


def _words(value: str | list[str]) -> list[str]:
    """A variable holds a list as one text."""
    return value.split() if isinstance(value, str) else value


def _by_dataset(value: str | list[str], info: ValidationInfo) -> dict[str, str]:
    form = f"{_flag(info.field_name)} takes NAME=VALUE"
    if info.field_name == "datasets":
        form = "a data set is NAME=PATH"
    given: dict[str, str] = {}
    for pair in _words(value):
        name, _, text = pair.partition("=")
        if not text or not re.fullmatch(_NAME, name):
            raise OptionError(f"{form}, with a name of letters and digits; got {pair!r}")
        if name in given and info.field_name == "datasets":
            raise OptionError(f"two data sets are called {name!r}")
        given[name] = text
    return given


_Words = Annotated[list[str], BeforeValidator(_words)]
_ByDataset = Annotated[dict[str, str], BeforeValidator(_by_dataset)]
_Bytes = Annotated[
    int, BeforeValidator(lambda text, info: byte_count(_flag(info.field_name), text))
]
_Switch = Annotated[bool, BeforeValidator(lambda text: str(text).lower() in ("1", "true", "yes"))]


def _option(default: object, meaning: str, **limits: Any) -> Any:
    if default:
        meaning += f"; default: {default}"
    return Field(default, description=meaning, **limits)


class Settings(BaseSettings):
    """Each field is a flag and a variable. The token is neither, so it is never passed on."""

    # With REFGAME_ alone, Kubernetes would set the port for a Service called refgame.
    model_config = SettingsConfigDict(
        env_prefix="REFGAME_SERVE_", env_ignore_empty=True, enable_decoding=False, frozen=True
    )

    datasets: _ByDataset = _option("", "without any, the demo set is served")
    pixels: _Words = Field(
        ["128"],
        min_length=1,
        description="a row format: 128 (default), opencv:128, 256,packed=1; repeats",
    )
    layout: _ByDataset = _option("", "how a data set is laid out; repeats")
    classes: _ByDataset = _option("", "a file of the classes to keep; repeats")
    image_column: _ByDataset = _option("", "the column of images; repeats")
    class_column: _ByDataset = _option("", "the column of classes, or none; repeats")
    box_format: _ByDataset = _option("", "xywh, xyxy, cxcywh or none; repeats")
    split: _Words = _option("", f"names a held-out split: {_SPLIT_FORM}; repeats")
    class_list: _Words = _option("", f"names a list of classes: {_CLASS_LIST_FORM}; repeats")
    host: str = _option("127.0.0.1", "the address to listen on")
    port: int = _option(8000, "the port", ge=1, le=65535)
    workers: int = _option(1, "processes, each with its own limits", ge=1)
    decoder: DecoderName = _option("auto", " or ".join(get_args(DecoderName)))
    device: str = _option("auto", "where images are decoded. Workers take the GPUs in turn")
    memory: str | None = _option(None, "for each data set's rows in each worker, such as 2GB")
    threads: int | None = _option(None, "for each worker")
    cache_dir: str | None = _option(None, "the disk cache's folder, or 'none'")
    max_response: _Bytes = _option("256MB", "larger replies are refused with 422")
    max_request: _Bytes = _option("1MB", "larger request bodies are refused with 413")
    max_in_flight: _Bytes = _option("512MB", "with more being built and sent, requests get 503")
    stall_timeout: float = _option(10, "seconds that a client may stall", gt=0, lt=math.inf)
    stop_timeout: int = _option(20, "seconds that requests get after SIGTERM", ge=0, le=86_400)
    tls_cert: str | None = _option(None, "a PEM certificate chain, for https")
    tls_key: str | None = _option(None, "its private key")
    skip_bad: _Switch = _option(False, "leave out unreadable images")
    allow_unauthenticated: _Switch = _option(False, "listen beyond loopback without a token")

    @field_validator("port", mode="before")
    @classmethod
    def _read_port(cls, value: Any) -> Any:
        # Kubernetes sets this variable to the address of a Service called refgame-serve.
        if value == os.environ.get("REFGAME_SERVE_PORT") and "://" in value:
            return cls.model_fields["port"].default
        return value


def token() -> str:
    return os.environ.get("REFGAME_TOKEN", "").strip()


def read_settings(arguments: Sequence[str] | None) -> Settings:
    parser = _parser()
    try:
        settings = Settings(**vars(parser.parse_args(arguments)))
    except ValidationError as errors:
        error = errors.errors()[0]
        cause = error.get("ctx", {}).get("error")
        if isinstance(cause, OptionError):
            raise cause from None
        parser.error(f"{_flag(error['loc'][0])}: {error['msg']}; got {error['input']!r}")
    _check(settings)
    return settings


def advice() -> Advice:
    return Advice(_parser().format_usage(), sys.argv[1:])


def _check(settings: Settings) -> None:
    for text in settings.pixels:
        parse_pixels(text)
    named = {
        "--layout": list(settings.layout),
        "--classes": list(settings.classes),
        "--image-column": list(settings.image_column),
        "--class-column": list(settings.class_column),
        "--box-format": list(settings.box_format),
        "--split": [SplitFlag.parse(text).dataset for text in settings.split],
        "--class-list": [ClassListFlag.parse(text).dataset for text in settings.class_list],
    }
    for flag, names in named.items():
        unknown = set(names).difference(settings.datasets or [DEMO])
        if unknown:
            raise OptionError(f"{flag} must start with a data set's name; got {some(unknown)}")
    if settings.max_response > settings.max_in_flight:
        raise OptionError("--max-response must not be above --max-in-flight")
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise OptionError("--tls-cert and --tls-key go together")
    if settings.tls_cert and settings.tls_key:
        _check_certificate(settings.tls_cert, settings.tls_key)
    if not (token().isascii() and token().isprintable()):
        raise OptionError("REFGAME_TOKEN must be of printable ASCII characters")
    if not (token() or settings.allow_unauthenticated or _is_loopback(settings.host)):
        raise OptionError(
            f"on {settings.host!r}, anyone on the network could read the data: set REFGAME_TOKEN, "
            "or pass --allow-unauthenticated"
        )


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
        elif get_origin(field.annotation) is dict:
            parser.add_argument(
                _flag(name), action="append", metavar="NAME=VALUE", help=field.description
            )
        elif get_origin(field.annotation) is list:
            parser.add_argument(_flag(name), action="append", help=field.description)
        elif field.annotation is bool:
            parser.add_argument(_flag(name), action="store_true", help=field.description)
        else:
            parser.add_argument(_flag(name), help=field.description)
    return parser


def _flag(field: object) -> str:
    return f"--{field}".replace("_", "-")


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
