"""Runs a reference on real data and writes down what it does, so loops and other data-dependent code just work."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from opvet.core.errors import UsageError
from opvet.tracing import formulas
from opvet.tracing.operations import ACTIVATIONS, BLANKS, KINDS
from opvet.tracing.tape import Node, Region, Tape, replaced, whole_storage

_LIBRARIES = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (torch, sys.modules["opvet"]))
_LIBRARIES += (contextlib.__file__,)
_HALVES = (torch.float16, torch.bfloat16)
_RECURRENT = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu}
# How far a ranked value is moved to find the other side of a near tie, in roundings of its type and of float32.
_TIE_ROUNDINGS, _TIE_FLOAT32_ROUNDINGS = 3, 64


class Variant(NamedTuple):
    """How to run the reference."""

    is_decomposed: bool = True  # into primitives, which reruns need
    operands: Any = None  # a type to round the operands of products to, as tensor cores do
    tie_seed: int | None = None  # for breaking near ties at random


def record(run: Callable[[], Mapping[str, Any]], variant: Variant) -> tuple[Tape, dict[str, Any]]:
    """The tape, and the outputs by name as PyTorch computed them. Whatever `run` changed in place is put back."""
    recorder = _Recorder(variant)
    try:
        with _Substitutes(recorder), recorder:
            outputs = dict(run())
        recorder.tape.outputs = {name: recorder.region(y) for name, y in outputs.items()}
        is_restored = {name: recorder.tape.outputs[name].storage in recorder.originals for name in outputs}
        return recorder.tape, {
            name: y.detach().clone() if is_restored[name] else y.detach() for name, y in outputs.items()
        }
    finally:
        for storage, original in recorder.originals.items():
            original.copy_(recorder.tape.sources[storage])


class _Facts(NamedTuple):
    name: str
    written: tuple[tuple[int, str], ...]  # the positions and names of the arguments that it changes
    functional: Any  # for an operation in place, the one that returns its result
    is_frozen: bool  # whether its recorded result stands for every rerun
    is_alias: bool  # whether it only calls other operations


@cache
def _facts(op: Any) -> _Facts:
    name, arguments = op.overloadpacket.__name__, op._schema.arguments
    written = tuple((i, each.name) for i, each in enumerate(arguments) if each.alias_info and each.alias_info.is_write)
    is_in_place = name.endswith("_") and not name.endswith("__")
    name = name.removesuffix("_") if is_in_place else name
    is_random = torch.Tag.nondeterministic_seeded in op.tags and "attention" not in name and "rnn" not in name
    is_frozen = name in BLANKS or (is_random and name != "native_dropout")
    is_alias = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    return _Facts(name, written, getattr(torch.ops.aten, name, None) if is_in_place else None, is_frozen, is_alias)


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self.variant, self.tape = variant, Tape()
        self.originals: dict[int, Any] = {}  # the sources that have been changed in place
        self.inside: Any = None
        self._storages: dict[Any, int] = {}
        self._forward: dict[int, tuple[str, Any]] = {}  # by autograd's count: the line, and `inside`
        self._open: list[str] = []  # the composite operations being taken apart
        self._ties = torch.Generator().manual_seed(variant.tie_seed or 0)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Asking for that would import the compiler, which takes seconds."""
        return False

    def region(self, tensor: Any, *, is_new: bool = False) -> Region:
        """A tensor that no operation has made is a source: an input, a parameter or a constant."""
        if tensor.layout != torch.strided or tensor.is_complex() or tensor.is_quantized:
            raise UsageError(f"{self._where()[0]}: opvet has no rules for sparse, complex or quantised tensors")
        key = StorageWeakRef(tensor.untyped_storage())
        if key not in self._storages:
            self._storages[key] = len(self.tape.types)
            self.tape.types.append(tensor.dtype)
            if not is_new:
                with torch.utils._python_dispatch._disable_current_modes():
                    self.tape.sources[self._storages[key]] = whole_storage(tensor)
        return Region(self._storages[key], tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    def mark(self, name: str, x: Any, *others: Any) -> Any:
        with torch.utils._python_dispatch._disable_current_modes():
            y = x.clone()
        line, inside = self._where()
        arguments = tuple(map(self.region, (x, *others)))
        self.tape.nodes.append(Node(None, name, arguments, {}, (self.region(y, is_new=True),), inside, line))
        return y

    def __torch_dispatch__(self, op: Any, types: Any, arguments: tuple[Any, ...] = (), options: Any = None) -> Any:
        options, (name, written, functional, is_frozen, is_alias) = options or {}, _facts(op)
        if op.namespace == "prims" or is_alias:
            with self:
                return (op.decompose if is_alias else op.impl_aten)(*arguments, **options)
        if op.is_view or torch.Tag.inplace_view in op.tags or name in ("_unsafe_view", "lift_fresh", "set"):
            return op(*arguments, **options)
        targets = [arguments[i] if i < len(arguments) else options[key] for i, key in written]
        if targets and not is_frozen and (KINDS.get(name) != "move" or "out" in options):
            rewritten = self._out_of_place(op, functional, arguments, options, [key for _, key in written])
            if rewritten is not None:
                return rewritten
        tensors: list[Any] = []
        replaced((arguments, options), torch.Tensor, tensors.append)
        if not is_frozen and any(x.is_floating_point() for x in tensors) and name != "_local_scalar_dense":
            result = self._taken_apart(op, name, arguments, options)
            if result is not NotImplemented:
                return result
        return self._primitive(op, arguments, options, targets)

    def _out_of_place(self, op: Any, functional: Any, arguments: Any, options: Any, written: list[str]) -> Any:
        is_out = all(key in options for key in written)
        if not is_out and (functional is None or len(written) > 1):
            return None
        targets = [options[key] for key in written] if is_out else arguments[0]
        with self:
            rest = {key: option for key, option in options.items() if key not in written}
            results = (op.overloadpacket if is_out else functional)(*arguments, **rest)
            for target, result in zip(*(_listed(each) for each in (targets, results)), strict=True):
                (target.resize_(result.shape) if is_out else target).copy_(result)
        return tuple(targets) if is_out and len(written) > 1 else _listed(targets)[0] if op._schema.returns else None

    def _taken_apart(self, op: Any, name: str, arguments: Any, options: Any) -> Any:
        is_primitive = name in KINDS and not (
            name == "convolution_backward" and sum(arguments[-1]) + arguments[-1][2] > 1
        )
        if is_primitive or name in self._open:
            return NotImplemented
        known = name in formulas.FORMULAS or op in decomposition_table or "attention" in name
        is_narrow = any(getattr(x, "itemsize", 4) == 1 and x.is_floating_point() for x in arguments)
        if (
            known
            and not self.variant.is_decomposed
            and not is_narrow
            and name not in ("native_dropout", "masked_select")
        ):
            return NotImplemented
        outer, first = self.inside, next((x for x in arguments if torch.is_tensor(x) and x.is_floating_point()), None)
        # A kernel may store each step of a composite operation in that operation's own type.
        self.inside = first.dtype if outer is None and first is not None and first.dtype in _HALVES else outer
        self._open.append(name)
        try:
            with self:
                if name in formulas.FORMULAS:
                    result = formulas.FORMULAS[name](self.mark, *arguments, **options)
                else:
                    result = decomposition_table.get(op, op.decompose)(*arguments, **options)
        finally:
            self._open.pop()
            self.inside = outer
        has_tensors = any("Tensor" in str(each.type) for each in op._schema.returns)
        if result is NotImplemented and has_tensors and torch.Tag.dynamic_output_shape not in op.tags:
            raise UsageError(f"{self._where()[0]}: opvet has no rule for the error of {op}")
        if name in ACTIVATIONS:
            return self.mark("activation", result) if torch.is_tensor(result) else result
        return result

    def _primitive(self, op: Any, arguments: Any, options: Any, targets: list[Any]) -> Any:
        name, is_frozen = _facts(op).name, _facts(op).is_frozen
        is_masked = name in ("index", "index_put", "_index_put_impl") and any(_is_mask(x) for x in arguments[1])
        if is_masked and (name == "index" or arguments[2].numel() > 1):
            # How many values a mask picks is built into the shapes that follow.
            self.tape.is_routed = True
            arguments = (arguments[0], [x.clone() if _is_mask(x) else x for x in arguments[1]], *arguments[2:])
        operands = replaced((arguments, options), torch.Tensor, self.region)
        if "batch_norm" in name and "backward" not in name:  # it changes its running statistics without saying so
            targets = [x for x in arguments[3:5] if torch.is_tensor(x)]
        for target in targets:
            self._before_write(self.region(target))
        result = self._computed(op, name, arguments, options)
        is_sized_by_data = torch.Tag.dynamic_output_shape in op.tags and name not in KINDS
        tensors = [y if torch.is_tensor(y) else None for y in _listed(result)]
        if is_sized_by_data or not any(y is not None for y in tensors):
            self.tape.is_routed |= bool(op._schema.returns)
        elif is_frozen and targets:
            with self:
                with torch.utils._python_dispatch._disable_current_modes():
                    drawn = targets[0].clone()
                targets[0].copy_(drawn)
        elif not is_frozen:
            line, inside = self._where()
            results = tuple(None if y is None else self.region(y, is_new=True) for y in tensors)
            self.tape.nodes.append(Node(op, name, *operands, results, inside, line))
        return result

    def _before_write(self, region: Region) -> None:
        self.tape.written.add(region.storage)
        if region.storage in self.tape.sources and region.storage not in self.originals:
            self.originals[region.storage] = self.tape.sources[region.storage]
            self.tape.sources[region.storage] = self.originals[region.storage].clone()

    def _computed(self, op: Any, name: str, arguments: Any, options: Any) -> Any:
        kind = KINDS.get(name)
        if kind == "product" and self.variant.operands is not None:
            arguments = replaced(arguments, torch.Tensor, lambda x: x.to(self.variant.operands).to(x.dtype))
        if self.variant.tie_seed is not None and name in ("topk", "sort", "argmax", "argmin", "max", "min"):
            arguments = (self._nudged(arguments[0]), *arguments[1:])
        first = next((x for x in arguments if torch.is_tensor(x) and x.is_floating_point()), None)
        is_narrow = first is not None and first.itemsize < 4
        # A CPU has few 16-bit kernels, and its products in them can be very slow.
        if not (is_narrow and kind == "product" and first.is_cpu):  # type: ignore[union-attr]
            try:
                return op(*arguments, **options)
            except RuntimeError as error:
                if not is_narrow or "not implemented for" not in str(error):
                    raise
        wide = replaced(arguments, torch.Tensor, lambda x: x.float() if x.is_floating_point() else x)
        return replaced(op(*wide, **options), torch.Tensor, lambda y: y.to(first.dtype) if y.is_floating_point() else y)  # type: ignore[union-attr]

    def _nudged(self, x: Any) -> Any:
        if not x.is_floating_point():
            return x
        reach = (
            max(_TIE_ROUNDINGS * torch.finfo(x.dtype).eps, _TIE_FLOAT32_ROUNDINGS * torch.finfo(torch.float32).eps) / 2
        )
        return (x * (1 + reach * (2 * torch.rand(x.shape, generator=self._ties) - 1).to(x.device))).to(x.dtype)

    def _where(self) -> tuple[str, Any]:
        """The line in the user's code, which for a gradient is that of its forward step; and `inside`."""
        if (node := torch._C._current_autograd_node()) is not None and node._sequence_nr() in self._forward:
            line, inside = self._forward[node._sequence_nr()]
            return line, self.inside or inside
        frame: Any = sys._getframe(1)
        while frame.f_back is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
            frame = frame.f_back
        place = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}", self.inside
        self._forward.setdefault(torch.autograd._get_sequence_nr() - 1, place)
        return place


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


