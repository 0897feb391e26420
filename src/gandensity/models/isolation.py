"""Runs a user's model in eval mode without changing it."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

Model = Callable[..., Any]


def owner_of(model: Model) -> nn.Module | None:
    """The module itself, or the one that a bound method such as `vae.decode` belongs to."""
    candidate = model if isinstance(model, nn.Module) else getattr(model, "__self__", None)
    return candidate if isinstance(candidate, nn.Module) else None


def tensors_of(module: nn.Module) -> Iterator[Tensor]:
    return itertools.chain(module.parameters(), module.buffers())


def private_copy(model: Model, device: torch.device, dtype: torch.dtype | None) -> Model:
    """A frozen copy in eval mode. Functions, and modules that cannot be copied, come back as they are.

    Parameters that need no conversion share memory with the original, so the copy is cheap. Nothing
    may write to them in place.
    """
    owner = owner_of(model)
    if owner is None:
        return model

    def convert(tensor: Tensor, clone: bool) -> Tensor:
        target = dtype if tensor.is_floating_point() else None
        return tensor.detach().to(device=device, dtype=target, copy=clone or tensor.is_inference())

    # deepcopy refuses tensors with a history, which weight_norm leaves as plain attributes.
    attributes = (value for part in owner.modules() for value in vars(part).values() if isinstance(value, Tensor))
    memo: dict[int, Any] = {id(t): convert(t, clone=True) for t in itertools.chain(owner.buffers(), attributes)}
    memo |= {id(p): nn.Parameter(convert(p, clone=False), requires_grad=False) for p in owner.parameters()}
    try:
        duplicate = copy.deepcopy(model, memo)
    except (TypeError, RuntimeError):
        return model
    module = owner_of(duplicate)
    assert module is not None
    module.to(device=device, dtype=dtype)  # TorchScript modules copy themselves, ignoring the memo
    with suppress(NotImplementedError):  # an exported program's mode is fixed
        module.eval()
    return duplicate


@contextmanager
def finding_modules() -> Iterator[set[nn.Module]]:
    """Collects every module called inside the block, and holds each in eval mode until the block ends.

    This reaches the modules that a plain function calls, which no copy can.
    """
    found: set[nn.Module] = set()
    switched: list[nn.Module] = []

    def note(module: nn.Module, _: object) -> None:
        for part in module.modules():
            found.add(part)
            if part.training:
                switched.append(part)
                part.training = False

    handle = nn.modules.module.register_module_forward_pre_hook(note)
    try:
        yield found
    finally:
        handle.remove()
        for module in switched:
            module.training = True


@contextmanager
def in_eval_mode(modules: Iterable[nn.Module]) -> Iterator[None]:
    switched = [module for module in modules if module.training]
    for module in switched:
        module.training = False
    try:
        yield
    finally:
        for module in switched:
            module.training = True


@contextmanager
def own_autograd() -> Iterator[None]:
    """Undoes a caller's `no_grad`, `inference_mode` or autocast, which would break or blur our gradients."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda" if torch.cuda.is_available() else "cpu", enabled=False),
    ):
        yield
