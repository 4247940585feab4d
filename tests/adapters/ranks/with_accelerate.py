from itertools import islice

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.data_loader import prepare_data_loader
from common import BATCH_SIZE, EPOCHS, FOLDER, GAMES, joined, make, numbers_of, run

import refgame as rg
from refgame.adapters import as_dataloader

RANKS = Accelerator(cpu=True).num_processes
STEPS = -(-GAMES // (BATCH_SIZE * RANKS))


def train(resume=None, save=False, skip=None):
    """Gives each step's games, as `gather_for_metrics` has them, and the final weight."""
    accelerator, loader = Accelerator(cpu=True), make()
    torch.manual_seed(0)
    model = torch.nn.Linear(1, 1)
    model, optimizer, dataloader = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.01), as_dataloader(loader)
    )
    if resume:
        accelerator.load_state(FOLDER / str(resume))
    active = dataloader if skip is None else accelerator.skip_first_batches(dataloader, skip)
    played = []
    while loader.epoch < EPOCHS:
        for batch in active:
            inputs = batch.sender.mean((1, 2, 3))[:, None] + torch.rand(())
            accelerator.backward(model(inputs).square().mean())
            optimizer.step()
            optimizer.zero_grad()
            played.append(accelerator.gather_for_metrics(batch.info["number"]).tolist())
            if save:
                accelerator.save_state(FOLDER / str(len(played)))
        active = dataloader
    accelerator.wait_for_everyone()
    return played, accelerator.unwrap_model(model).weight.item()


def every_game_counts_once_and_a_state_resumes_exactly():
    unbroken, weight = train(save=True)
    assert joined(unbroken) == list(range(EPOCHS * GAMES))
    for done in (1, STEPS - 1, STEPS, STEPS + 2):
        assert train(done) == (unbroken[done:], weight)
        assert train(done, skip=done % STEPS) == (unbroken[done:], weight)
    assert train(STEPS, skip=STEPS) == (unbroken[STEPS:], weight)
    for wrong in (1, 3):
        with pytest.warns(rg.RefgameWarning, match="goes on from the state"):
            assert train(2, skip=wrong) == (unbroken[2:], weight)


def skipping_needs_no_state_and_makes_no_skipped_batch():
    accelerator, loader = Accelerator(cpu=True), make()
    dataloader = accelerator.prepare(as_dataloader(loader))
    dataloader.set_epoch(1)
    rest = accelerator.skip_first_batches(dataloader, 2)
    played = [accelerator.gather_for_metrics(batch.info["number"]).tolist() for batch in rest]
    assert joined(played) == list(range(GAMES + 2 * BATCH_SIZE * RANKS, 2 * GAMES))
    assert len(rest) == len(played) == loader.stats.batches == STEPS - 2
    assert loader.epoch == 2


def a_state_resumes_with_another_batch_size():
    accelerator = Accelerator(cpu=True)
    dataloader = accelerator.prepare(as_dataloader(make(batch_size=7)))
    accelerator.load_state(FOLDER / "1")
    played = [accelerator.gather_for_metrics(b.info["number"].tolist()) for b in dataloader]
    assert joined(played) == list(range(BATCH_SIZE * RANKS, GAMES))


def gradients_are_synchronised_at_the_end_despite_a_validation_inside():
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
    model, training, validation = accelerator.prepare(
        torch.nn.Linear(1, 1), as_dataloader(make()), as_dataloader(make())
    )
    for _ in range(2):
        synchronised = []
        for step, _ in enumerate(training, 1):
            assert len(list(islice(validation, 2))) == 2
            with accelerator.accumulate(model):
                synchronised += [step] * accelerator.sync_gradients
        assert synchronised == [*range(3, STEPS, 3), STEPS]
    assert not accelerator.gradient_state.in_dataloader


def other_settings_count_each_game_once():
    full = GAMES - GAMES % (BATCH_SIZE * RANKS)
    for settings, options, games in [
        ({"dispatch_batches": True}, {}, GAMES),
        ({"even_batches": False}, {}, GAMES),
        ({"use_seedable_sampler": True}, {}, GAMES),
        ({}, {"drop_last": True}, full),
    ]:
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**settings))
        dataloader = accelerator.prepare(accelerator.prepare(as_dataloader(make(**options))))
        played = [accelerator.gather_for_metrics(b.info["number"]).tolist() for b in dataloader]
        assert joined(played) == list(range(games))
    assert joined(map(numbers_of, as_dataloader(make()))) == list(range(GAMES))


def what_would_be_wrong_is_refused_or_pointed_out():
    split = DataLoaderConfiguration(split_batches=True)
    with pytest.raises(rg.OptionError, match="split_batches=True is not supported"):
        Accelerator(cpu=True, dataloader_config=split).prepare(as_dataloader(make()))
    accelerator, dataloader = Accelerator(cpu=True), as_dataloader(make())
    with pytest.raises(rg.OptionError, match="call skip_first_batches after prepare"):
        list(accelerator.prepare(accelerator.skip_first_batches(dataloader, 1)))
    with pytest.raises(rg.OptionError, match="shared out among the ranks, already"):
        list(prepare_data_loader(dataloader))
    dataloader = as_dataloader(make())
    assert len(dataloader) == STEPS
    with pytest.warns(rg.RefgameWarning, match="scheduler"):
        accelerator.prepare(dataloader)


run(
    every_game_counts_once_and_a_state_resumes_exactly,
    skipping_needs_no_state_and_makes_no_skipped_batch,
    a_state_resumes_with_another_batch_size,
    gradients_are_synchronised_at_the_end_despite_a_validation_inside,
    other_settings_count_each_game_once,
    what_would_be_wrong_is_refused_or_pointed_out,
)
