"""Started as one process: Lightning's own launcher starts the second."""

from itertools import islice

import lightning
import torch
from common import BATCH_SIZE, EPOCHS, FOLDER, GAMES, joined, make, numbers_of, run
from lightning.pytorch.callbacks import ModelCheckpoint

from refgame._runtime.launchers import find_launch
from refgame.adapters import as_dataloader

STEPS = -(-GAMES // (BATCH_SIZE * 2))
CUTS = (1, STEPS, STEPS + 2)
made_before_the_launch = as_dataloader(make())
fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
fabric.launch()


def with_fabric(resume=None, counts_epochs=False):
    dataloader = fabric.setup_dataloaders(as_dataloader(make()))
    state, played = {"data": dataloader, "epoch": 0}, []
    if resume:
        fabric.load(FOLDER / f"{resume}.pt", state)
    epoch = state["epoch"]
    while dataloader.loader.epoch < EPOCHS:
        if counts_epochs:
            dataloader.sampler.set_epoch(epoch)
        for batch in dataloader:
            played.append(numbers_of(batch))
            if not resume:
                fabric.save(FOLDER / f"{len(played)}.pt", state | {"epoch": epoch})
        epoch += 1
    return played


def fabric_plays_each_game_once_and_resumes_exactly():
    unbroken = with_fabric()
    assert joined(unbroken) == list(range(EPOCHS * GAMES))
    for done in CUTS:
        assert with_fabric(done) == with_fabric(done, counts_epochs=True) == unbroken[done:]


def the_ranks_share_the_node():
    assert find_launch()[1:] == (fabric.global_rank, 2, fabric.global_rank, 2)


def fabric_plays_new_games_after_a_pass_that_was_left():
    dataloader = fabric.setup_dataloaders(made_before_the_launch)
    assert len(dataloader) == STEPS

    def epoch_of_a_short_pass():
        return numbers_of(next(islice(dataloader, 1, None)))[0] // GAMES

    assert [epoch_of_a_short_pass() for _ in range(3)] == [0, 1, 2]
    dataloader.sampler.set_epoch(7)
    assert [epoch_of_a_short_pass() for _ in range(2)] == [7, 8]


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.played = torch.nn.Parameter(torch.zeros(())), []

    def training_step(self, batch, index):
        self.played.append(numbers_of(batch))
        return self.weight * batch.sender.mean()

    def validation_step(self, batch, index):
        return self.weight * batch.sender.mean()

    def predict_step(self, batch, index):
        return numbers_of(batch)

    def predict_dataloader(self):
        return as_dataloader(make())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(saver=None, **options):
    return lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=EPOCHS,
        logger=False,
        callbacks=saver,
        enable_checkpointing=bool(saver),
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )


def the_trainer_plays_each_game_once_and_resumes_exactly():
    for name, wrap in [("wrapped", as_dataloader), ("plain", lambda loader: loader)]:
        saver = ModelCheckpoint(FOLDER / name, "{step}", save_top_k=-1, every_n_train_steps=1)
        trainer(saver).fit(unbroken := Recorder(), wrap(make()), wrap(make()))
        assert joined(unbroken.played) == list(range(EPOCHS * GAMES))
        for done in CUTS:
            path = FOLDER / name / f"step={done}.ckpt"
            trainer().fit(resumed := Recorder(), wrap(make()), wrap(make()), ckpt_path=path)
            assert resumed.played == unbroken.played[done:]


def the_trainer_overfits_the_same_batches():
    model = Recorder()
    trainer(overfit_batches=2).fit(model, as_dataloader(make()), as_dataloader(make()))
    assert sorted(joined(model.played[:2])) == list(range(4 * BATCH_SIZE))
    assert model.played == model.played[:2] * EPOCHS


def the_trainer_predicts_each_game_once():
    assert joined(trainer().predict(Recorder(), as_dataloader(make()))) == list(range(GAMES))
    assert joined(trainer().predict(Recorder())) == list(range(GAMES))


run(
    the_ranks_share_the_node,
    fabric_plays_each_game_once_and_resumes_exactly,
    fabric_plays_new_games_after_a_pass_that_was_left,
    the_trainer_plays_each_game_once_and_resumes_exactly,
    the_trainer_overfits_the_same_batches,
    the_trainer_predicts_each_game_once,
)
