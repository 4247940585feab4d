"""What an audit has found."""

from dataclasses import dataclass

from .scores import Score


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `audit`. It prints as a table."""

    games: int
    """How many games were scored."""
    chance: float
    """What a random pick wins of them."""
    blind: dict[str, Score]
    """The `accuracy`, `low` and `high` of each receiver that gets no message."""
    colour: float | None
    """What the mean colour of the sender's image wins, or `None` where it sees no image."""
    absent: float
    """The share of all games in which no candidate is right. Those are not scored."""
    duplicates: list[tuple[str, str]]
    """The keys of an item of the catalog, and of its held-out copy."""

    @property
    def leaks(self) -> list[str]:
        """The receivers whose whole interval is above chance."""
        return [name for name, score in self.blind.items() if score.low > self.chance]

    @property
    def ok(self) -> bool:
        return not self.leaks and not self.duplicates

    def __repr__(self) -> str:
        title = f"With no message, on {self.games:,} games"
        lines = [f"{title:<36}{'wins':>7}  interval", f"  {'chance':<34}{self.chance:>7.1%}"]
        for name, (accuracy, low, high) in self.blind.items():
            verdict = "  LEAK" if name in self.leaks else ""
            lines.append(f"  {name:<34}{accuracy:>7.1%}  {low:.1%} to {high:.1%}{verdict}")
        if self.colour is not None:
            lines.append(f"{'With the mean colour as the message':<36}{self.colour:>7.1%}")
        if self.absent:
            lines.append(f"Not scored: the {self.absent:.1%} of games in which none is right")
        if self.duplicates:
            lines.append(f"{'Held-out items with a duplicate':<36}{len(self.duplicates):>7,}  LEAK")
        return "\n".join(lines)
