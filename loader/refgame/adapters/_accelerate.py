"""Loaders for Hugging Face's Accelerate, and for its `Trainer`, which is built on that."""

from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch

from .._errors import OptionError
from .._loader.batch import Batch
from .._loader.loader import GameLoader
from ._dataloader import as_dataloader

_UNSUPPORTED = ("split_batches", "dispatch_batches", "use_stateful_dataloader")
_NO_COUNT = -2
"""Accelerate adds one to it after a pass, and it must stay below 0."""
_LOADERS_PREPARED: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def prepare_loader(accelerator: Any, loader: GameLoader) -> Any:
    """Does `accelerator.prepare`, and puts the loader's position into `save_state`'s checkpoints.

    Example:
        from accelerate import Accelerator
        from refgame import adapters

        loader = rg.GameLoader(rg.Catalog.open("refgame-demo/data"), rg.Game(4), 32)
        dataloader = adapters.prepare_loader(Accelerator(), loader)
    """
    prepared = _prepared(accelerator, as_dataloader(loader))
    number = _LOADERS_PREPARED.get(accelerator, 0)
    _LOADERS_PREPARED[accelerator] = number + 1
    name = f"dl_state_dict_{number}.bin" if number else "dl_state_dict.bin"

    def save(_models: object, _weights: object, folder: str) -> None:
        accelerator.save(loader.state_dict(), Path(folder, name))

    def load(_models: object, folder: str) -> None:
        # Accelerate's own numbers for such files have gaps, for loaders without a state.
        files = sorted(Path(folder).glob("dl_state_dict*.bin"), key=lambda f: (len(f.name), f))
        if number < len(files):  # Otherwise, it was prepared after the checkpoint.
            loader.load_state_dict(torch.load(files[number], weights_only=True))

    accelerator.register_save_state_pre_hook(save)
    accelerator.register_load_state_pre_hook(load)
    return prepared


def _prepared(accelerator: Any, dataloader: Any) -> Any:
    for name in _UNSUPPORTED:
        if getattr(accelerator, name):
            raise OptionError(
                f"leave out {name}=True: each rank makes its own batches of the GameLoader's "
                "batch_size, and the loader has its own state"
            )
    prepared = accelerator.prepare(dataloader)
    # Ranks that hold one copy of a model between them are one shard.
    dataloader.dataset.shards = prepared.total_batch_size // dataloader.batch_size
    # Accelerate calls `set_epoch` with its own count, which knows of no resume and no pass that
    # was left early. So that count is wiped, and only what the user sets gets through.
    dataloader.batch_sampler.on_pass = partial(prepared.set_epoch, _NO_COUNT)
    prepared.set_epoch(_NO_COUNT)
    return prepared


class GameTrainerMixin:
    """Lets a `transformers.Trainer` take `GameLoader`s as its data sets.

    The model is called with a `Batch`'s fields as keywords, and `target` is its label.

    Example:
        import transformers
        from refgame import adapters

        class GameTrainer(adapters.GameTrainerMixin, transformers.Trainer):
            pass
    """

    accelerator: Any
    args: Any
    train_dataset: Any
    eval_dataset: Any
    label_names: list[str]

    def get_train_dataloader(self) -> Any:
        return self._games_of(self.train_dataset, "per_device_train_batch_size")

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        if isinstance(eval_dataset, str):
            eval_dataset = self.eval_dataset[eval_dataset]
        return self.get_test_dataloader(self.eval_dataset if eval_dataset is None else eval_dataset)

    def get_test_dataloader(self, test_dataset: GameLoader) -> Any:
        self.label_names = self.label_names or ["target"]
        return self._games_of(test_dataset, "per_device_eval_batch_size")

    def _games_of(self, loader: GameLoader, size_option: str) -> Any:
        dataloader = as_dataloader(loader)
        # The trainer weights each batch's loss by its own option.
        if getattr(self.args, size_option) != loader.batch_size:
            raise OptionError(f"set {size_option}={loader.batch_size}, the loader's batch_size")
        dataloader.collate_fn = Batch._asdict
        loader.set_epoch(0)  # Each evaluation plays the same games. Training sets its own epochs.
        return _prepared(self.accelerator, dataloader)
