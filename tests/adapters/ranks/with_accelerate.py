from itertools import islice

import pytest
import torch
import transformers
from accelerate import Accelerator, DataLoaderConfiguration
from common import (
    BATCH_SIZE,
    CATALOG,
    EPOCHS,
    FOLDER,
    GAMES,
    Numbered,
    from_all_ranks,
    joined,
    make,
    numbers_of,
    run,
)
from torch.distributed.device_mesh import init_device_mesh

import refgame as rg
from refgame.adapters import GameTrainerMixin, as_dataloader, prepare_loader

RANKS = Accelerator(cpu=True).num_processes
STEPS = -(-GAMES // (BATCH_SIZE * RANKS))


def train(resume=None, counts_epochs=False):
    """Gives each step's games, and the final weight."""
    accelerator, loader = Accelerator(cpu=True), make()
    torch.manual_seed(0)
    model = torch.nn.Linear(1, 1)
    model, optimizer, dataloader = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.01), prepare_loader(accelerator, loader)
    )
    if resume:
        accelerator.load_state(FOLDER / str(resume))
    played = []
    for epoch in range((resume - 1) // STEPS if counts_epochs else loader.epoch, EPOCHS):
        if counts_epochs:
            dataloader.set_epoch(epoch)
        for batch in dataloader:
            inputs = batch.sender.mean((1, 2, 3))[:, None] + torch.rand(())
            accelerator.backward(model(inputs).square().mean())
            optimizer.step()
            optimizer.zero_grad()
            played.append(accelerator.gather_for_metrics(batch.info["number"]).tolist())
            if not resume:
                assert numbers_of(batch) == played[-1]
                accelerator.save_state(FOLDER / str(len(played)))
    accelerator.wait_for_everyone()
    return played, accelerator.unwrap_model(model).weight.item()


def every_game_counts_once_and_a_state_resumes_exactly():
    unbroken, weight = train()
    assert joined(unbroken) == list(range(EPOCHS * GAMES))
    for done in (STEPS - 1, STEPS, STEPS + 2):
        assert train(done) == train(done, counts_epochs=True) == (unbroken[done:], weight)


def skipping_needs_no_state_and_makes_no_skipped_batch():
    accelerator, loader = Accelerator(cpu=True), make()
    dataloader = prepare_loader(accelerator, loader)
    dataloader.set_epoch(1)
    rest = accelerator.skip_first_batches(dataloader, 2)
    played = [accelerator.gather_for_metrics(batch.info["number"]).tolist() for batch in rest]
    assert joined(played) == list(range(GAMES + 2 * BATCH_SIZE * RANKS, 2 * GAMES))
    assert len(rest) == len(played) == loader.stats.batches == STEPS - 2
    assert [numbers_of(next(islice(dataloader, 2, None)))[0] // GAMES for _ in range(2)] == [2, 3]


def a_state_resumes_with_another_batch_size():
    accelerator = Accelerator(cpu=True)
    dataloader = prepare_loader(accelerator, make(batch_size=7))
    accelerator.load_state(FOLDER / "1")
    with pytest.raises(rg.OptionError, match="skip_first_batches would skip"):
        list(accelerator.skip_first_batches(dataloader, 1))
    played = [accelerator.gather_for_metrics(b.info["number"].tolist()) for b in dataloader]
    assert joined(played) == list(range(BATCH_SIZE * RANKS, GAMES))


def gradients_are_synchronised_at_the_end_despite_a_validation_inside():
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
    model = accelerator.prepare(torch.nn.Linear(1, 1))
    training = prepare_loader(accelerator, make())
    validation = prepare_loader(accelerator, make(batch_size=GAMES))
    synchronised = []
    for step, _ in enumerate(training, 1):
        assert len(list(validation)) == 1
        with accelerator.accumulate(model):
            synchronised += [step] * accelerator.sync_gradients
    assert synchronised == [*range(3, STEPS, 3), STEPS]


def other_settings_count_each_game_once_or_are_refused():
    def accelerator(**settings):
        return Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**settings))

    uneven = prepare_loader(accelerator(even_batches=False), make())
    assert joined(map(numbers_of, uneven)) == list(range(GAMES))
    full = prepare_loader(accelerator(), make(drop_last=True))
    assert joined(map(numbers_of, full)) == list(range(GAMES - GAMES % (BATCH_SIZE * RANKS)))
    with pytest.raises(rg.OptionError, match="leave out split_batches=True"):
        prepare_loader(accelerator(split_batches=True), make())
    plain = accelerator().prepare(as_dataloader(make()))
    with pytest.warns(rg.RefgameWarning, match="prepare_loader"):
        assert joined(map(numbers_of, [*plain, *plain])) == list(range(2 * GAMES))


