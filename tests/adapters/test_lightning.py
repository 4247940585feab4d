import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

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


def fit(catalog, validate, saver=None, resume=None, **limits):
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
    trainer.fit(model, make(catalog, 8), make(catalog, 8) if validate else None, ckpt_path=resume)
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
