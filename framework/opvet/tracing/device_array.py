"""A tensor that speaks numpy's protocols, so that the rules and statistics run unchanged on its device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from opvet.core.errors import UsageError
from opvet.numerics.formats import DTYPES, DType, OnDevice

NUMPY_TYPES: dict[Any, DType] = {getattr(torch, name): dtype for name, dtype in DTYPES.items() if hasattr(torch, name)}
TORCH_TYPES: dict[DType, Any] = {dtype: own for own, dtype in NUMPY_TYPES.items()}
# Views of a float's bits are unsigned in numpy, which PyTorch cannot compute with.
_BIT_TYPES = TORCH_TYPES | {np.dtype(f"u{size}"): getattr(torch, f"int{8 * size}") for size in (1, 2, 4, 8)}


def numpy_type(dtype: Any) -> DType:
    if dtype not in NUMPY_TYPES:
        raise UsageError(f"opvet has no type for {dtype}")
    return NUMPY_TYPES[dtype]


def tensor_of(value: Any) -> Any:
    if isinstance(value, DeviceArray):
        return value.tensor
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        return value.item()
    return type(value)(map(tensor_of, value)) if isinstance(value, list | tuple) else value


def scaled_for(tensor: Any, elements: int) -> int:
    """How many elements to take at once. A GPU is idle below some hundred times what suits a CPU's cache."""
    return elements if tensor.is_cpu else elements << 7


def on_device(value: Any) -> Any:
    """A tensor as an array; anything else as it is."""
    return DeviceArray(value) if isinstance(value, torch.Tensor) else value


def _alike(*operands: Any) -> list[Any]:
    """All as tensors. numpy takes a float beside integers as float64, where PyTorch would take float32."""
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    if len(tensors) == len(operands):
        return tensors
    like = tensors[-1]
    is_widened = not like.is_floating_point() and any(isinstance(x, float) for x in operands)
    is_counted = like.dtype == torch.bool and any(type(x) is int for x in operands)
    dtype = torch.float64 if is_widened else torch.int64 if is_counted else like.dtype
    return [x if isinstance(x, torch.Tensor) else like.new_full((), x, dtype=dtype) for x in operands]


def _where(condition: Any, a: Any, b: Any) -> Any:
    if isinstance(condition, bool):
        return a if condition else b
    if not isinstance(a, torch.Tensor) and not isinstance(b, torch.Tensor):
        a = condition.new_full((), a, dtype=torch.float64)
    return torch.where(condition, *_alike(a, b))


def _reduced(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: "DeviceArray", axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
        if initial is not None and not self.size:
            return np.float64(initial)
        if axis is None:
            return DeviceArray(reduce(self.tensor))
        return self if axis == () else DeviceArray(reduce(self.tensor, axis, keepdim=keepdims))

    return method


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: on_device(getattr(self.tensor, name)(*map(tensor_of, arguments)))


def _operator(name: str) -> Callable[..., Any]:
    """Straight to the tensor's own where the types mean the same, as most of a rerun's time is spent in these."""
    own, numpys = getattr(torch.Tensor, name), getattr(np.lib.mixins.NDArrayOperatorsMixin, name)

    def method(self: "DeviceArray", other: Any) -> Any:
        x = self.tensor
        if type(other) is DeviceArray and other.tensor.dtype == x.dtype:
            other = other.tensor
        elif not (type(other) is int and x.dtype != torch.bool) and not (
            type(other) is float and x.is_floating_point()
        ):
            return numpys(self, other)
        return DeviceArray(own(x, other))

    return method


_UFUNCS: dict[str, Callable[..., Any]] = {
    "rint": torch.round,
    "equal": torch.eq,
    "subtract": lambda *pair: torch.sub(*(x.byte() if x.dtype == torch.bool else x for x in pair)),
    "power": torch.pow,
    "invert": torch.bitwise_not,
    "right_shift": torch.bitwise_right_shift,
    "left_shift": torch.bitwise_left_shift,
    "vecdot": torch.linalg.vecdot,
    "ldexp": lambda x, exponent: x * torch.exp2(exponent.double()),
    "frexp": lambda x: tuple(map(DeviceArray, torch.frexp(x))),
}
_SCANS: dict[tuple[str, str], Callable[..., Any]] = {
    ("add", "accumulate"): torch.cumsum,
    ("maximum", "accumulate"): lambda x, axis: x.cummax(axis).values,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in ("zeros_like", "ones_like", "empty_like", "moveaxis", "broadcast_to")},
    **{name: getattr(torch, name) for name in ("stack", "roll", "dot", "unique", "einsum", "median", "argsort")},
    "where": _where,
    "any": torch.any,
    "size": torch.numel,
    "clip": torch.clamp,
    "sort": lambda x: x.sort().values,
    "count_nonzero": lambda x: int(torch.count_nonzero(x)),
    "flatnonzero": lambda x: x.ravel().nonzero()[:, 0],
    "bincount": lambda x, weights=None, least=0: torch.bincount(x, weights, least).double(),
    "take_along_axis": lambda x, indices, axis: x.gather(axis, indices.long()),
}


