"""A large reply's body."""

from collections.abc import Mapping
from typing import NamedTuple

STEPS_HEADER = "Refgame-Steps"
"""The metadata has it too, but safetensors reads that only from a file."""


class Body(NamedTuple):
    pieces: list[memoryview]
    headers: Mapping[str, str] = {}
