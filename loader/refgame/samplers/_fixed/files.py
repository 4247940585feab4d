"""Files of games. CSV is written as version 5, and all versions and pair files are read.

Version 2 added escapes, version 3 shared pools, and version 4 checks of the data. Version 5 added
any number of images for the sender, empty places and lists of texts.
`docs/fixed_games.md` gives the formats.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from ..._errors import DataError
from ..._sources.storage.walk import is_image
from ..._table.columns import Column
from ..._text import BadRow, rows_of, separator_of
from .cells import (
    POOL_COLUMNS,
    SENDER_COLUMN,
    cells_of,
    column_of,
    escaped,
    free_names,
    lists_of_texts,
    unescaped,
)
from .written import CHECK_COLUMN, Seat, Written, pool_size, seated, without_empty_places

_VERSION = 5
_CHECK = re.compile(r"x[0-9a-f]{16}")
_TITLE = re.compile(r"refgame fixed games\W+version (\d+)")
_CANDIDATE_COLUMN = re.compile(r"candidate[ _-]?(\d+)")
_POSITION = re.compile(r"\+?(\d+)(?:[.,]0*)?", re.ASCII)  # A spreadsheet may save 1 as 1.0.
_NO_TARGET = "absent"
_ABSENT_FROM_POOL = -1  # Stands for `absent` until the pool's size is known.
_SEPARATORS = "\t;,|"

Split = Callable[[str], list[str]]


class _Header(NamedTuple):
    """How to cut the lines under a header into fields, and which field is what."""

    split: Split
    separator: str
    width: int
    sender: int | list[int]
    target: int
    also_correct: int | None
    check: int | None
    candidates: list[int]
    seat: list[int]
    """The fields of the pool and the position, if games share pools."""
    others: dict[str, int]
    """The user's own columns."""


def to_csv(games: Sequence[Written], columns: Mapping[str, Column] = {}) -> str:
    first = games[0]
    header = [f"sender_{place}" for place in range(len(first.senders))]
    if isinstance(first.sender, str):
        header = ["sender"]
    size = pool_size(games)
    if size:
        header += ["target", *POOL_COLUMNS]
    else:
        size = first.places
        header += ["target", *(f"candidate_{place}" for place in range(size))]
    has_also_correct = any(game.correct for game in games)
    if has_also_correct:
        header.append("also_correct")
    has_checks = any(game.check for game in games)
    if has_checks:
        header.append(CHECK_COLUMN)
    header += map(escaped, columns)

    text = io.StringIO()
    text.write(f"# refgame fixed games - version {_VERSION}\n")
    csv.writer(text, lineterminator="\n").writerow(header)
    # Quotes keep a name that starts with `#` from reading as a comment.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    names = {name for game in games for name in (*game.senders, *game.candidates)}
    spelled = {name: escaped(name) for name in names}
    for game, *cells in zip(games, *map(cells_of, columns.values()), strict=True):
        row: list[object] = [spelled[name] for name in game.senders]
        row.append(_NO_TARGET if game.target == size else game.target)
        row += game.seat or ()
        row += [spelled[name] for name in game.candidates]
        row += [""] * game.unshown
        if has_also_correct:
            row.append(" ".join(map(str, game.correct)))
        if has_checks:
            row.append(game.check)
        writer.writerow([*row, *cells])
    return text.getvalue()


def parse_games(lines: Iterable[str], source: str) -> Iterator[Written]:
    """The games in the lines of a pair file or a CSV file. `source` names it in errors."""
    parser = _LineParser()
    for number, line in enumerate(lines, start=1):
        try:
            game = parser.parse(line.replace("\ufeff", "").strip("\r\n"))
        except ValueError as error:
            raise DataError(f"{source}, line {number}: {error}") from None
        if game:
            yield game._replace(line=number)


def parse_columns(games: Sequence[Written], source: str) -> dict[str, Column]:
    """The user's own columns, from the games of one file."""
    has_escapes = any(game.has_escapes for game in games)
    may_have_lists = all(game.version >= 5 for game in games)

    def cell(game: Written, name: str) -> str:
        text = game.cells.get(name, "")
        # Files with and without escapes may have been joined.
        return escaped(text) if has_escapes and not game.has_escapes else text

    def place(number: int) -> str:
        return f"{source}, line {games[number].line}"

    columns = {}
    for name in dict.fromkeys(name for game in games for name in game.cells):
        cells = [cell(game, name) for game in games]
        column = lists_of_texts(cells) if may_have_lists else None
        if column is None:
            column = column_of(name, cells, place, games[0].separator, has_escapes)
        columns[name] = column
    return columns


