"""Trains two agents to communicate, and resumes if it is run again.

python examples/train.py                                  # the demo set
python examples/train.py --data my/images
python examples/train.py --data http://127.0.0.1:8000 --dataset demo
torchrun --nproc-per-node 2 examples/train.py
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import torch
from agents import SIZE, Agents
from matplotlib.figure import Figure
from torch import distributed, nn

import refgame as rg
from refgame import train

STORED_SIZE = 48
CANDIDATES = 4
AUGMENT = rg.Augment(
    stored_size=STORED_SIZE, crop=(0.6, 1), flip=0.5, contrast=0.3, saturation=0.4, hue=0.5
)
TRAINING = rg.Pixels(SIZE, mean=0.6, std=0.3, channels_last=True, augment=AUGMENT)
# The same stored images, whole.
TESTING = rg.Pixels(SIZE, mean=0.6, std=0.3, augment=rg.Augment(stored_size=STORED_SIZE))


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", default="refgame-demo/data", help="a path, or a service's URL")
    parser.add_argument(
        "--dataset", default="demo", help=f"its name, served with --pixels {STORED_SIZE}"
    )
    parser.add_argument("--out", type=Path, default="runs/agents")
    parser.add_argument("--steps", type=int, default=700)
    parser.add_argument("--validate-every", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def open_catalog(options: argparse.Namespace) -> rg.Catalog:
    if options.data.startswith(("http://", "https://")):
        return rg.Catalog.connect(options.data, options.dataset)
    if options.data == "refgame-demo/data" and not Path(options.data).exists():
        subprocess.run([sys.executable, "-m", "refgame", "demo"], check=True)
    return rg.Catalog.open(options.data)


@torch.no_grad()
def validate(agents: Agents, loader: rg.GameLoader, name: str) -> dict[str, float]:
    """The accuracy, and what is left of it when each receiver gets another game's message."""
    log = train.GameLog(loader.catalog)
    with train.evaluating(agents):
        for batch in loader:
            message = agents.speak(batch.sender)
            messages = torch.stack([message.roll(shift, 0) for shift in range(16)])
            for shift, scores in enumerate(agents.choose(messages, batch.candidates)):
                log.add(batch, scores, test=[f"{name}, shuffled" if shift else name] * len(scores))
    return {test: accuracy.mean for test, accuracy in log.accuracy(by="test").items()}


def plot(history: list[dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name in list(history[0])[1:]:
        steps = [row["step"] for row in history]
        values = [row[name] for row in history]
        axes.plot(steps, values, ":" if "shuffled" in name else "-", label=name)
    axes.axhline(1 / CANDIDATES, color="gray", linewidth=0.5)
    axes.set(xlabel="step", ylabel="accuracy", ylim=(0, 1))
    axes.legend(fontsize="small")
    figure.savefig(path)


def main(options: argparse.Namespace) -> None:
    catalog = open_catalog(options)
    seen, new_classes = catalog.splits["all"].split(classes=CANDIDATES)
    training, new_instances = seen.split(instances=0.2)
    # Without sketches, the sender sees another photo of the target's class.
    game = rg.Game(
        CANDIDATES, match="instance" if len(catalog.items("sketch")) else "other_instance"
    )
    loader = rg.GameLoader(
        training, game, options.batch_size, pixels=TRAINING, seed=options.seed, drop_last=True
    )
    tests = {
        name: rg.GameLoader(part, rg.FixedGames.sample(part, game, 512), 128, pixels=TESTING)
        for name, part in (("new instances", new_instances), ("new classes", new_classes))
    }

    if loader.device.type == "cuda":
        torch.cuda.set_device(loader.device)
    if loader.world_size > 1:
        distributed.init_process_group("nccl" if loader.device.type == "cuda" else "gloo")
    train.seed_everything(options.seed + loader.rank)
    agents = Agents().to(loader.device)
    optimizer = train.make_optimizer(agents, lr=4e-3)
    schedule = train.Schedule(optimizer, warmup=30, decay=0.03 ** (1 / options.steps))
    run = train.RunFolder(options.out, options)
    saved = run.resume(agents=agents, optimizer=optimizer, schedule=schedule, loader=loader)
    step, history = (saved["step"], saved["history"]) if saved else (0, [])
    model = nn.parallel.DistributedDataParallel(agents) if loader.world_size > 1 else agents

    began = time.perf_counter()
    averages = train.Averages()
    progress = train.ProgressLine(averages, options.steps)
    while step < options.steps:
        for image, target, candidates, _ in loader:
            scores = model(image, candidates)
            loss = nn.functional.cross_entropy(scores, target)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
            averages.update(loss=loss, training=scores.argmax(1) == target)
            step += 1
            progress(step)

            if step % options.validate_every == 0 or step == options.steps:
                row = {"step": step, "training": averages.compute(across_ranks=True)["training"]}
                for name, test in tests.items():
                    row |= validate(agents, test, name)
                history.append(row)
                averages.reset()
                parts = {"optimizer": optimizer, "schedule": schedule, "loader": loader}
                run.save(step, score=row["new instances"], agents=agents, history=history, **parts)
            if step == options.steps:
                break

    if loader.rank == 0:
        plot(history, options.out / "curve.png")
        for name, accuracy in list(history[-1].items())[1:]:
            print(f"{name:<26}{accuracy:.1%}")
        waiting = loader.stats.wait_seconds / (time.perf_counter() - began)
        print(f"{'waiting for data':<26}{waiting:.1%} of the time")
    if loader.world_size > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main(read_options())
