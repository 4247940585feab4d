"""A vision-language model learns with GRPO to pick the photo that a message describes.

It needs `pip install trl torchvision`, and takes any model that TRL can train on images.
"""

import argparse
from functools import partial
from typing import Any

import torch
from trl import GRPOConfig, GRPOTrainer

import refgame as rg

QUESTION = "Which of these {count} images shows this: {message}? Answer with its number alone."


def as_prompt(classes: list[str], column: str | None, record: dict[str, Any]) -> dict[str, Any]:
    photos = record["candidates"]
    for photo in photos:
        photo.thumbnail((512, 512))
    message = record[f"sender_{column}"] if column else classes[record["sender_class"]]
    question = QUESTION.format(count=len(photos), message=message)
    return {
        "prompt": [{"role": "user", "content": question}],
        "images": photos,
        "answer": str(record["target"] + 1),
    }


def picked_the_target(completions: list[Any], answer: list[str], **_: Any) -> list[float]:
    said = (completion[0]["content"].strip(" .\n") for completion in completions)
    return [float(text == right) for text, right in zip(said, answer, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hub, or a folder")
    parser.add_argument("data", help="anything that Catalog.open takes")
    parser.add_argument("--column", help="holds the messages; default: the class's name")
    parser.add_argument("--candidates", type=int, default=4)
    parser.add_argument("--copies", type=int, default=8, help="answers that GRPO compares")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--out", default="runs/listener")
    options = parser.parse_args()

    catalog = rg.Catalog.open(options.data)
    train, _ = catalog.split(instances=0.1)
    games = rg.GameDataset(
        train,
        rg.Game(options.candidates, sender="photo"),
        games=options.steps * max(1, torch.cuda.device_count()),  # A new game for each step.
        columns=[options.column] if options.column else [],
        transform=partial(as_prompt, train.classes, options.column),
    )
    settings = GRPOConfig(
        options.out,
        num_generations=options.copies,
        per_device_train_batch_size=options.copies,
        max_completion_length=4,
        max_steps=options.steps,
        logging_steps=1,
        bf16=torch.cuda.is_available(),
    )
    trainer = GRPOTrainer(options.model, picked_the_target, settings, games.to_huggingface())
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
