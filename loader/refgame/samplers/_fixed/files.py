"""Reads and writes lists of games: pair files, and CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..._errors import DataError
from ..._sources.storage.walk import is_image
from ..._table.columns import Column
from ..._text import separator_of
from .cells import cells_of, column_of, free_names, need_escapes
from .escapes import escaped, needs_escapes, unescaped

VERSION = 3
POOL_COLUMNS = ("pool", "position", "candidate")
ABSENT_FROM_POOL = -1
"""Stands for `absent` until the pool's size is known."""
_TITLE = re.compile(r"refgame fixed games\W+version (\d+)")
_CANDIDATE_COLUMN = re.compile(r"candidate[ _-]?(\d+)")
_POSITION = re.compile(r"\+?(\d+)(?:[.,]0*)?", re.ASCII)
_NO_TARGET = "absent"
_SEPARATORS = "\t;,|"


class Seat(NamedTuple):
    pool: int
    position: int


class Written(NamedTuple):
    """One game, by the names of its images."""

    sender: str
    candidates: list[str]
    target: int
    correct: list[int]
    """The other right positions, if any."""
    line: int = 0
    cells: Mapping[str, str] = {}
    """What a file has in its other columns."""
    separator: str = ","
    has_escapes: bool = False
    """Whether `cells` are spelled as in version 2."""
    seat: Seat | None = None
    """Its place in a shared pool. `candidates` then has only the one at that position."""


class _Columns(NamedTuple):
    split: Callable[[str], list[str]]
    sender: int
    target: int
    correct: int | None
    candidates: list[int]
    width: int
    others: dict[str, int]
    separator: str
    seat: list[int]
    """The columns of the pool and the position, if games share pools."""


def to_csv(games: list[Written], columns: Mapping[str, Column] = {}) -> str:
    """In version 1, which every release reads, unless a name or a text needs 2, or pools 3."""
    used = {name for game in games for name in (game.sender, *game.candidates)}
    version = 2 if any(map(needs_escapes, used)) or need_escapes(columns) else 1
    size = len(games[0].candidates)
    candidates = [f"candidate_{place}" for place in range(size)]
    if last := games[-1].seat:
        version, size, candidates = 3, last.position + 1, list(POOL_COLUMNS)
    spelled = {name: escaped(name) if version > 1 else name for name in used}
    with_correct = any(game.correct for game in games)
    text = io.StringIO()
    text.write(f"# refgame fixed games - version {version}\n")
    header = ["sender", "target", *candidates, *["also_correct"] * with_correct]
    header += [escaped(name) if version > 1 else name for name in columns]
    csv.writer(text, lineterminator="\n").writerow(header)
    cells = [cells_of(column, version > 1) for column in columns.values()]
    # Quotes keep a name that starts with `#` from reading as a comment.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for number, game in enumerate(games):
        row: list[object] = [
            spelled[game.sender],
            _NO_TARGET if game.target == size else game.target,
        ]
        row += [*(game.seat or ()), *(spelled[name] for name in game.candidates)]
        row += [" ".join(map(str, game.correct))] * with_correct
        writer.writerow([*row, *(own[number] for own in cells)])
    return text.getvalue()


def parse_columns(games: Sequence[Written], source: str) -> dict[str, Column]:
    """The other columns of the games of one file."""
    has_escapes = any(game.has_escapes for game in games)

    def cell(game: Written, name: str) -> str:
        text = game.cells.get(name, "")
        # Files of both versions may have been joined.
        return escaped(text) if has_escapes and not game.has_escapes else text

    def place(number: int) -> str:
        return f"{source}, line {games[number].line}"

    return {
        name: column_of(
            name, [cell(g, name) for g in games], place, games[0].separator, has_escapes
        )
        for name in dict.fromkeys(name for game in games for name in game.cells)
    }


def parse_games(lines: Iterable[str], source: str) -> Iterator[Written]:
    """The games in the lines of a pair file or a CSV file. `source` names it in errors."""
    columns, size, version = None, None, 1
    for number, line in enumerate(lines, start=1):
        line = line.replace("\ufeff", "").strip("\r\n")
        try:
            if not (game := _plain_game(line, columns)):
                if (title := _TITLE.search(line)) and (version := int(title[1])) > VERSION:
                    raise ValueError(f"format version {version} needs a newer refgame")
                if not line.strip(_SEPARATORS + ' "\xa0') or _is_comment(line):
                    continue
                if header := _header(line, version):
                    columns = header
                    continue
                if columns is None and size is None and _is_title(line):
                    continue
                game = _csv_game(line, columns) if columns else _pair_game(line)
            if columns and version > 1:
                names = list(map(unescaped, game.candidates))
                game = game._replace(sender=unescaped(game.sender), candidates=names)
            size = size or len(game.candidates)
            if (size == 1) != bool(game.seat):
                raise ValueError("shared pools and games with their own candidates cannot be mixed")
            if len(game.candidates) != size:
                raise ValueError(
                    f"it has {len(game.candidates)} candidates, but earlier ones {size}"
                )
        except (ValueError, csv.Error) as error:
            raise DataError(f"{source}, line {number}: {error}") from None
        yield game._replace(line=number, has_escapes=version > 1 and bool(game.cells))


