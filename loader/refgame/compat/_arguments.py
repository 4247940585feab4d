"""The training scripts' command line, and the device that it asks for."""

import argparse
import os
from collections.abc import Sequence
from typing import Any

import torch

from .._errors import BackendError
from .._kernels.devices.choose import current_gpu
from .._runtime.buffers import CPU
from ..train import seed_everything

_PROJECT = "../visual_communication_II"
# A flag's type is that of its default.
_FLAGS: dict[str, tuple[object, str]] = {
    "split_root": (f"{_PROJECT}/data/same_cate_mul_image300", "the folder of the data splits"),
    "category_list": (f"{_PROJECT}/data/category.txt", "the file that lists the classes"),
    "data_root": ("../synthesizing_human_like_sketches/output/", "the folder of the images"),
    "sender_path": (f"{_PROJECT}/signal_game/pretrained/actor.pkl", "the pretrained sender"),
    "resume_path": (None, "a checkpoint to resume from"),
    "setting": ("complete", "the variant of the game"),
    "offline_test": (0, "1 to test without training"),
    "cuda": (1, "1 for the GPU, 0 for the CPU"),
    "max_step": (7, "the most turns of drawing in a game"),
    "num_stroke": (5, "the strokes in a turn"),
    "sender_decay": (0.95, "how the sender's learning rate decays"),
    "receiver_decay": (0.95, "how the receiver's learning rate decays"),
    "sender_fixed": (0, "1 to leave the sender untrained"),
    "sender_add_noise": (0, "1 to perturb the sender's strokes"),
    "sender_fix_resnet": (0, "1 to freeze the sender's ResNet"),
    "sender_fix_norm": (1, "1 to freeze the sender's normalisation layers"),
    "start_step": (0, "the step to count from"),
    "validate_episode": (32, "the games in a validation"),
    "step_cost": (0, "the penalty for each turn"),
    "discount": (0.9, "the discount on later rewards"),
    "lambda_": (0.95, "the weight of longer horizons in the return"),
    "lr": (0.0001, "the learning rate"),
    "value_lr": (0.0001, "the value network's learning rate"),
    "receiver_lr": (0.0001, "the receiver's learning rate"),
    "sender_lr": (0.0001, "the sender's learning rate"),
    "lr_decay_start": (2000, "the step at which learning rates begin to decay"),
    "lr_decay_every": (1000, "the steps between decays"),
    "opti": ("adam", "the optimizer"),
    "beta1": (0.9, "Adam's first beta"),
    "beta2": (0.999, "Adam's second beta"),
    "outf": ("./output_retrieve_sketch1/", "where results go; '.' means $SLURM_JOB_DIR if set"),
    "exp": ("change_game_size_4_test", "the experiment's name"),
    "log_outf": ("train_log_dreamer", "where logs go"),
    "manualSeed": (10, "the seed of all random generators"),
    "game_size": (4, "the images in a game: the candidates and the sender's"),
    "batch_size": (8, "the games in a batch"),
    "n_games": (50000, "the length of training"),
    "grad_clip": (0, "1 to clip gradients"),
}


def parse_arguments(args: Sequence[str] | None = None) -> argparse.Namespace:
    """Reads the flags, and seeds Python's, NumPy's and torch's generators."""
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    for name, (default, meaning) in _FLAGS.items():
        kind = str if default is None else type(default)
        parser.add_argument(f"--{name}", type=kind, default=default, help=meaning)
    opt = parser.parse_args(args)

    if opt.outf == ".":
        opt.outf = os.environ.get("SLURM_JOB_DIR", opt.outf)
    if "SLURM_JOB_ID" in os.environ:
        opt.job_id = os.environ["SLURM_JOB_ID"]
    seed_everything(opt.manualSeed)
    if opt.cuda:
        torch.backends.cudnn.benchmark = True
    return opt


def device_of(opt: Any) -> torch.device:
    if not opt.cuda:
        return CPU
    gpu = current_gpu()
    if gpu is None:
        raise BackendError(f"opt.cuda is {opt.cuda}, but torch finds no CUDA device: pass --cuda 0")
    return gpu