def in_pool_order(games: Sequence[Written], source: str) -> list[Written]:
    """A file's games by pool and position, as its lines may have been sorted by anything."""
    ordered: list[Written] = []
    size = 0
    for number, group in groupby(sorted(games, key=_seat), lambda game: _seat(game).pool):
        pool = list(group)
        size = size or len(pool)
        for position, game in enumerate(pool):
            found = _seat(game).position
            if found != position:
                fault = f"position {found} twice" if found < position else f"no position {position}"
                raise DataError(f"{source}, line {game.line}: pool {number} has {fault}")
        if len(pool) != size or size < 2:
            rule = f"the first pool has {size}" if size > 1 else "a pool needs at least 2"
            raise DataError(
                f"{source}, line {pool[0].line}: pool {number} has {len(pool)} of the games, "
                f"but {rule}"
            )
        for game in pool:
            highest = max([game.target, *game.correct])
            if highest >= size:
                raise DataError(
                    f"{source}, line {game.line}: a position must be a whole number "
                    f"from 0 to {size - 1}; got {highest}"
                )
            ordered.append(game._replace(target=size) if game.target == _ABSENT_FROM_POOL else game)
    return seated(ordered, size)


def _seat(game: Written) -> Seat:
    assert game.seat
    return game.seat


class _LineParser:
    """Reads lines in turn. A title or a header may come again, where files were joined."""

    def __init__(self) -> None:
        self._version = 1
        self._header: _Header | None = None
        self._size: int | None = None
        self._senders: int | None = None

    def parse(self, line: str) -> Written | None:
        """The line's game, or `None` for a title, a header, a comment or a blank."""
        game = self._game(line)
        if game is None:
            return None
        if self._header and self._version > 1:
            senders = list(map(unescaped, game.senders))
            game = game._replace(
                sender=senders[0] if isinstance(game.sender, str) else senders,
                candidates=list(map(unescaped, game.candidates)),
                version=self._version,
            )
        if self._version >= 5 and not game.seat:
            game = without_empty_places(game)
        if self._size is None:
            self._senders = _sender_count(game)
        if _sender_count(game) != self._senders:
            raise ValueError("its sender has other columns than in earlier lines")
        size = game.places
        self._size = self._size or size
        if (self._size == 1) != bool(game.seat):
            raise ValueError("shared pools and games with their own candidates cannot be mixed")
        if size != self._size:
            raise ValueError(f"it has {size} candidates, but earlier ones {self._size}")
        return game

    def _game(self, line: str) -> Written | None:
        # A line that fits the header is a game, even if its names read like a title or a header.
        if self._header and not line.lstrip().startswith("#"):
            with suppress(ValueError):
                return _csv_game(line, self._header)
        if title := _TITLE.search(line):
            self._version = int(title[1])
            if self._version > _VERSION:
                raise ValueError(f"format version {self._version} needs a newer refgame")
        if not line.strip(_SEPARATORS + ' "\xa0') or _is_comment(line):
            return None
        header = _header(line, self._version)
        if header:
            self._header = header
            return None
        if self._header:
            return _csv_game(line, self._header)
        if self._size is None and _is_title(line):
            return None
        return _pair_game(line)


def _sender_count(game: Written) -> int | None:
    return None if isinstance(game.sender, str) else len(game.sender)


def _splitters(line: str) -> Iterator[Split]:
    """The ways in which this line could be cut into fields. Names may hold any separator."""

    def by(separator: str) -> Split:
        return lambda text: next(rows_of([text], separator))[2]

    yield from (by(separator) for separator in _SEPARATORS if separator in line)
    yield lambda text: by(" ")(re.sub(r"[\t\xa0]", " ", text).strip())


def _is_comment(line: str) -> bool:
    """Not every line that starts with `#` is one: `#a/1.jpg` may be the name of an image."""
    return line.lstrip().startswith("# ") or (line.lstrip(' "').startswith("#") and _is_title(line))


def _is_title(line: str) -> bool:
    """Any text is one, unless it names an image, or ends with a position after some paths."""
    words = re.split(r"[\s,;|\"]+", line.strip(_SEPARATORS + ' "'))
    paths = sum("/" in word or "\\" in word for word in words)
    return not any(map(is_image, words)) and not (paths > 2 and _POSITION.fullmatch(words[-1]))


