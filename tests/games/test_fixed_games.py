import pytest
import torch

import refgame as rg
from refgame._cli.main import main
from support.helpers import assert_opencv_pixels, assert_same_batches, write_images
from support.texts import AS_SAVED

PIXELS = rg.Pixels.opencv(8)
PAIRS = "a/1_ske.jpg é/1_ske.jpg c/1_ske.jpg é/2_ske.jpg 1\nc/2_ske.jpg a/2_ske.jpg é/1_ske.jpg c/1_ske.jpg 0\n"  # noqa: E501
VERSION_1 = """\
# refgame fixed games - version 1
sender,target,candidate_0,candidate_1,candidate_2
"é/2_ske.jpg",1,"a/1_img.jpg","é/1_img.jpg","c/1_img.jpg"
"c/1_ske.jpg",0,"c/2_img.jpg","a/2_img.jpg","é/1_img.jpg"
"""
VERSION_5 = VERSION_1.replace("version 1", "version 5")
GAMES = [
    ("é/2_ske.jpg", 1, ["a/1_img.jpg", "é/1_img.jpg", "c/1_img.jpg"]),
    ("c/1_ske.jpg", 0, ["c/2_img.jpg", "a/2_img.jpg", "é/1_img.jpg"]),
]


@pytest.fixture(scope="module")
def accented(tmp_path_factory):
    keys = [f"{c}/{n}_{end}.jpg" for c in "aéc" for n in "12" for end in ("img", "ske")]
    return write_images(tmp_path_factory.mktemp("accented"), keys)


def played(catalog, games, /, **options):
    keys = catalog.keys
    return [
        (
            keys[info["sender_index"][game]],
            target[game],
            [keys[i] for i in info["candidate_index"][game]],
        )
        for _, target, _, info in rg.GameLoader(catalog, games, 4, pixels=PIXELS, **options)
        for game in info["valid"].nonzero().flatten().tolist()
    ]


@pytest.mark.parametrize("text", [PAIRS, VERSION_5], ids=["pairs", "csv"])
@pytest.mark.parametrize("title", ["", "Test games, 01/02/2024\n"])
@pytest.mark.parametrize("form", AS_SAVED)
def test_games_are_read_as_people_save_them(accented, tmp_path, text, title, form):
    (tmp_path / "games").write_bytes(AS_SAVED[form](title + text))
    catalog = rg.Catalog.open(accented)
    assert played(catalog, rg.FixedGames.read(tmp_path / "games", catalog)) == GAMES


@pytest.mark.parametrize("form", AS_SAVED)
def test_class_lists_are_read_as_people_save_them(accented, tmp_path, form):
    (tmp_path / "classes").write_bytes(AS_SAVED[form]("é\n a,\n"))
    assert rg.Catalog.open(accented, classes=tmp_path / "classes").classes == ["a", "é"]


def test_an_unknown_class_is_named_with_its_line(accented, tmp_path):
    (tmp_path / "classes").write_text("a\n\nb\n")
    with pytest.raises(rg.DataError, match="classes, line 3: the data set has no class 'b'"):
        rg.Catalog.open(accented, classes=tmp_path / "classes")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"\n", "holds no games"),
        (PAIRS.encode("latin-1"), "line 1: the text is not UTF-8"),
        (PAIRS.replace("g 1", "g 3").encode(), "line 1: a position must be .* 0 to 2; got '3'"),
        (PAIRS.replace("g 1", "g").encode(), "line 1: a line needs two or more candidates"),
        (PAIRS.replace("c/2_ske.jpg ", "").encode(), "line 2: it has 2 candidates, but earlier"),
        (PAIRS.replace("a/2", "a/3").encode(), "line 2: the catalog has no 'a/3_img.jpg'"),
        (f"{PAIRS}the end".encode(), "line 3: a line needs"),
        (f"#{PAIRS}".encode(), "line 1: the catalog has no '#a/1_img.jpg'"),
        (VERSION_1.replace("version 1", "version 6").encode(), "needs a newer refgame"),
        (VERSION_1.replace("_0", "_3").encode(), "line 2: the header needs candidate_0"),
        (VERSION_1.replace("candidate_2", "last").encode(), "line 3: 'c/1_img.jpg' is in a column"),
        (VERSION_1.replace(",0,", ",0,0,").encode(), "line 4: it has 6 fields"),
    ],
)
def test_anything_unclear_is_refused_with_its_line(accented, tmp_path, text, message):
    (tmp_path / "games").write_bytes(text)
    with pytest.raises(rg.DataError, match=f"games.*{message}"):
        rg.FixedGames.read(tmp_path / "games", rg.Catalog.open(accented))