class DeviceArray(OnDevice, np.lib.mixins.NDArrayOperatorsMixin):
    """Has what `numerics` and the tally use of an array, and refuses to be copied to numpy."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("a tensor must stay on its device")

    def __array_ufunc__(
        self, ufunc: Any, method: str, *inputs: Any, out: Any = None, dtype: Any = None, axis: int = 0
    ) -> Any:
        name, operands = ufunc.__name__, [tensor_of(x) for x in inputs]
        if method != "__call__":
            return DeviceArray(_SCANS[name, method](operands[0], axis))
        result = (_UFUNCS.get(name) or getattr(torch, name))(*_alike(*operands))
        if out is not None and isinstance(out[0], DeviceArray):
            out[0].tensor.copy_(result)
            return out[0]
        return on_device(result if dtype is None else result.to(TORCH_TYPES[np.dtype(dtype)]))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return on_device(_FUNCTIONS[function.__name__](*tensor_of(arguments), **options))

    dtype = property(lambda self: NUMPY_TYPES[self.tensor.dtype])
    shape = property(lambda self: tuple(self.tensor.shape))
    ndim = property(lambda self: self.tensor.ndim)
    size = property(lambda self: math.prod(self.tensor.shape))
    itemsize = property(lambda self: self.tensor.element_size())

    sum, mean, max, min = _reduced(torch.sum), _reduced(torch.mean), _reduced(torch.amax), _reduced(torch.amin)
    any, all = _reduced(torch.any), _reduced(torch.all)
    reshape, swapaxes, cumsum, tolist = map(_forwarded, ("reshape", "swapaxes", "cumsum", "tolist"))
    copy, clip = _forwarded("clone"), _forwarded("clamp")
    __getitem__, __setitem__, __len__ = map(_forwarded, ("__getitem__", "__setitem__", "__len__"))
    __add__, __sub__, __mul__ = map(_operator, ("__add__", "__sub__", "__mul__"))
    __and__, __xor__, __rshift__ = map(_operator, ("__and__", "__xor__", "__rshift__"))
    __iadd__, __imul__, __ixor__ = map(_operator, ("__iadd__", "__imul__", "__ixor__"))
    __bool__, __float__, __int__ = map(_forwarded, ("__bool__", "__float__", "__int__"))

    def ravel(self, order: str = "C") -> "DeviceArray":
        return DeviceArray(self.tensor.reshape(-1))

    def astype(self, dtype: Any, copy: bool = True) -> "DeviceArray":
        return DeviceArray(self.tensor.to(TORCH_TYPES[np.dtype(dtype)], copy=copy))

    def view(self, dtype: Any) -> "DeviceArray":
        return DeviceArray(self.tensor.view(_BIT_TYPES[np.dtype(dtype)]))