def _header(line: str, version: int) -> _Header | None:
    if "target" not in line.lower():
        return None
    for split in _splitters(line):
        written: list[str] = []
        with suppress(BadRow):
            written = [field.strip() for field in split(line)]
        names = [name.lower() for name in written]
        # From version 5 on, games need no column called sender.
        has_candidates = "candidate" in names or any(map(_CANDIDATE_COLUMN.fullmatch, names))
        if "target" in names and ("sender" in names or (version >= 5 and has_candidates)):
            break
    else:
        return None

    seat, candidates = _candidate_fields(names)
    if names.count("sender") > 1 or names.count("target") > 1:
        raise ValueError("the header has two sender or target columns")
    field_of = {name.replace(" ", "_"): at for at, name in enumerate(names)}
    also_correct = field_of.get("also_correct")
    # In versions 2 and 3, that name can only be the user's. A file with no title may have lost it.
    check = None if version in (2, 3) else field_of.get(CHECK_COLUMN)
    senders = [field_of["sender"]] if "sender" in names else _sender_fields(names)
    used = {*senders, field_of["target"], also_correct, check, *seat, *candidates}
    others = [at for at, name in enumerate(names) if name and at not in used]
    other_names = [unescaped(written[at]) if version > 1 else written[at] for at in others]
    return _Header(
        split=split,
        separator=separator_of(line),
        width=len(names),
        sender=field_of.get("sender", senders),
        target=field_of["target"],
        also_correct=also_correct,
        check=check,
        candidates=candidates,
        seat=seat,
        others=dict(zip(free_names(other_names), others, strict=True)),
    )


def _sender_fields(names: list[str]) -> list[int]:
    found = enumerate(map(SENDER_COLUMN.fullmatch, names))
    numbered = sorted((int(match[1]), at) for at, match in found if match)
    if [place for place, _ in numbered] != list(range(len(numbered))):
        raise ValueError("the header needs sender, or sender_0, sender_1 and so on, each once")
    return [at for _, at in numbered]


def _candidate_fields(names: list[str]) -> tuple[list[int], list[int]]:
    """Where a header has the pool and the position, if it does, and where the candidates."""
    found = enumerate(map(_CANDIDATE_COLUMN.fullmatch, names))
    numbered = sorted((int(match[1]), at) for at, match in found if match)
    if not numbered and all(names.count(name) == 1 for name in POOL_COLUMNS):
        pool, position, candidate = map(names.index, POOL_COLUMNS)
        return [pool, position], [candidate]
    # Columns that count from 1 would leave open whether the targets do too.
    if [place for place, _ in numbered] != list(range(max(2, len(numbered)))):
        raise ValueError(
            "the header needs candidate_0, candidate_1 and so on, each once, "
            "or else pool, position and candidate"
        )
    return [], [at for _, at in numbered]


def _csv_game(line: str, header: _Header) -> Written:
    fields = header.split(line)
    sender = header.sender
    senders = [sender] if isinstance(sender, int) else sender
    needed = {*senders, header.target, *header.candidates, *header.seat}
    if len(fields) <= max(needed) or any(field.strip() for field in fields[header.width :]):
        raise ValueError(f"it has {len(fields)} fields, but the header has {header.width}")
    fields += [""] * header.width  # Empty cells at a line's end may have been left out.
    for at, field in enumerate(fields):
        if at not in needed and is_image(field.strip()):
            raise ValueError(f"{field!r} is in a column that is neither sender nor candidate")

    size = None if header.seat else len(header.candidates)
    if fields[header.target].strip() == _NO_TARGET:
        target = size or _ABSENT_FROM_POOL
    else:
        target = _position(fields[header.target], size)
    also_correct = [] if header.also_correct is None else fields[header.also_correct].split()
    check = "" if header.check is None else fields[header.check].strip()
    if check and not _CHECK.fullmatch(check):
        raise ValueError(f"{CHECK_COLUMN} must be as refgame wrote it, or empty; got {check!r}")
    return Written(
        sender=fields[sender] if isinstance(sender, int) else [fields[at] for at in sender],
        candidates=[fields[at] for at in header.candidates],
        target=target,
        correct=[_position(field, size) for field in also_correct],
        seat=Seat(*(_position(fields[at], None) for at in header.seat)) if header.seat else None,
        check=check,
        cells={name: fields[at] for name, at in header.others.items()},
        separator=header.separator,
    )


def _pair_game(line: str) -> Written:
    for split in _splitters(line):
        fields: list[str] = []
        with suppress(BadRow):
            fields = [field.strip() for field in split(line) if field.strip()]
        if len(fields) >= 4 and _POSITION.fullmatch(fields[-1]):
            *candidates, sender, target = fields
            photos = [_photo_of(name) for name in candidates]
            return Written(sender, photos, _position(target, len(photos)), [])
    raise ValueError(
        "a line needs two or more candidates, the sender and the target's position, or a header "
        f"above it that names its columns; got {line.strip()!r}"
    )


def _photo_of(name: str) -> str:
    """A pair file names a candidate by its sketch, or by the stem that both share."""
    if is_image(name):
        return re.sub(r"_ske(\.\w+)$", r"_img\1", name)
    return name if name.isdecimal() else f"{name}_img.jpg"


def _position(field: str, size: int | None) -> int:
    match = _POSITION.fullmatch(field.strip())
    if match and (size is None or int(match[1]) < size):
        return int(match[1])
    if size is None:
        raise ValueError(f"a pool or a position must be a whole number; got {field!r}")
    raise ValueError(f"a position must be a whole number from 0 to {size - 1}; got {field!r}")
