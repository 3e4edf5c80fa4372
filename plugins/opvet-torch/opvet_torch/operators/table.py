"""The table of mappings, and what they share."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

import opvet
from opvet_torch.tensors import torch_dtype

Function = TypeVar("Function", bound=Callable[..., Any])


class Kernel(NamedTuple):
    function: Callable[..., Any]  # takes the case and its inputs
    plain: tuple[int, ...] = ()  # the inputs that it takes as Python numbers and lists, such as axes


KERNELS: dict[str, Kernel] = {}
notes: list[str] = []  # for the result of the current case


def maps(*ops: str, plain: tuple[int, ...] = ()) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        KERNELS.update(dict.fromkeys(ops, Kernel(function, plain)))
        return function

    return register


def needs(condition: object, lacking: str) -> None:
    if not condition:
        raise opvet.Unsupported(f"PyTorch has no {lacking}")


def needs_one_type(case: opvet.Case, *tensors: torch.Tensor | None) -> None:
    dtypes = {x.dtype for x in tensors if x is not None} | {output_dtype(case)}
    needs(len(dtypes) == 1, f"{case.op} of mixed types")


def output_dtype(case: opvet.Case) -> torch.dtype:
    return torch_dtype(case.outputs[0].dtype)


def only(values: Any) -> Any:
    """The number in a plain input that is a scalar or holds one element."""
    return only(values[0]) if isinstance(values, list) else values
