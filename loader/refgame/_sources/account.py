"""What a source has not used, and what it doubts, so that nothing is lost in silence."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from .._errors import warn

_EXAMPLES = 5


@dataclass
class Omission:
    """Things of one kind that are left out for one reason."""

    unit: str
    why: str
    advice: str
    count: int = 0
    examples: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        amount = f"{self.count:,} {self.unit}{'s' if self.count > 1 else ''}"
        names = ", ".join(map(repr, self.examples))
        if self.count > _EXAMPLES:
            names += f" and {self.count - _EXAMPLES:,} more"
        reason = self.why.replace("{}", names, 1) if "{}" in self.why else f"{self.why}: {names}"
        advice = f". {self.advice}" if self.advice else ""
        return f"{amount}, as {reason}{advice}"


@dataclass
class Account:
    """Each file, member, field and column of a data set is used, is litter, or is named here.

    A scanner reports as it goes, and whoever opens the data set gets the warnings. The account
    is kept with a cached scan, so a second run is told what the first was.
    """

    omissions: dict[str, Omission] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    """What was read in a way that the user may not have meant, each with what settles it."""
    litter: int = 0
    """The number of hidden files, READMEs and the like."""

    def leave_out(
        self, names: Iterable[str], why: str, advice: str = "", unit: str = "file"
    ) -> None:
        """Reads "2 <unit>s, as <why>: 'a', 'b'. <advice>". Calls with one reason add up.

        If `why` holds `{}`, the names stand there.
        """
        reason = f"{unit} {why}"
        for name in names:
            if reason not in self.omissions:
                self.omissions[reason] = Omission(unit, why, advice)
            omission = self.omissions[reason]
            omission.count += 1
            if omission.count <= _EXAMPLES:
                omission.examples.append(name)

    def doubt(self, message: str) -> None:
        if message not in self.doubts:
            self.doubts.append(message)

    def warn(self, root: str) -> None:
        """One warning for all that is left out, and one for each doubt."""
        if self.omissions:
            gap = "\n  " if len(self.omissions) > 1 else " "
            warn(f"left out of {root}:{gap}" + gap.join(map(str, self.omissions.values())))
        for doubt in self.doubts:
            warn(doubt)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """The reverse of `dataclasses.asdict`."""
        omissions = {reason: Omission(**fields) for reason, fields in saved["omissions"].items()}
        return cls(omissions, saved["doubts"], saved["litter"])
