import json
import math
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

import refgame as rg
from refgame import samplers, train
from refgame._cli.main import main
from support.helpers import as_tensor, finish, start_torchrun

GREEN, RED = (0, 160, 64), (224, 0, 0)
GAMES = {
    "plain": rg.Game(4),
    "absent": samplers.AbsentTarget(rg.Game(4), p=0.5),
    "several": samplers.SeveralTargets(rg.Game(4, distractors="other_class"), targets=2),
    "sender sees all": samplers.SenderSeesAll(rg.Game(3)),
    "pool": rg.Game(6, distractors="batch", match="class"),
    "rounds": samplers.Rounds(rg.Game(3), 3),
}


def loader_of(catalog, game, batch_size=6, **options):
    return rg.GameLoader(catalog, game, batch_size, pixels=rg.Pixels(8), device="cpu", **options)


def short_games(catalog):
    """Of 2, 3 and 3 candidates, with no sender. The first has no right one."""
    shown = [[0, 10, -1], [0, 10, 20], [20, 30, 40]]
    return rg.FixedGames.from_arrays(catalog, None, shown, [3, 2, 0], said=[[], ["a", "b"], ["c"]])


def framed(sheet, colour):
    rows, columns = np.nonzero((np.array(sheet) == colour).all(axis=2))
    box = (columns.min() + 4, rows.min() + 4, columns.max() - 3, rows.max() - 3)
    return as_tensor(sheet.crop(box))


def image_of(catalog, item):
    return catalog.load(rg.Pixels(32, dtype=torch.uint8), [int(item)], device="cpu")[0]


@pytest.mark.parametrize("game", GAMES.values(), ids=GAMES)
def test_batches_and_records_are_scored_and_played_again(catalog, game, tmp_path):
    log, of_records = train.GameLog(catalog), train.GameLog(catalog)
    batches = list(loader_of(catalog, game, games=36))
    dice = torch.Generator().manual_seed(0)
    right, picks = [], []
    for batch in batches:
        places = batch.info["candidate_index"].shape[-1]
        pick = torch.randint(-1, places + 1, (6,), generator=dice)
        log.add(batch, pick, message=torch.stack([pick, batch.target], 1))
        picks += pick.tolist()
        for number, one in enumerate(pick.tolist()):
            marks = batch.info["correct"][number].tolist() if "correct" in batch.info else []
            right.append(one == batch.target[number] or (0 <= one < len(marks) and marks[one]))
    assert 0 < sum(right) < 36
    assert log.columns["right"].tolist() == right
    assert log.accuracy() == train.Accuracy.of(sum(right), 36)
    of_records.add(rg.GameDataset(catalog, game, games=36, images=None)[:], picks)
    assert of_records.accuracy(by="class") == log.accuracy(by="class")

    log.write(tmp_path / "log.csv")
    again = loader_of(catalog, rg.FixedGames.read(tmp_path / "log.csv", catalog))
    for step, (first, second) in enumerate(zip(batches, again, strict=True)):
        assert all(map(torch.equal, first[:3], second[:3]))
        assert all(torch.equal(first.info[name], second.info[name]) for name in first.info)
        assert second.info["message"][:, 0].tolist() == picks[6 * step : 6 * step + 6]
    lost = ~log.columns["right"]
    log.write(tmp_path / "lost.csv", lost)
    assert len(rg.FixedGames.read(tmp_path / "lost.csv", catalog)) == lost.sum()
    assert log.sheet(lost, size=16).width > 100


def test_accuracy_goes_by_the_targets_class_or_column_or_by_the_logs(catalog):
    catalog = catalog.with_columns(is_odd=catalog.instances % 2 == 1)
    log = train.GameLog(catalog)
    seen = Counter()
    for batch in loader_of(catalog, samplers.Rounds(rg.Game(3), 2)):
        items = batch.info["candidate_index"][range(6), batch.target]
        is_odd = torch.tensor(catalog.columns["is_odd"][items])
        log.add(batch, torch.where(is_odd, batch.target, -1), word=list(map(str, is_odd.tolist())))
        seen.update(catalog.classes[label] for label in catalog.labels[items])
    assert {name: one.games for name, one in log.accuracy(by="class").items()} == seen
    assert {odd: one.mean for odd, one in log.accuracy(by="is_odd").items()} == {False: 0, True: 1}
    assert log.accuracy(by="word")["True"] == log.accuracy(by="is_odd")[True]
    assert [one.games for one in log.accuracy(by="round").values()] == [30, 30]
    with pytest.raises(rg.OptionError, match=r"no column 'od'.*is_odd"):
        log.accuracy(by="od")


