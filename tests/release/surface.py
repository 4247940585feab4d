"""Describes the public names and the command lines of whichever refgame is imported, as JSON."""

import argparse
import dataclasses
import importlib
import inspect
import re
import runpy
from unittest import mock

import torch

import refgame as rg
from refgame import adapters, compat, samplers, train

MODULES = ("refgame", "refgame.samplers", "refgame.train", "refgame.compat", "refgame.adapters")
COMMANDS = {"refgame": "refgame", "refgame-serve": "refgame_service"}
_NOT_CONSTRUCTED_BY_USERS = ("Catalog", "FixedGames", "GameDataLoader", "Stats")
_PROTOCOLS = ("__call__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__")


def names(loader):
    """For each public name: its parameters, or a class's bases, attributes and methods."""
    game, catalog = rg.Game(3), loader.catalog
    examples = [
        loader,
        catalog,
        train.RunFolder("unused"),
        compat.FreezeParameters([]),
        samplers.AbsentTarget(game, 0.5),
        samplers.HardDistractors(rg.Game(3, distractors="any"), torch.eye(len(catalog))),
        samplers.MixedDistractors(game, 0.5),
        samplers.SenderSeesAll(game),
        samplers.AcrossSplits(game, targets=catalog, distractors=catalog),
        samplers.SeveralTargets(game, 2),
        samplers.Pools(game),
        adapters.EggLoader(loader),
        rg.Features(torch.nn.Flatten(), rg.Pixels()),
    ]
    instances = {type(example): example for example in examples}
    dataloader = adapters.as_dataloader(loader)
    found = {
        "loader.stats": _class(type(loader.stats), loader.stats),
        "as_dataloader(loader)": _class(type(dataloader), dataloader),
    }
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            found[f"{module.__name__}.{name}"] = (
                _class(value, instances.get(value)) if inspect.isclass(value) else _function(value)
            )
    return found


def documented(described, manual):
    """Leaves out the attributes and methods that no code in the manual's text names."""
    code = re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL)
    shown = {*re.findall(r"\w+", " ".join(code)), *_PROTOCOLS}
    for entry in described.values():
        if "members" in entry:
            entry["members"] = {n: member for n, member in entry["members"].items() if n in shown}
    return described


def _class(kind, instance):
    attributes = {*dir(kind), *getattr(instance, "__dict__", ())}
    if dataclasses.is_dataclass(kind):
        attributes |= {field.name for field in dataclasses.fields(kind)}
    # What Python's own classes hand down differs between its versions.
    inherited = {name for base in kind.__mro__ if not _is_ours(base) for name in vars(base)}
    members = {}
    for name in sorted(attributes - (inherited - vars(kind).keys())):
        if not name.startswith("_") or name in _PROTOCOLS:
            value = getattr(kind, name, None)
            members[name] = _function(value) if callable(value) else {}
    described = {"members": members}
    if issubclass(kind, Exception):
        return described | {"bases": {base.__name__: True for base in kind.__mro__[1:]}}
    if kind.__name__ in _NOT_CONSTRUCTED_BY_USERS or getattr(kind, "_is_protocol", False):
        return described
    return described | _function(kind)


def _is_ours(kind):
    return kind.__module__.partition(".")[0] == "refgame"


def _function(function):
    """Positional parameters are a list, whose order counts. Keyword-only ones are a mapping."""
    positional, keywords = [], {}
    for name, parameter in inspect.signature(function).parameters.items():
        default = "required" if parameter.default is parameter.empty else _shown(parameter.default)
        if parameter.kind is parameter.KEYWORD_ONLY:
            keywords[name] = default
        elif parameter.kind is parameter.VAR_KEYWORD:
            keywords["**"] = "any"
        elif parameter.kind is parameter.VAR_POSITIONAL:
            positional.append("*")
        else:
            label = "/" if parameter.kind is parameter.POSITIONAL_ONLY else name
            positional.append(label if default == "required" else f"{label}={default}")
    return {"positional": positional, "keywords": keywords}


def _shown(default):
    # The text of a Pixels grows with its options, whose defaults are pinned with the class.
    return (
        "Pixels()" if isinstance(default, rg.Pixels) and default == rg.Pixels() else repr(default)
    )


class _Parsing(BaseException):
    """Carries a command's parser out, before the command does anything."""


def flags():
    """For each command and subcommand: its flags, and its positional arguments by their place."""

    def intercept(parser, *_, **__):
        raise _Parsing(parser)

    found = {}
    for command, module in COMMANDS.items():
        with (
            mock.patch.object(argparse.ArgumentParser, "parse_known_args", intercept),
            mock.patch("signal.signal"),
            mock.patch("sys.argv", [command]),
        ):
            try:
                runpy.run_module(module, run_name="__main__")
            except _Parsing as parsing:
                found |= _commands(command, *parsing.args)
    return found


def _commands(command, parser):
    found, place = {command: {}}, 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                found |= _commands(f"{command} {name}", subparser)
            continue
        place += not action.option_strings
        for name in action.option_strings or [f"argument {place}"]:
            found[command][name] = {
                "takes_value": action.nargs != 0,
                "required": action.required and action.nargs != "*",
                "default": _flag_default(action),
                "choices": dict.fromkeys(map(str, action.choices or ()), True),
            }
    return found


def _flag_default(action):
    """As text. A settings library keeps defaults out of the parser, and states them in the help."""
    default = action.default
    if default is argparse.SUPPRESS:
        default = (action.help or "").partition("default: ")[2].rstrip(")")
    text = str(default).removesuffix(".0")
    return None if text in ("None", "null", "False", "Ellipsis", "") else text