def ranks_that_share_a_model_play_the_same_games():
    class TensorParallel(Accelerator):  # Accelerate makes such a mesh itself only on GPUs.
        torch_device_mesh = init_device_mesh("cpu", (RANKS,), mesh_dim_names=("tp",))

    dataloader = prepare_loader(TensorParallel(cpu=True), make())
    assert joined(batch.info["number"].tolist() for batch in dataloader) == list(range(GAMES))


class Listener(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.played = torch.nn.Parameter(torch.ones(())), []

    def forward(self, sender, target, candidates, info):
        if self.training:
            self.played.append(joined(from_all_ranks(info["number"][info["valid"]].tolist())))
        return {"loss": (self.weight * sender.mean()).square(), "numbers": info["number"]}


class GameTrainer(GameTrainerMixin, transformers.Trainer):
    pass


def arguments(**options):
    sizes = {"per_device_train_batch_size": BATCH_SIZE, "per_device_eval_batch_size": BATCH_SIZE}
    quiet = {"disable_tqdm": True, "report_to": "none", "use_cpu": True}
    return transformers.TrainingArguments(
        FOLDER / "trainer", num_train_epochs=EPOCHS, **sizes, **quiet, **options
    )


def the_trainer_trains_evaluates_and_resumes():
    def fit(resume=None):
        model, evaluated = Listener(), []
        trainer = GameTrainer(
            model,
            arguments(
                gradient_accumulation_steps=2,
                eval_strategy="epoch",
                save_strategy="no" if resume else "steps",
                save_steps=2,
            ),
            train_dataset=make(),
            eval_dataset=make(),
            compute_metrics=lambda seen: evaluated.append(seen.predictions.tolist()) or {},
        )
        trainer.train(resume and str(FOLDER / "trainer" / f"checkpoint-{resume}"))
        assert evaluated[-2:] == [list(range(GAMES))] * 2
        assert "eval_loss" in trainer.state.log_history[-2]
        return model.played, model.weight.item()

    unbroken, weight = fit()
    assert joined(unbroken) == list(range(EPOCHS * GAMES))
    updates = -(-STEPS // 2)
    assert fit(updates) == (unbroken[STEPS:], weight)
    assert fit(updates + 2) == (unbroken[STEPS + 4 :], weight)


def records_are_new_in_each_epoch():
    def records():
        return rg.GameDataset(CATALOG, Numbered(), games=GAMES, images=None)

    def collate(records):
        numbers = torch.tensor([record["number"] for record in records])
        info = {"number": numbers, "valid": numbers >= 0}
        return {"sender": numbers * 0.0, "target": None, "candidates": None, "info": info}

    model = Listener()
    options = {"save_strategy": "no", "remove_unused_columns": False}
    transformers.Trainer(
        model, arguments(train_sampling_strategy="sequential", **options), collate, records()
    ).train()
    assert set(joined(model.played)) == set(range(EPOCHS * GAMES))

    shuffled = torch.utils.data.DataLoader(records(), 8, shuffle=True, collate_fn=list)
    dataloader = Accelerator(cpu=True).prepare(shuffled)
    for epoch in range(2):
        assert {record["number"] // GAMES for record in joined(dataloader)} == {epoch}


run(
    every_game_counts_once_and_a_state_resumes_exactly,
    skipping_needs_no_state_and_makes_no_skipped_batch,
    a_state_resumes_with_another_batch_size,
    gradients_are_synchronised_at_the_end_despite_a_validation_inside,
    other_settings_count_each_game_once_or_are_refused,
    ranks_that_share_a_model_play_the_same_games,
    the_trainer_trains_evaluates_and_resumes,
    records_are_new_in_each_epoch,
)
