"""What a source has not used, and what it doubts, so that nothing is lost in silence."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .._errors import some, warn

_EXAMPLES = 5


@dataclass
class Account:
    """Each file, member, field and column of a data set is used, is litter, or is named here.

    A scanner reports as it goes, and whoever opens the data set gets the warnings. The account
    is kept with a cached scan, so a second run is told what the first was.
    """

    counts: dict[str, int] = field(default_factory=dict)
    """How many are left out for each reason, such as "file, as they are empty: {}"."""
    examples: dict[str, list[str]] = field(default_factory=dict)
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
        reason = f"{unit}, as {why}" if "{}" in why else f"{unit}, as {why}: {{}}"
        if advice:
            reason += f". {advice}"
        for name in names:
            self.counts[reason] = self.counts.get(reason, 0) + 1
            if self.counts[reason] <= _EXAMPLES:
                self.examples.setdefault(reason, []).append(name)

    def doubt(self, message: str) -> None:
        if message not in self.doubts:
            self.doubts.append(message)

    def warn(self, root: str) -> None:
        """One warning for all that is left out, and one for each doubt."""
        if self.counts:
            gap = "\n  " if len(self.counts) > 1 else " "
            warn(f"left out of {root}:{gap}" + gap.join(map(self._omission, self.counts)))
        for doubt in self.doubts:
            warn(doubt)

    def _omission(self, reason: str) -> str:
        count = self.counts[reason]
        names = some(self.examples[reason], _EXAMPLES)
        if count > _EXAMPLES:
            names += f" and {count - _EXAMPLES:,} more"
        plural = reason.replace(",", "s,", 1) if count > 1 else reason
        return f"{count:,} {plural.replace('{}', names, 1)}"