def _plain_game(line: str, columns: _Columns | None) -> Written | None:
    """A line that fits the columns is a game, even if its names read like a title or a header."""
    if columns and not line.lstrip().startswith("#"):
        with suppress(ValueError, csv.Error):
            return _csv_game(line, columns)
    return None


def _splitters(line: str) -> Iterator[Callable[[str], list[str]]]:
    """The ways in which this line could be cut into fields. Names may hold any separator."""

    def by(separator: str) -> Callable[[str], list[str]]:
        return lambda text: next(csv.reader([text], delimiter=separator, skipinitialspace=True))

    yield from (by(separator) for separator in _SEPARATORS if separator in line)
    yield lambda text: by(" ")(re.sub(r"[\t\xa0]", " ", text).strip())


def _is_comment(line: str) -> bool:
    """`#a/1.jpg` may be a name, so it is not passed over in silence."""
    return line.lstrip().startswith("# ") or (line.lstrip(' "').startswith("#") and _is_title(line))


def _is_title(line: str) -> bool:
    """A line that ends with a position after some paths, or names an image, is meant as a game."""
    words = re.split(r"[\s,;|\"]+", line.strip(_SEPARATORS + ' "'))
    paths = sum("/" in word or "\\" in word for word in words)
    return not any(map(is_image, words)) and not (paths > 2 and _POSITION.fullmatch(words[-1]))


def _header(line: str, version: int) -> _Columns | None:
    if "target" not in line.lower():
        return None
    for split in _splitters(line):
        names = [field.strip().lower() for field in split(line)]
        if not {"sender", "target"} <= set(names):
            continue
        found = ((_CANDIDATE_COLUMN.fullmatch(name), at) for at, name in enumerate(names))
        numbered = sorted((int(match[1]), at) for match, at in found if match)
        seat = []
        if not numbered and all(names.count(name) == 1 for name in POOL_COLUMNS):
            *seat, candidate = map(names.index, POOL_COLUMNS)
            numbered = [(0, candidate)]
        # Columns that count from 1 would leave open whether the targets do too.
        elif [place for place, _ in numbered] != list(range(max(2, len(numbered)))):
            raise ValueError(
                "the header needs candidate_0, candidate_1 and so on, each once, "
                "or else pool, position and candidate"
            )
        if names.count("sender") > 1 or names.count("target") > 1:
            raise ValueError("the header has two sender or target columns")
        column = {name.replace(" ", "_"): at for at, name in enumerate(names)}
        used = {column["sender"], column["target"], column.get("also_correct"), *seat}
        used |= {at for _, at in numbered}
        places = [at for at, name in enumerate(names) if name and at not in used]
        others = [split(line)[at].strip() for at in places]
        others = free_names(list(map(unescaped, others)) if version > 1 else others)
        return _Columns(
            split,
            column["sender"],
            column["target"],
            column.get("also_correct"),
            [at for _, at in numbered],
            len(names),
            dict(zip(others, places, strict=True)),
            separator_of(line),
            seat,
        )
    return None


def _csv_game(line: str, columns: _Columns) -> Written:
    fields = columns.split(line)
    used = {columns.sender, columns.target, *columns.candidates, *columns.seat}
    if len(fields) <= max(used) or any(field.strip() for field in fields[columns.width :]):
        raise ValueError(f"it has {len(fields)} fields, but the header has {columns.width}")
    fields += [""] * columns.width
    for at, field in enumerate(fields):
        if at not in used and is_image(field.strip()):
            raise ValueError(f"{field!r} is in a column that is neither sender nor candidate")
    size = None if columns.seat else len(columns.candidates)
    correct = [] if columns.correct is None else fields[columns.correct].split()
    return Written(
        fields[columns.sender],
        [fields[at] for at in columns.candidates],
        (size or ABSENT_FROM_POOL)
        if fields[columns.target].strip() == _NO_TARGET
        else _position(fields[columns.target], size),
        [_position(field, size) for field in correct],
        cells={name: fields[at] for name, at in columns.others.items()},
        separator=columns.separator,
        seat=Seat(*(_position(fields[at], None) for at in columns.seat)) if columns.seat else None,
    )


def _pair_game(line: str) -> Written:
    for split in _splitters(line):
        fields: list[str] = []
        with suppress(csv.Error):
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
    if is_image(name):
        return re.sub(r"_ske(\.\w+)$", r"_img\1", name)
    return name if name.isdecimal() else f"{name}_img.jpg"


def _position(field: str, size: int | None) -> int:
    if (match := _POSITION.fullmatch(field.strip())) and (size is None or int(match[1]) < size):
        return int(match[1])
    if size is None:
        raise ValueError(f"a pool or a position must be a whole number; got {field!r}")
    raise ValueError(f"a position must be a whole number from 0 to {size - 1}; got {field!r}")
