"""Operators that only move data."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from opvet import Case
from opvet_torch.operators.table import maps, needs, only


@maps("Flatten", "Reshape", "Squeeze", "Unsqueeze")
def reshape(case: Case, x: Tensor, *_: Any) -> Tensor:
    return x.reshape(case.outputs[0].shape)


@maps("Expand")
def expand(case: Case, x: Tensor, _: Any) -> Tensor:
    return x.expand(case.outputs[0].shape).contiguous()


@maps("Transpose")
def transpose(case: Case, x: Tensor) -> Tensor:
    return x.permute(case.attrs.get("perm") or list(reversed(range(x.ndim)))).contiguous()


@maps("Concat")
def concatenate(case: Case, *parts: Tensor) -> Tensor:
    return torch.cat(parts, case.attrs["axis"])


@maps("Split")
def split(case: Case, x: Tensor, _: Any = None) -> list[Tensor]:
    axis = case.attrs["axis"]
    return [part.contiguous() for part in x.split_with_sizes([y.shape[axis] for y in case.outputs], axis)]


@maps("Tile", plain=(1,))
def tile(case: Case, x: Tensor, repeats: list[int]) -> Tensor:
    return x.repeat(repeats)


@maps("Slice", plain=(1, 2, 3, 4))
def cut(case: Case, x: Tensor, starts: Any = None, ends: Any = None, axes: Any = None, steps: Any = None) -> Tensor:
    if case.opset < 10:
        starts, axes = case.attrs["starts"], case.attrs.get("axes")
    for start, axis, step in zip(starts, axes or range(len(starts)), steps or [1] * len(starts), strict=True):
        size, count = x.shape[axis], case.outputs[0].shape[axis]
        first = max(min(start + size if start < 0 else start, size - (step < 0)), 0)
        if step < 0:
            x, first = x.flip(axis), size - 1 - first
        stride = min(abs(step), max(size, 1))
        x = torch.ops.aten.slice(x, axis, first, first + count * stride, stride)
    return x.contiguous()


def _from_start(indices: Tensor, size: int) -> Tensor:
    return torch.where(indices < 0, indices.long() + size, indices.long())


@maps("Gather")
def gather(case: Case, x: Tensor, indices: Tensor) -> Tensor:
    axis = case.attrs["axis"]
    return x.index_select(axis, _from_start(indices, x.shape[axis]).flatten()).reshape(case.outputs[0].shape)


@maps("GatherElements")
def gather_elements(case: Case, x: Tensor, indices: Tensor) -> Tensor:
    axis = case.attrs["axis"]
    return x.gather(axis, _from_start(indices, x.shape[axis]))


@maps("ScatterElements")
def scatter_elements(case: Case, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    axis, reduction = case.attrs["axis"], case.attrs.get("reduction", "none")
    places = _from_start(indices, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, places, updates)
    names = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}
    return x.scatter_reduce(axis, places, updates, names[reduction])


@maps("Trilu", plain=(1,))
def triangle(case: Case, x: Tensor, k: Any = None) -> Tensor:
    reach = max(x.shape[-2:])
    diagonal = max(min(only(k or 0), reach), -reach)
    return x.triu(diagonal) if case.attrs["upper"] else x.tril(diagonal)


@maps("DepthToSpace")
def depth_to_space(case: Case, x: Tensor) -> Tensor:
    block = case.attrs["blocksize"]
    if case.attrs.get("mode", "DCR") == "DCR":
        x = x.unflatten(1, (block**2, x.shape[1] // block**2)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, block).reshape(case.outputs[0].shape)


@maps("Pad", plain=(1, 3))
def pad(case: Case, x: Tensor, pads: Any = None, value: Any = None, axes: Any = None) -> Tensor:
    if case.opset < 11:
        pads, value = case.attrs["pads"], x.new_tensor(case.attrs["value"])
    mode = {"edge": "replicate", "wrap": "circular"}.get(case.attrs["mode"], case.attrs["mode"])
    half = len(pads) // 2
    for axis, before, after in zip(axes or range(half), pads[:half], pads[half:], strict=True):
        if not (before or after):
            continue
        x = x.movedim(axis, -1)
        needs(x.shape[-1] + min(before, 0) + min(after, 0) >= 0, "padding that crops more than there is")
        x = functional.pad(x, (min(before, 0), min(after, 0)))
        x = _pad_last(x, max(before, 0), max(after, 0), mode, value).movedim(-1, axis)
    return x.contiguous()


def _pad_last(x: Tensor, before: int, after: int, mode: str, value: Tensor | None) -> Tensor:
    *outer, size = x.shape
    if mode == "constant":
        # functional.pad takes its value as a double, which cannot hold every int64.
        fill = x.new_zeros(()) if value is None else value.reshape(())
        return torch.cat([fill.expand(*outer, before), x, fill.expand(*outer, after)], -1)
    needs(x.numel(), f"{mode} padding of an empty tensor")
    needs(
        mode == "replicate" or max(before, after) < size + (mode == "circular"), f"{mode} padding wider than its input"
    )
    rows = functional.pad(x.reshape(1, math.prod(outer), size), (before, after), mode)
    return rows.reshape(*outer, before + size + after)
