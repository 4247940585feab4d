"""Fixed games are apart from training, the same in each pass, and tied to their data."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from torch.utils.data import Subset

import refgame as rg
from refgame import samplers
from support.serving import service

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3), np.uint8)
LABELS = np.arange(40) % 5
IN_ORDER = np.arange(40)
SHIFTED = np.roll(IN_ORDER, 5)  # Other images under the same keys and labels.


def games_of(loader):
    infos = [batch.info for batch in loader]
    rows = [np.column_stack([info["sender_index"], info["candidate_index"]]) for info in infos]
    return list(map(tuple, np.concatenate(rows).tolist()))


def played(catalog, games):
    return games_of(rg.GameLoader(catalog, games, 64, device="cpu"))


@pytest.mark.parametrize("game", [rg.Game(), samplers.AbsentTarget(rg.Game(), 0.5)])
def test_sampled_games_are_not_the_training_games(game):
    catalog = rg.Catalog.from_arrays(np.zeros((480, 2)), np.arange(480) % 40)
    frozen = played(catalog, rg.FixedGames.sample(catalog, game, 1000))
    for seed in range(2):
        loader = rg.GameLoader(catalog, game, 64, seed=seed, device="cpu")
        assert not {one for _ in range(3) for one in games_of(loader)} & set(frozen)


def test_fixed_games_keep_their_captions_and_drawn_ones_do_not():
    captions = [[f"{item}-{n}" for n in range(5)] for item in range(40)]
    catalog = rg.Catalog.from_arrays(np.zeros((40, 2)), LABELS).with_columns(text=captions)

    def captions_of_two_passes(game):
        loader = rg.GameLoader(catalog, game, 40, columns=["text"])
        infos = [batch.info for _ in range(2) for batch in loader]
        texts = [np.column_stack([info["sender_text"], info["candidate_text"]]) for info in infos]
        return [[text[-1] for text in own.flat] for own in texts]

    first, second = captions_of_two_passes(rg.FixedGames.sample(catalog, rg.Game(), 40))
    assert first == second
    assert len(set(first)) == 5
    first, second = captions_of_two_passes(rg.Game())
    assert first != second


def images(order, _):
    return rg.Catalog.from_arrays(IMAGES[order], LABELS)


def vectors(order, _):
    return rg.Catalog.from_arrays(IMAGES[order, 0, 0, 0] / 255, LABELS)


def subset(order, _):
    items = list(zip(map(Image.fromarray, IMAGES), LABELS.tolist(), strict=True))
    return rg.Catalog.from_dataset(Subset(items, order))


def array_file(order, folder):
    folder.mkdir()
    np.savez(folder / "data.npz", images=IMAGES[order], labels=LABELS)
    return rg.Catalog.open(folder / "data.npz")


def parquet(order, folder):
    files = [io.BytesIO() for _ in order]
    for file, image in zip(files, IMAGES[order], strict=True):
        Image.fromarray(image).save(file, "PNG")
    folder.mkdir()
    table = pa.table({"image": [file.getvalue() for file in files], "label": LABELS})
    pq.write_table(table, folder / "data.parquet")
    return rg.Catalog.open(folder)


@pytest.mark.parametrize("make", [images, vectors, subset, array_file, parquet])
def test_games_on_positions_take_the_same_data_and_refuse_other_data(make, tmp_path):
    catalog = make(IN_ORDER, tmp_path / "one")
    games = rg.FixedGames.sample(catalog, rg.Game(), 20)
    games.write(tmp_path / "games.csv")
    again = make(IN_ORDER, tmp_path / "again")
    read = rg.FixedGames.read(tmp_path / "games.csv", again)
    assert played(again, read) == played(catalog, games)
    assert not read.columns

    other = make(SHIFTED, tmp_path / "other")
    with pytest.raises(rg.DataError, match="line 3: this game was made on other data"):
        rg.FixedGames.read(tmp_path / "games.csv", other)
    with pytest.raises(rg.DataError, match="other data"):
        rg.GameLoader(other, games, 4)


def test_a_service_checks_games_as_its_files_do(tmp_path):
    arrays = array_file(IN_ORDER, tmp_path / "arrays")
    rg.FixedGames.sample(arrays, rg.Game(), 9).write(tmp_path / "arrays.csv")
    shards = parquet(IN_ORDER, tmp_path / "shards")
    array_file(SHIFTED, tmp_path / "other")
    served = ["arrays/data.npz", "shards", "other/data.npz"]
    with service(*(f"{path.split('/')[0]}={tmp_path / path}" for path in served)) as server:
        server.wait()
        assert rg.FixedGames.read(tmp_path / "arrays.csv", rg.Catalog.connect(server.url, "arrays"))
        with pytest.raises(rg.DataError, match="other data"):
            rg.FixedGames.read(tmp_path / "arrays.csv", rg.Catalog.connect(server.url, "other"))
        remote = rg.Catalog.connect(server.url, "shards")
        rg.FixedGames.sample(remote, rg.Game(), 9).write(tmp_path / "shards.csv")
    assert "data_check" in (tmp_path / "shards.csv").read_text()
    assert rg.FixedGames.read(tmp_path / "shards.csv", shards)


def test_checked_games_can_be_edited_and_played_on_the_whole(tmp_path):
    whole = images(IN_ORDER, None)
    rg.FixedGames.sample(whole.select(IN_ORDER[20:]), rg.Game(), 9).write(tmp_path / "games.csv")
    _, header, *lines = (tmp_path / "games.csv").read_text().splitlines()
    (tmp_path / "games.csv").write_text("\n".join([header, *sorted(lines[:5])]))
    assert len(rg.FixedGames.read(tmp_path / "games.csv", whole)) == 5
    with pytest.raises(rg.DataError, match="other data"):
        rg.FixedGames.read(tmp_path / "games.csv", images(SHIFTED, None))


def test_version_3_opens_unchecked_and_the_check_is_pinned(tmp_path):
    catalog = rg.Catalog.from_arrays(np.arange(3, dtype=np.float32))
    text = "# refgame fixed games - version {}\nsender,target,candidate_0,candidate_1{}\n"
    (tmp_path / "games.csv").write_text(text.format(3, "") + "2,1,0,2\n")
    rg.FixedGames.read(tmp_path / "games.csv", catalog).write(tmp_path / "games.csv")
    checked = text + '"2",1,"0","2","xbdb77b652223cf90"\n'
    assert (tmp_path / "games.csv").read_text() == checked.format(5, ",data_check")
    (tmp_path / "games.csv").write_text(checked.format(4, ",data_check"))
    with pytest.raises(rg.DataError, match="other data"):
        rg.FixedGames.read(tmp_path / "games.csv", rg.Catalog.from_arrays(np.ones(3, np.float32)))


def test_games_on_named_keys_go_with_any_data_that_has_them():
    keys = [f"image {item}" for item in range(40)]
    games = rg.FixedGames.sample(rg.Catalog.from_arrays(IMAGES, LABELS, keys=keys), rg.Game(), 9)
    assert len(played(rg.Catalog.from_arrays(np.zeros((40, 2)), LABELS, keys=keys), games)) == 9
