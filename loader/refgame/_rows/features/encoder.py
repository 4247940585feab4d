"""Calls the user's model."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain

import torch
from torch import nn

from ..._errors import OptionError
from ..._features import Features
from .inspection import Inspection
from .modules import evaluating, guarding_statistics, modules_in, watching_calls

# How far two runs of one model may differ. GPUs multiply float32 with 10 bits by default.
_TOLERANCE_ON_CPU = 1e-4
_TOLERANCE_ELSEWHERE = 5e-3


class Encoder:
    """Runs the model of a `Features` on the device of its weights, or else on `fallback`."""

    def __init__(self, features: Features, fallback: torch.device) -> None:
        self.features = features
        model = features.model
        self._modules = list(dict.fromkeys(modules_in(model)))
        self._has_run = False
        weights = [w for m in self._modules for w in chain(m.parameters(), m.buffers())]
        self.device = weights[0].device if weights else fallback
        self._dtypes = {weight.dtype for weight in weights} | {features.pixels.dtype}
        self._given = len(self._modules)
        """How many were known before the first run, which appends those that it finds."""

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """The features, on the host."""
        with self._running():
            try:
                output = self.features.model(images.to(self.device))
            except (RuntimeError, TypeError, ValueError) as error:
                error.add_note(
                    f"Features gave the model {images.dtype} images of shape {list(images.shape)} "
                    f"on {self.device}. Its Pixels set their size and dtype."
                )
                raise
        if not isinstance(output, torch.Tensor):
            raise OptionError(_not_one_tensor(output))
        if output.shape[:1] != images.shape[:1] or not output.numel():
            raise OptionError(
                f"the model must give a row for each of {len(images)} images; got "
                f"{list(output.shape)}. Note that squeeze() drops a batch of 1: use flatten(1)"
            )
        self._dtypes.add(output.dtype)
        dtype = self.features.dtype or output.dtype
        if output.is_floating_point() and not (dtype.is_floating_point or dtype.is_complex):
            raise OptionError(f"dtype={dtype} would cut off the fractions of {output.dtype}")
        return torch.empty(output.shape, dtype=dtype, device="cpu").copy_(output.detach())

    def agrees(self, fresh: torch.Tensor, kept: torch.Tensor) -> bool:
        """Whether the rows differ by no more than other hardware or batch sizes could explain."""
        tolerance = _TOLERANCE_ON_CPU if self.device.type == "cpu" else _TOLERANCE_ELSEWHERE
        for dtype in self._dtypes | {kept.dtype}:
            if dtype.is_floating_point:  # The coarsest type on the way limits the precision.
                tolerance = max(tolerance, 4 * torch.finfo(dtype).eps)
        fresh = fresh.reshape(len(fresh), -1).to(torch.complex128)
        kept = kept.reshape(len(kept), -1).to(torch.complex128)
        limit = tolerance * fresh.norm(dim=1)
        return bool(((fresh - kept).norm(dim=1) <= limit).all())

    def inspect(self, *others: nn.Module) -> Inspection:
        """The model as it would run now."""
        with ExitStack() as stack:
            for module in [*self._modules[: self._given], *others]:
                stack.enter_context(evaluating(module))
            return Inspection(self.features.model, *others)

    def hidden_from(self, inspection: Inspection) -> list[nn.Module]:
        """The modules with weights that the first run has called, and the inspection lacks."""
        called = self._modules[self._given :]
        return [
            module for module in called if module.state_dict() and not inspection.has_met(module)
        ]

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Puts the model in evaluation mode. The first run also finds and checks its modules."""
        with ExitStack() as stack:
            # A trainer may have set these modes, and they must not change the features.
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
            for kind in {"cpu", self.device.type}:
                stack.enter_context(torch.autocast(kind, enabled=False))
            ready = set[nn.Module]()

            def prepare(module: nn.Module) -> None:
                ready.update(module.modules())
                stack.enter_context(evaluating(module))
                if not self._has_run:
                    stack.enter_context(guarding_statistics(module))

            def adopt(module: nn.Module) -> None:
                if module not in ready:
                    self._modules.append(module)
                    self._dtypes.update(weight.dtype for weight in module.parameters())
                    prepare(module)

            for module in self._modules:
                prepare(module)
            if not self._has_run:  # Modules may also be kept in a dict, or behind other code.
                stack.enter_context(watching_calls(adopt))
            yield
        self._has_run = True


def _not_one_tensor(output: object) -> str:
    """The error's text, with a wrapper that would mend this output."""
    found = f"a {type(output).__name__}"
    choice: object = 0
    if isinstance(output, Mapping) and output:
        found += f" with {', '.join(map(repr, output))}"
        choice = "pooler_output" if "pooler_output" in output else next(iter(output))
    elif not isinstance(output, list | tuple):
        return f"the model must give one tensor; got {found}. Wrap it, as in torch.as_tensor(...)"
    return (
        f"the model must give one tensor; got {found}. Wrap it to choose one, as in "
        f"Features(lambda images: model(images)[{choice!r}], pixels)"
    )