@pytest.mark.parametrize(("version", "class_name"), [(1, "é"), (2, "%u00E9"), (3, "%u00E9")])
def test_each_version_is_read_and_the_newest_is_written(accented, tmp_path, version, class_name):
    text = VERSION_1.replace("version 1", f"version {version}").replace("é", class_name)
    (tmp_path / "games.csv").write_bytes(text.encode())
    catalog = rg.Catalog.open(accented)
    games = rg.FixedGames.read(tmp_path / "games.csv", catalog)
    assert played(catalog, games) == GAMES
    games.write(tmp_path / "games.csv")
    assert (tmp_path / "games.csv").read_bytes() == VERSION_5.encode()


def test_the_written_bytes_are_pinned(accented, tmp_path):
    (tmp_path / "pairs").write_bytes(PAIRS.encode())
    rg.FixedGames.read(tmp_path / "pairs", rg.Catalog.open(accented)).write(tmp_path / "games.csv")
    assert (tmp_path / "games.csv").read_bytes() == VERSION_5.encode()


@pytest.mark.parametrize("rules", [{}, {"match": "class", "distractors": "any"}])
def test_sampled_games_survive_a_file_with_any_names(tmp_path, rules):
    folders = ["# a b", 'c, "d"; e', " f\tg", "sender,target"]
    root = write_images(tmp_path / "data", [f"{f}/{n} x.png" for f in folders for n in range(3)])
    catalog, game = rg.Catalog.open(root), rg.Game(3, **rules)
    sampled = rg.FixedGames.sample(catalog, game, 25, seed=4)
    sampled.write(tmp_path / "games.csv")
    fixed = rg.GameLoader(catalog, rg.FixedGames.read(tmp_path / "games.csv", catalog), 10)
    for _ in range(2):
        assert_same_batches(fixed, rg.GameLoader(catalog, sampled, 10))


@pytest.mark.parametrize("world_size", [2, 3, 13])
def test_each_game_is_scored_once_across_ranks(catalog, world_size):
    games = rg.FixedGames.sample(catalog, rg.Game(), 11)
    ranks = [played(catalog, games, rank=r, world_size=world_size) for r in range(world_size)]
    assert sorted(game for rank in ranks for game in rank) == sorted(played(catalog, games))


def test_games_follow_their_names_into_another_catalog(catalog, paired_root):
    small = rg.Catalog.open(paired_root, per_class=2)
    games = rg.FixedGames.sample(small, rg.Game(), 9)
    assert played(catalog, games) == played(small, games)
    assert_opencv_pixels(
        rg.GameLoader(catalog, games, 9, pixels=PIXELS).batch(0), paired_root, catalog
    )
    with pytest.raises(rg.DataError, match="the catalog has no"):
        rg.GameLoader(small, rg.FixedGames.sample(catalog, rg.Game(), 9), 4)
    with pytest.raises(rg.OptionError, match="games must be a whole number from 1 to 9"):
        rg.GameLoader(small, games, 4, games=10)


def test_a_repeated_target_is_right_in_both_places(accented, tmp_path):
    (tmp_path / "games").write_text("a/1_ske.jpg c/1_ske.jpg a/1_ske.jpg a/1_ske.jpg 2")
    catalog = rg.Catalog.open(accented)
    batch = rg.GameLoader(catalog, rg.FixedGames.read(tmp_path / "games", catalog), 1).batch(0)
    assert torch.equal(batch.info["correct"].cpu(), torch.tensor([[True, False, True]]))


def test_a_shared_pool_cannot_be_fixed_without_its_size(catalog):
    with pytest.raises(rg.OptionError, match="shared pool"):
        rg.FixedGames.sample(catalog, rg.Game(distractors="batch"), 5)


def test_freeze_writes_the_games_of_its_flags(catalog, paired_root, tmp_path):
    flags = ["--games", "7", "--candidates", "3", "--match", "class", "--seed", "5"]
    assert main(["freeze", str(paired_root), "-o", str(tmp_path / "val.csv"), *flags]) == 0
    expected = played(catalog, rg.FixedGames.sample(catalog, rg.Game(3, match="class"), 7, seed=5))
    assert played(catalog, rg.FixedGames.read(tmp_path / "val.csv", catalog)) == expected


def test_freeze_writes_pools_of_the_size_that_it_is_given(catalog, paired_root, tmp_path, capsys):
    command = ["freeze", str(paired_root), "-o", str(tmp_path / "val.csv"), "--games", "8"]
    assert main([*command, "--distractors", "batch"])
    assert "--games-per-pool" in capsys.readouterr().err
    assert main([*command, "--distractors", "batch", "--games-per-pool", "4"]) == 0
    sampled = rg.FixedGames.sample(catalog, rg.Game(distractors="batch"), 8, games_per_pool=4)
    games = sampled, rg.FixedGames.read(tmp_path / "val.csv", catalog)
    drawn, read = (
        [batch.info["candidate_index"].tolist() for batch in rg.GameLoader(catalog, g, 4, games=8)]
        for g in games
    )
    assert read == drawn