class _Substitutes(TorchFunctionMode):  # type: ignore[misc]
    """Replaces the functions that pick a fused kernel, or a precision, before any ATen operation is reached."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options, recorder = options or {}, self._recorder
        if function in (torch.Tensor.tolist, torch.Tensor.numpy):
            recorder.tape.is_routed = True
        if function in _RECURRENT:
            with torch.backends.mkldnn.flags(enabled=False), torch.backends.cudnn.flags(enabled=False):
                return function(*arguments, **options)
        if function in (torch.nn.functional.rms_norm, torch.rms_norm):
            return formulas.rms_norm(*arguments, **options)
        if function is torch.nn.functional.scaled_dot_product_attention:
            query = arguments[0] if arguments else options["query"]
            if recorder.variant.is_decomposed or not query.is_cpu:
                with self._as_one_step(query) as own:
                    return formulas.attention(*own(arguments), **own(options))
        if function is torch.nn.functional.multi_head_attention_forward and recorder.variant.is_decomposed:
            # It calls attention itself, where this mode no longer sees it.
            with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), self._as_one_step(arguments[0]):
                return function(*arguments, **options)
        return function(*arguments, **options)

    @contextlib.contextmanager
    def _as_one_step(self, first: Any) -> Iterator[Callable[[Any], Any]]:
        """Yields the cast that autocast would have made of the arguments."""
        kind, recorder, outer = first.device.type, self._recorder, self._recorder.inside
        is_cast = torch.is_autocast_enabled(kind) and first.dtype != torch.float64
        dtype = torch.get_autocast_dtype(kind) if is_cast else first.dtype
        recorder.inside = dtype if dtype in _HALVES else outer
        try:
            yield lambda values: replaced(
                values, torch.Tensor, lambda x: x.to(dtype) if is_cast and x.is_floating_point() else x
            )
        finally:
            recorder.inside = outer
