import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import refgame as rg
from refgame.adapters import as_dataloader
from support.playing import games_of, make

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:.*LeafSpec")


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.played = {}

    def training_step(self, batch, index):
        self.played[self.global_step] = games_of(batch)
        return self.weight * batch.sender.mean()

    def validation_step(self, batch, index):
        return self.weight * batch.sender.mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(catalog, validate, saver=None, resume=None, wrap=lambda loader: loader, **limits):
    model, quiet = Recorder(), {"enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        logger=False,
        callbacks=saver,
        enable_checkpointing=bool(saver),
        **quiet,
        **limits,
    )
    validation = make(catalog, 8) if validate else None
    trainer.fit(model, wrap(make(catalog, 8)), validation, ckpt_path=resume)
    return model.played


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {"every_n_epochs": 1}], ids=str)
def test_every_checkpoint_resumes_with_the_same_games(catalog, tmp_path, validate, when):
    unbroken = fit(catalog, validate, ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when))
    loader = make(catalog, 8)
    assert list(unbroken.values()) == [games_of(batch) for _ in range(3) for batch in loader]
    checkpoints = sorted(tmp_path.iterdir())
    assert len(checkpoints) in (3, 9)
    for checkpoint in checkpoints:
        done = int(checkpoint.stem.removeprefix("step="))
        expected = {step: games for step, games in unbroken.items() if step >= done}
        assert fit(catalog, validate, resume=checkpoint) == expected, checkpoint.name


@pytest.mark.parametrize("steps", [1, 2])
def test_short_epochs_skip_none_and_resume(catalog, tmp_path, steps):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)
    played = fit(catalog, True, saver, limit_train_batches=steps)
    loader = make(catalog, 8)
    batches = [loader.batch(step, epoch=epoch) for epoch in range(3) for step in range(steps)]
    assert list(played.values()) == list(map(games_of, batches))
    resumed = fit(catalog, True, resume=tmp_path / f"step={steps}.ckpt", limit_train_batches=steps)
    assert list(resumed.values()) == list(played.values())[steps:]


def test_overfitting_plays_the_same_batches_in_each_epoch(catalog):
    played = fit(catalog, False, wrap=as_dataloader, overfit_batches=2)
    loader = make(catalog, 8)
    assert list(played.values()) == [games_of(loader.batch(step)) for step in (0, 1)] * 3


def test_records_are_new_in_each_epoch_and_after_a_resume(catalog, tmp_path):
    games = rg.GameDataset(catalog, rg.Game(3), games=4, images=None)

    class OnRecords(Recorder):
        def train_dataloader(self):
            games.set_epoch(self.current_epoch)
            return torch.utils.data.DataLoader(games, 4, collate_fn=list)

        def training_step(self, records):
            self.played[self.current_epoch] = records
            return self.weight * 1

    played = {}
    for epochs, resume in [(2, None), (4, tmp_path / "last.ckpt")]:
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=epochs,
            barebones=True,
            reload_dataloaders_every_n_epochs=1,
        )
        trainer.fit(model := OnRecords(), ckpt_path=resume)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        played |= model.played
    for epoch in range(4):
        games.set_epoch(epoch)
        assert played[epoch] == list(games)