def test_an_empty_place_is_never_picked_and_never_right(catalog, tmp_path):
    games = short_games(catalog)
    batch = loader_of(catalog, games).batch(0)
    log = train.GameLog(catalog)
    log.add(batch, torch.tensor([[0.0, 1, 9, 2], [0, 1, 9, 2], [math.nan] * 4]))
    log.add(batch, [2, 2, None])
    for record in rg.GameDataset(catalog, games, images=None):
        log.add(record, record["target"])
    assert log.columns["pick"].tolist() == [3, 2, -1, 2, 2, -1, 3, 2, 0]
    assert log.columns["right"].tolist() == [1, 1, 0, 0, 1, 0, 1, 1, 1]
    assert log.accuracy(by="class")[None] == train.Accuracy.of(2, 3)

    log.write(tmp_path / "log.csv")
    again = loader_of(catalog, rg.FixedGames.read(tmp_path / "log.csv", catalog), 3).batch(2)
    assert torch.equal(again.info["shown"], batch.info["shown"])
    assert again.info["said"] == batch.info["said"]
    assert not (np.array(log.sheet([0], size=32))[:42, -46:] != 241).any()


@pytest.mark.parametrize("wrap", [samplers.SenderSeesAll, lambda game: samplers.Repeat(game, 2)])
def test_records_of_uneven_groups_are_logged_as_their_batches_are(catalog, tmp_path, wrap):
    catalog = catalog.with_columns(scene=np.digitize(catalog.instances, [2, 5, 9, 11]))
    game = wrap(rg.Game(4, distractors="any", within="scene", at_least=2))
    batch = loader_of(catalog, game, 30).batch(0)
    assert not batch.info["shown"].all()
    log = train.GameLog(catalog)
    log.add(rg.GameDataset(catalog, game, images=None)[:30], [1] * 30)
    assert log.columns["right"].tolist() == (batch.target == 1).tolist()
    log.write(tmp_path / "log.csv")
    again = loader_of(catalog, rg.FixedGames.read(tmp_path / "log.csv", catalog), 30).batch(0)
    assert all(torch.equal(again.info[name], batch.info[name]) for name in batch.info)
    assert log.sheet(most=30, size=16).height > 15 * 16


def test_games_of_any_size_and_messages_of_any_length_share_a_log(catalog):
    log = train.GameLog(catalog)
    for places in (2, 4):
        batch = loader_of(catalog, samplers.AbsentTarget(rg.Game(places), p=1), 1).batch(0)
        log.add(batch, [places], message=torch.arange(places)[None])
        assert log.accuracy().mean == 1
    assert log.columns["message"].tolist() == ["0, 1", "0, 1, 2, 3"]


def test_adding_reads_no_tensor_and_keeps_no_image(catalog):
    """Tensors on the meta device have no values, so whatever would wait for a GPU fails on them."""
    log = train.GameLog(catalog)
    for game in (short_games(catalog), GAMES["pool"]):
        batch = loader_of(catalog, game).batch(0).to("meta")
        scores = torch.empty(len(batch.target), batch.info["candidate_index"].shape[-1] + 1)
        for pick in (batch.target, scores.to("meta")):
            log.add(batch._replace(sender=None, candidates=None), pick, message=pick)
    with pytest.raises(NotImplementedError, match="meta tensor"):
        log.accuracy()


def test_the_log_has_its_own_copies(catalog):
    log = train.GameLog(catalog)
    batch = loader_of(catalog, rg.Game(4)).batch(0)
    loss = torch.ones(6, dtype=torch.bfloat16, requires_grad=True) * 2
    log.add(batch, batch.target, loss=loss)
    batch.target.fill_(0)
    loss.zero_()
    assert log.accuracy().mean == 1
    assert log.columns["loss"].tolist() == [2] * 6


@pytest.mark.parametrize("game", [rg.Game(4), rg.Game(distractors="batch")], ids=["own", "pool"])
def test_a_sheet_frames_target_and_pick_as_preview_does(catalog, paired_root, tmp_path, game):
    batch = loader_of(catalog, game, 24).batch(0)
    shown = batch.info["candidate_index"].expand(24, -1)
    pick = (batch.target + 3) % shown.shape[1]
    logs = [train.GameLog(catalog) for _ in range(2)]
    for log, word in zip(logs, ("round", "=1+1\n\u732b"), strict=True):
        log.add(batch, pick, message=[word] * 24)
    for number in (0, 7, 23):
        sheet = log.sheet([number], size=32)
        assert torch.equal(
            framed(sheet, GREEN), image_of(catalog, shown[number, batch.target[number]])
        )
        assert torch.equal(framed(sheet, RED), image_of(catalog, shown[number, pick[number]]))
    assert sheet.width <= 11 * 42 + 20
    assert sheet != logs[0].sheet([23], size=32)

    log.write(tmp_path / "log.csv")
    flags = ["--fixed", tmp_path / "log.csv", "--games=1", "--size=32", "-o", tmp_path / "a.png"]
    command = list(map(str, ["preview", paired_root, *flags]))
    assert main(command) == 0
    with Image.open(tmp_path / "a.png") as preview:
        assert torch.equal(framed(preview, RED), image_of(catalog, shown[0, pick[0]]))
        assert preview.height == sheet.height
    assert main([*command, "--candidates=3"]) != 0


