import pickle
import socket
import sys
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader

import refgame as rg
from refgame.adapters import as_dataloader, prepare_loader
from support.helpers import assert_same_batches, finish, start, start_torchrun
from support.playing import games_of, make

SCRIPTS = Path(__file__).parent / "ranks"


def test_accelerate_and_its_trainer_on_two_ranks(paired_root, tmp_path):
    output, errors = finish(
        start_torchrun(2, SCRIPTS / "with_accelerate.py", paired_root, tmp_path)
    )
    assert "8 checks passed on 2 ranks" in output, errors


def test_fabric_and_the_trainer_on_two_ranks(paired_root, tmp_path):
    command = [sys.executable, SCRIPTS / "with_lightning.py", paired_root, tmp_path]
    output, errors = finish(start(command, {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}))
    assert "6 checks passed on 2 ranks" in output, errors


def test_it_is_a_dataloader_with_the_loaders_batches_and_position(catalog):
    loader, reference = make(catalog), make(catalog)
    dataloader = as_dataloader(loader)
    assert isinstance(dataloader, DataLoader)
    assert type(iter(dataloader)) is type(iter(loader))
    assert (len(dataloader), len(dataloader.dataset), dataloader.batch_size) == (6, 22, 4)
    for _ in range(2):
        assert_same_batches(list(dataloader), list(reference))
    assert dataloader.state_dict() == loader.state_dict() == reference.state_dict()
    assert_same_batches(list(pickle.loads(pickle.dumps(dataloader))), list(reference))


def test_another_dataloader_on_its_parts_has_the_same_batches(catalog):
    loader = make(catalog, games=21, rank=1, world_size=2)
    loader.set_epoch(2)
    parts = as_dataloader(loader)
    other = DataLoader(parts.dataset, 4, sampler=parts.sampler, collate_fn=parts.collate_fn)
    assert len(other) == 3
    assert_same_batches(list(other), list(loader))


@pytest.mark.filterwarnings("ignore:.*prepare_loader")
@pytest.mark.parametrize("ranks", [1, 3, 8])
@pytest.mark.parametrize("game", [rg.Game(3), rg.Game(distractors="batch")], ids=["own", "pool"])
def test_shards_have_all_padding_after_all_games(catalog, game, ranks):
    for games in (5, 12, 30):
        expected = [
            played[:2] for b in make(catalog, 4, game, games=games) for played in games_of(b)
        ]
        shards = []
        for rank in range(ranks):
            loader = make(catalog, 4, game, games=games, rank=rank, world_size=ranks)
            shards.append(list(prepare_data_loader(as_dataloader(loader), None, ranks, rank)))
            assert loader.epoch == 1
        batches = [batch for step in zip(*shards, strict=True) for batch in step]
        assert [played[:2] for batch in batches for played in games_of(batch)] == expected
        valid = torch.cat([batch.info["valid"] for batch in batches])
        assert valid[:games].all()
        assert min(len(batch.target) for batch in batches) > 1 or game == rg.Game(3)


def test_under_accelerate_it_reads_ahead_and_deals_each_game_once(catalog):
    class Noted:
        def deal(self, catalog, seed, epoch, numbers):
            dealt.extend(numbers.tolist())
            return rg.Deal(numbers, numbers[:, None] + [0, 1], numbers * 0)

    dealt = []
    loader = make(catalog, 2, Noted(), games=12)
    dealt.clear()
    for _ in prepare_loader(Accelerator(cpu=True), loader):
        assert dealt == list(range(12))


def test_accelerate_resumes_states_that_it_numbered_itself(catalog, tmp_path):
    Accelerator(cpu=True).save_state(tmp_path)
    states = [make(catalog).state_dict() | {"epoch": epoch, "games_done": 8} for epoch in (3, 5)]
    torch.save(states[0], tmp_path / "dl_state_dict_2.bin")
    torch.save(states[1], tmp_path / "dl_state_dict_10.bin")
    accelerator, loaders = Accelerator(cpu=True), [make(catalog) for _ in range(3)]
    for loader in loaders:
        prepare_loader(accelerator, loader)
    accelerator.load_state(tmp_path)
    assert [loader.state_dict() for loader in loaders] == [*states, make(catalog).state_dict()]


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_workers_are_refused(catalog):
    dataloader = as_dataloader(make(catalog))
    in_workers = iter(DataLoader(dataloader.dataset, 4, num_workers=1))
    with pytest.raises(rg.OptionError, match="no worker processes"):
        next(in_workers)
    in_workers._shutdown_workers()
    with pytest.raises(rg.OptionError, match="loader must be"):
        as_dataloader(dataloader)
