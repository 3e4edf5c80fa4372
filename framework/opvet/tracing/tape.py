"""What a reference did, as ATen operations on regions of memory. So views need no entry, and aliases just work."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

NOT_ORDINARY = "opvet has no rules for complex results, or for sparse, quantised, nested, meta or subclassed tensors"


class Region(NamedTuple):
    """A tensor, as a view of one of the tape's storages."""

    storage: int
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Node(NamedTuple):
    op: Any  # an ATen overload, or None for a mark
    name: str  # without the underscore of an operation in place
    arguments: tuple[Any, ...]  # with a Region for each tensor
    options: dict[str, Any]
    results: tuple[Region | None, ...]
    inside: Any  # the result type of the composite operation that this is a step of, or None
    line: str  # in the user's code
    part_of: str  # the name of the outermost composite operation that this is a step of, if any


@dataclass
class Tape:
    sources: dict[int, Any] = field(default_factory=dict)  # by storage: its first contents, as a flat tensor
    types: list[Any] = field(default_factory=list)  # of each storage
    nodes: list[Node] = field(default_factory=list)
    outputs: dict[str, Region] = field(default_factory=dict)
    written: set[int] = field(default_factory=set)  # the storages that are changed in place
    is_routed: bool = False  # whether what the reference did next depended on its data
    untraced: str = ""  # the first line at which a computed float left PyTorch, and so lost its error


def regions_in(value: Any) -> list[Region]:
    if isinstance(value, Region):
        return [value]
    if isinstance(value, dict | list | tuple):
        return [
            region for item in (value.values() if isinstance(value, dict) else value) for region in regions_in(item)
        ]
    return []


def replaced(value: Any, kind: type, change: Any) -> Any:
    """An operation's arguments, with `change` applied to each of a kind."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {key: replaced(item, kind, change) for key, item in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value, Region):
        return type(value)([replaced(item, kind, change) for item in value])
    return value


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def is_ordinary(tensor: Any) -> bool:
    """Whether it is real numbers in strided memory."""
    is_special = tensor.is_complex() or tensor.is_quantized or tensor.is_nested or tensor.is_meta
    return tensor.layout == torch.strided and not is_special and not tensor._python_dispatch


def as_real(tensor: Any) -> Any:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def whole_storage(tensor: Any) -> Any:
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())
