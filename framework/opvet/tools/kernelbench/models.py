"""Builds the two models, and gives them the same weights."""

import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)
Weights = dict[str, torch.Tensor]


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 (the files draw from the global generator)
    torch.manual_seed(seed)


class Placement(NamedTuple):
    device: torch.device
    dtype: torch.dtype | None  # None leaves the types as they are

    def of(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(self.device, self.dtype if self.dtype and value.is_floating_point() else value.dtype)


def _attributes(model: nn.Module) -> Iterator[tuple[str, nn.Module, str, torch.Tensor]]:
    """Tensors that are neither parameters nor buffers, such as a recurrent layer's first state."""
    for prefix, module in model.named_modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, torch.Tensor):
                yield f"{prefix}.{name}".lstrip("."), module, name, value


def has_batch_statistics(model: nn.Module) -> bool:
    return any(getattr(module, "track_running_stats", False) for module in model.modules())


class Side:
    """One of the two models, without dropout. Every call starts from the same state."""

    def __init__(self, model: nn.Module, placement: Placement, *, is_training: bool) -> None:
        self.model = model.to(placement.device, placement.dtype).train(is_training)
        for _, module, name, value in _attributes(model):
            setattr(module, name, placement.of(value))
        for module in model.modules():
            if isinstance(module, _DROPOUTS):
                module.p = 0.0
            elif isinstance(module, nn.RNNBase | nn.MultiheadAttention):
                module.dropout = 0.0
                module.train(is_training or isinstance(module, nn.RNNBase))  # cuDNN has no backward otherwise
        self._attributes = list(_attributes(model))
        self.parameters: Weights = dict(model.named_parameters())
        others = {path: value for path, _, _, value in self._attributes}
        self.tensors: Weights = {**self.parameters, **dict(model.named_buffers()), **others}
        self.built: Weights = {name: x.detach().clone() for name, x in self.tensors.items()}

    def load(self, values: Weights, names: Iterable[str] | None = None) -> None:
        """Sets the tensors with those names, or all. Those that `values` lacks are as they were built."""
        for name in self.tensors if names is None else names:
            x, value = self.tensors[name], values.get(name, self.built[name])
            if not torch.equal(x, value):  # or a mask that is an expanded view would refuse
                x.detach().copy_(value)

    def __call__(self, *inputs: Any, weights: Weights | None = None) -> Any:
        for _, module, name, value in self._attributes:
            setattr(module, name, value)
        return torch.func.functional_call(self.model, weights, inputs) if weights else self.model(*inputs)


class Pairing(NamedTuple):
    names: dict[str, str]  # the kernel's for the reference's, where one can be copied to the other
    rearranged: list[str]  # the reference's tensors that the kernel has in another layout
    missing: list[str]  # the reference's parameters that the kernel has no counterpart of


def paired(reference: Side, kernel: Side) -> Pairing:
    """Both were built from one seed, so equal values tell more than names do. Failing both, the order decides."""
    left, right = dict(reference.built), dict(kernel.built)

    def take(matches: Callable[[str, str], bool]) -> dict[str, str]:
        found = {}
        for ours in list(left):
            if (theirs := next((name for name in right if matches(ours, name)), None)) is not None:
                found[ours] = theirs
                del left[ours], right[theirs]
        return found

    def fits(ours: str, theirs: str) -> bool:
        x, y = left[ours], right[theirs]
        is_same_kind = x.is_floating_point() == y.is_floating_point()
        return is_same_kind and [size for size in x.shape if size != 1] == [size for size in y.shape if size != 1]

    def equals(ours: str, theirs: str) -> bool:
        return fits(ours, theirs) and torch.equal(left[ours].flatten().to(right[theirs]), right[theirs].flatten())

    def is_rearranged(ours: str, theirs: str) -> bool:
        x, y = left[ours].to(right[theirs]).flatten(), right[theirs].flatten()
        return x.numel() == y.numel() and not is_constant(x) and torch.equal(x.sort().values, y.sort().values)

    def is_same_role(ours: str, theirs: str) -> bool:
        return (ours in reference.parameters) == (theirs in kernel.parameters)

    names = take(lambda ours, theirs: ours == theirs and equals(ours, theirs))
    names |= take(lambda ours, theirs: not is_constant(left[ours]) and equals(ours, theirs))
    rearranged = take(is_rearranged)
    names |= take(lambda ours, theirs: ours == theirs and fits(ours, theirs))
    # Zeros are zeros, but a bias must not be taken for a running mean.
    names |= take(lambda ours, theirs: is_same_role(ours, theirs) and equals(ours, theirs))
    names |= take(lambda ours, theirs: is_same_role(ours, theirs) and fits(ours, theirs))
    return Pairing(names, list(rearranged), [name for name in left if name in reference.parameters])


def is_constant(x: torch.Tensor) -> bool:
    return not x.numel() or bool((x == x.flatten()[0]).all())


def varied(side: Side, names: list[str]) -> Weights:
    """New values for parameters that start out constant, as a norm's do: a kernel could ignore those unseen."""
    values = {}
    for name in names:
        x = side.built[name]
        if name in side.parameters and x.is_floating_point() and x.numel() > 1 and is_constant(x):
            spread = torch.rand(x.shape).to(x) - 0.5
            values[name] = x * (1 + spread) if x.flatten()[0] else spread
    return values