def test_a_log_of_no_games(catalog, tmp_path):
    log = train.GameLog(catalog)
    assert math.isnan(log.accuracy().mean)
    assert log.accuracy(by="class") == {}
    batch = loader_of(catalog, rg.Game(4)).batch(0)
    log.add(batch, batch.target)
    assert log.sheet(~log.columns["right"]).height < 64
    with pytest.raises(rg.OptionError, match="no games"):
        log.write(tmp_path / "lost.csv", ~log.columns["right"])


@pytest.mark.parametrize(
    ("pick", "values", "message"),
    [
        ([0] * 5, {}, "pick needs a value for each of 6 games; got 5"),
        ([5] * 6, {}, "position from 0 to 3"),
        (["A"] * 6, {}, "pick must hold numbers"),
        (torch.ones(6, dtype=torch.bool), {}, "position for each game"),
        (torch.ones(6, 3), {}, "or 4 scores"),
        ([0] * 6, {"message": "sixsix"}, "got one str"),
        ([0] * 6, {"message": torch.ones(6, 8, 8)}, r"message.argmax\(-1\)"),
        ([0] * 6, {"correct": [True] * 6}, "own use for the name"),
    ],
)
def test_bad_input_is_refused(catalog, pick, values, message):
    def add_and_read(log):
        log.add(loader_of(catalog, rg.Game(4)).batch(0), pick, **values)
        log.accuracy()

    with pytest.raises(rg.OptionError, match=message):
        add_and_read(train.GameLog(catalog))


def test_games_of_another_part_are_refused(catalog):
    part = catalog.select(catalog.labels >= 3)
    log = train.GameLog(catalog)
    with pytest.raises(rg.OptionError, match="their own catalog"):
        log.add(rg.GameDataset(part, rg.Game(3), images=None)[0], 0)
    log.add(loader_of(part, rg.Game(3)).batch(0), [0] * 6)
    with pytest.raises(rg.OptionError, match="same values"):
        log.add(loader_of(part, rg.Game(3)).batch(0), [0] * 6, message=[""] * 6)
    with pytest.raises(rg.OptionError, match="their own catalog"):
        log.accuracy()


RANK = """
import json, sys, torch, refgame as rg
from refgame import train

torch.distributed.init_process_group("gloo")
catalog = rg.Catalog.open(sys.argv[1])
log, own = train.GameLog(catalog), train.GameLog(catalog, across_ranks=False)
for batch in rg.GameLoader(catalog, rg.Game(4), 4, games=21, pixels=rg.Pixels(8), device="cpu"):
    for one in (log, own):
        one.add(batch, batch.info["sender_index"] % 4, message=batch.info["sender_index"])
rank = torch.distributed.get_rank()
with open(f"{sys.argv[2]}/{rank}.json", "w") as file:
    json.dump([log.accuracy(), own.accuracy().games], file)
if rank == 1:
    log.write(f"{sys.argv[2]}/ranks.csv")
    log.sheet(size=16).save(f"{sys.argv[2]}/ranks.png")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


def test_two_ranks_give_the_log_of_one(catalog, paired_root, tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    job = start_torchrun(2, tmp_path / "rank.py", paired_root, tmp_path)
    log = train.GameLog(catalog)
    for batch in loader_of(catalog, rg.Game(4), games=21):
        log.add(batch, batch.info["sender_index"] % 4, message=batch.info["sender_index"])
    log.write(tmp_path / "alone.csv")
    _, errors = finish(job)
    assert job.returncode == 0, errors
    for rank, games in enumerate((11, 10)):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == [list(log.accuracy()), games]
    assert (tmp_path / "ranks.csv").read_text() == (tmp_path / "alone.csv").read_text()
    with Image.open(tmp_path / "ranks.png") as sheet:
        assert sheet.tobytes() == log.sheet(size=16).tobytes()


@pytest.mark.parametrize(("won", "games"), [(0, 20), (1, 29), (81, 263), (15, 15)])
def test_the_interval_is_where_the_score_test_just_passes(won, games):
    mean, low, high, _ = train.Accuracy.of(won, games)
    assert 0 <= low <= mean <= high <= 1
    for end in {low, high} - {mean}:
        assert abs(mean - end) / math.sqrt(end * (1 - end) / games) == pytest.approx(1.959964)
