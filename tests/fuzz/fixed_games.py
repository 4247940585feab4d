"""Fixed games, as CSV and as pair files."""

import refgame as rg

from ._files import as_file, encodings

_CATALOG = rg.Catalog.from_arrays([[0.0]] * 10)
SEEDS = encodings(
    '# refgame fixed games - version 1\nsender,target,candidate_0,candidate_1\n"1",0,"1","2"\n',
    "Title\r\ntarget;sender;candidate 0;candidate 1;also_correct\r\nabsent;1;2;3;0 1\r\n",
    "# refgame fixed games - version 2\nsender,target,candidate_0,candidate_1\n'1,0,%31,'%0A2\n",
    "1 2 3 2 1\n4\t5\t6\t4\t0.0\n",
    "a/1_ske.jpg b/2_ske.jpg a/1_ske.jpg 0",
)


def one_input(data: bytes) -> None:
    try:
        games = rg.FixedGames.read(path := as_file(data), _CATALOG)
    except rg.DataError:
        return
    games.write(path)
    again = rg.FixedGames.read(path, _CATALOG)
    assert [game[:4] for game in again._games] == [game[:4] for game in games._games]
