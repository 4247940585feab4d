"""Words the library's messages for someone who typed a command."""

import ast
import re
import shlex
import sys
from collections.abc import Sequence
from typing import Literal, NamedTuple

_QUOTED = r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
# Messages give the user's own names in quotes, or as a path. A path may hold spaces, so it is taken
# to run to the end of its clause. Both are matched only so that nothing inside them is.
_PARTS = re.compile(
    rf"""
      (?<!\w){_QUOTED}
    | /.*?(?=[.,:;]\s|\s['"]|$)
    | (?<!\S)(?:
          (?P<option>\w+)=(?P<value>{_QUOTED}|False)
        | `(?P<marked>\w+)`
        | (?P<bare>[a-z]+_[a-z_]+)
      )(?=[.,:;]?(?:\s|$))
    """,
    re.VERBOSE | re.MULTILINE,
)
_SWITCHES = {"on_error='skip'": "--skip-bad", "shuffle=False": "--no-shuffle"}


class Advice(NamedTuple):
    """Turns `layout='flat'` into `--layout flat`, for each option that a command has as a flag."""

    usage: str
    """The command's usage, which lists its flags."""
    typed: Sequence[str]
    """The user's arguments, which stay as they are."""

    def worded(self, message: object) -> str:
        return _PARTS.sub(self._as_flag, str(message))

    def show_warning(self, message: object, *_: object, **__: object) -> None:
        """For `warnings.showwarning`."""
        print(f"warning: {self.worded(message)}", file=sys.stderr)

    def _as_flag(self, found: re.Match[str]) -> str:
        name = found["option"] or found["marked"] or found["bare"]
        if not name or any(found[0] in argument for argument in self.typed):
            return found[0]
        flag = _SWITCHES.get(found[0], "--" + name.replace("_", "-"))
        if flag not in re.findall(r"--[\w-]+", self.usage):
            return found[0]
        if found[0] in _SWITCHES or not found["value"]:
            return flag
        value = ast.literal_eval(found["value"]) or "none"
        if f"{flag} NAME=" in self.usage:  # The service takes it for each data set.
            value = f"NAME={value}"
        return f"{flag} {shlex.quote(value)}"


def none_as_false(text: str | None) -> str | Literal[False] | None:
    """Reads a flag whose option takes `False` for none at all."""
    return False if text == "none" else text
