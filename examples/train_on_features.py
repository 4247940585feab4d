"""Two agents play sketch to photo on a frozen encoder's features, which are computed only once."""

import argparse
from pathlib import Path

import torch
from linear_agents import LinearAgents, topographic_similarity

import refgame as rg
from refgame.train import GameLog

GAME = rg.Game(4, sender="sketch", receiver="photo")


def open_encoder(name: str, device: str) -> rg.Features:
    if Path(name).is_file():
        pixels = rg.Pixels(224, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
        return rg.Features(torch.load(name, device, weights_only=False), pixels)
    import timm

    model = timm.create_model(name, pretrained=True, num_classes=0).to(device)
    return rg.Features(model, rg.Pixels.from_config(model.pretrained_cfg))


@torch.no_grad()
def report(agents: LinearAgents, part: rg.Catalog, features: rg.Features, column: str) -> str:
    batch = rg.GameLoader(part, GAME, 2048, games=2048, pixels=features).batch(0)
    message = agents.speak(batch.sender)
    log, control = GameLog(part), GameLog(part)
    log.add(batch, agents.choose(message, batch.candidates))
    control.add(batch, agents.choose(message[torch.randperm(len(message))], batch.candidates))
    items = part.items("sketch")
    items = items[:: 1 + len(items) // 1000]  # All pairs of these are compared.
    sketches = part.load(features, items)
    meanings = torch.as_tensor(part.columns[column][items]) if column else sketches
    similarity = topographic_similarity(agents.speak(sketches), meanings)
    scores = f"{log.accuracy()}, shuffled {control.accuracy()}"
    return f"{scores}, topographic similarity {similarity:.2f}"


def main(options: argparse.Namespace) -> None:
    torch.manual_seed(options.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    features = open_encoder(options.encoder, device)
    catalog = rg.Catalog.open(options.data).splits["all"]
    seen, new_classes = catalog.split(classes=4, seed=options.seed)
    training, new_instances = seen.split(instances=0.2, seed=options.seed)
    games = 32 * options.steps
    loader = rg.GameLoader(training, GAME, 32, games=games, pixels=features, seed=options.seed)

    agents = LinearAgents(width=loader.batch(0).sender[0].numel()).to(device)
    optimizer = torch.optim.Adam(agents.parameters(), lr=3e-3)
    for sketch, target, photos, _ in loader:
        loss = torch.nn.functional.cross_entropy(agents(sketch, photos), target)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()

    agents.eval()
    print("new instances:", report(agents, new_instances, features, options.column))
    print("new classes:  ", report(agents, new_classes, features, options.column))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="refgame-demo/data", help="photos and their sketches")
    parser.add_argument("--encoder", default="resnet18.a1_in1k", help="timm's, or a saved module")
    parser.add_argument("--column", help="numbers to compare messages with; default: the features")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    main(parser.parse_args())
