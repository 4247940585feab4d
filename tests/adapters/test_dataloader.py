import pickle
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import DataLoader

import refgame as rg
from refgame._loader.schedule import Schedule
from refgame.adapters import as_dataloader
from support.helpers import assert_same_batches, finish, start, start_torchrun
from support.playing import make

SCRIPTS = Path(__file__).parent / "ranks"


def test_accelerate_on_two_ranks(paired_root, tmp_path):
    output, errors = finish(
        start_torchrun(2, SCRIPTS / "with_accelerate.py", paired_root, tmp_path)
    )
    assert "6 checks passed on 2 ranks" in output, errors


def test_fabric_and_the_trainer_on_two_ranks(paired_root, tmp_path):
    command = [sys.executable, SCRIPTS / "with_lightning.py", paired_root, tmp_path]
    output, errors = finish(start(command, {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}))
    assert "5 checks passed on 2 ranks" in output, errors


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


def test_its_sampler_has_the_ranks_games(catalog):
    sampler = as_dataloader(make(catalog, rank=1, world_size=2)).sampler
    assert list(sampler) == [4, 5, 6, 7, 12, 13, 14, 15, 19, 20, 21]
    assert (len(sampler), sampler.rank, sampler.num_replicas) == (11, 1, 2)


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_for_accelerate_all_padding_follows_all_games(ranks):
    for games in range(1, 4 * ranks):
        steps = [
            Schedule(games, 4, False, r, ranks, pads_last_ranks=True).steps(0, 1)
            for r in range(ranks)
        ]
        numbers, valid = np.concatenate(steps, axis=2)[:, 0]
        assert numbers[:games].tolist() == list(range(games))
        assert numbers.max() < games
        assert valid.tolist() == [place < games for place in range(len(valid))]


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_workers_and_other_dataloaders_are_refused(catalog):
    dataloader = as_dataloader(make(catalog))
    with pytest.raises(rg.OptionError, match="cannot go into another DataLoader"):
        next(iter(DataLoader(dataloader.dataset, 4, sampler=dataloader.sampler)))
    in_workers = iter(
        DataLoader(dataloader.dataset, batch_sampler=dataloader.batch_sampler, num_workers=1)
    )
    with pytest.raises(rg.OptionError, match="no worker processes"):
        next(in_workers)
    in_workers._shutdown_workers()
    dataloader.num_workers = 2
    with pytest.raises(rg.OptionError, match="no worker processes"):
        iter(dataloader)
    with pytest.raises(rg.OptionError, match="loader must be"):
        as_dataloader(dataloader)
