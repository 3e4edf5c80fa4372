"""Runs a reference on real data and writes down what it does, so loops and other data-dependent code just work."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from opvet.core.errors import UsageError
from opvet.tracing.complex_numbers import complex_formula
from opvet.tracing.execution import Executor, Variant
from opvet.tracing.formulas import formula_for
from opvet.tracing.operations import ACTIVATIONS, FILLING, KINDS, Facts, facts_of
from opvet.tracing.substitutes import Substitutes
from opvet.tracing.tape import (
    NOT_ORDINARY,
    Node,
    Region,
    Tape,
    is_ordinary,
    listed,
    regions_in,
    replaced,
    whole_storage,
)

_LIBRARIES = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (torch, sys.modules["opvet"]))
_LIBRARIES += (contextlib.__file__,)


def record(run: Callable[[], Mapping[str, Any]], variant: Variant) -> tuple[Tape, dict[str, Any]]:
    """The tape, and the outputs by name as PyTorch computed them. Whatever `run` changed in place is put back."""
    recorder = Recorder(variant)
    try:
        with _uncompiled(), Substitutes(recorder), recorder:
            outputs = dict(run())
        regions = recorder.tape.outputs = {name: recorder.region(y) for name, y in outputs.items()}
        recorder.require_filled(list(regions.values()))
        return recorder.tape, {
            name: y.detach().clone() if regions[name].storage in recorder.originals else y.detach()
            for name, y in outputs.items()
        }
    finally:
        for storage, original in recorder.originals.items():
            original.copy_(recorder.tape.sources[storage])


def _uncompiled() -> Any:
    """Nothing has been compiled unless the compiler is imported, which takes seconds."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else contextlib.nullcontext()


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True  # so that they come here, to be refused

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self.variant, self.tape = variant, Tape()
        self.originals: dict[int, Any] = {}  # the sources that have been changed in place
        self._execute = Executor(variant)
        self._storages: dict[Any, int] = {}
        self._unfilled: dict[int, str] = {}  # by storage: the line that asked for empty memory
        self._inexact: set[int] = set()  # the storages whose values carry a rounding error
        self._inside: Any = None
        self._forward: dict[int, tuple[str, Any]] = {}  # by autograd's count: the line, and `_inside`
        self._open: list[Any] = []  # the composite operations being taken apart

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Asking for that would import the compiler, which takes seconds."""
        return False

    def refusal(self, cause: str) -> UsageError:
        return UsageError(f"{self._where()[0]}: {cause}")

    def region(self, tensor: Any, *, is_new: bool = False) -> Region:
        """A tensor that no operation has made is a source: an input, a parameter or a constant."""
        if not is_ordinary(tensor):
            raise self.refusal(NOT_ORDINARY)
        key = StorageWeakRef(tensor.untyped_storage())
        if key not in self._storages:
            self._storages[key] = len(self.tape.types)
            self.tape.types.append(tensor.dtype)
            if not is_new:
                with _disable_current_modes():
                    self.tape.sources[self._storages[key]] = whole_storage(tensor)
        return Region(self._storages[key], tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    def require_filled(self, regions: list[Region]) -> None:
        for region in regions:
            if region.storage in self._unfilled and region.storage not in self.tape.written and all(region.shape):
                raise UsageError(
                    f"{self._unfilled[region.storage]}: no PyTorch operation fills this empty tensor, so opvet cannot "
                    "see how its values are computed. A reference must not call a kernel of its own."
                )

    def read_out(self, x: Any) -> None:
        """Notes that Python has the values of `x`, and may choose by them or compute with them."""
        self.tape.is_routed = True
        if not self.tape.untraced and x.is_floating_point() and self.region(x).storage in self._inexact:
            with _disable_current_modes():
                self.tape.untraced = "" if torch.equal(x, x.round()) else self._where()[0]

    def mark(self, name: str, x: Any, *others: Any) -> Any:
        with _disable_current_modes():
            y = self._execute.marked(name, x, *others)
        self._append(None, name, (tuple(map(self.region, (x, *others))), {}), [y])
        return y

    @contextlib.contextmanager
    def as_one_step(self, dtype: Any) -> Iterator[None]:
        """A kernel may store each step of a composite operation in that operation's own type."""
        outer = self._inside
        self._inside = dtype if outer is None and dtype in (torch.float16, torch.bfloat16) else outer
        try:
            yield
        finally:
            self._inside = outer

    def __torch_dispatch__(self, op: Any, types: Any, arguments: tuple[Any, ...] = (), options: Any = None) -> Any:
        if isinstance(op, torch._ops.HigherOrderOperator):
            raise self.refusal(f"opvet has no rule for the error of {op}")
        options, facts = options or {}, facts_of(op)
        if op.namespace == "prims" or facts.is_alias:
            with self:
                return (op.decompose if facts.is_alias else op.impl_aten)(*arguments, **options)
        if facts.is_view:
            return op(*arguments, **options)
        targets = [arguments[i] if i < len(arguments) else options[key] for i, key in facts.written]
        if facts.is_frozen:
            return self._frozen(op, arguments, options, targets)
        if not targets and (formula := complex_formula(op, facts.name, arguments)):
            with self:
                return formula(*arguments, **options)
        if targets and (KINDS.get(facts.name) != "move" or "out" in options):
            result = self._out_of_place(op, facts, arguments, options)
            if result is not NotImplemented:
                return result
        result = self._taken_apart(op, facts, arguments, options)
        return self._primitive(op, facts, arguments, options, targets) if result is NotImplemented else result

    def _frozen(self, op: Any, arguments: Any, options: Any, targets: list[Any]) -> Any:
        """Blank or random values. They become a source when they are first read."""
        if not targets:
            result = op(*arguments, **options)
            if "empty" in facts_of(op).name and not self._open:
                self._unfilled[self.region(result).storage] = self._where()[0]
            return result
        drawn = torch.empty_like(targets[0]) if "out" in options else targets[0].clone()
        arguments, options = replaced((arguments, options), torch.Tensor, lambda x: drawn if x is targets[0] else x)
        op(*arguments, **options)
        with self:
            return targets[0].resize_(drawn.shape).copy_(drawn) if "out" in options else targets[0].copy_(drawn)

    def _out_of_place(self, op: Any, facts: Facts, arguments: Any, options: Any) -> Any:
        written = [key for _, key in facts.written]
        is_out = op.namespace == "aten" and all(key in options for key in written)
        if not is_out and (facts.functional is None or len(written) > 1):
            return NotImplemented
        targets = [options[key] for key in written] if is_out else listed(arguments[0])
        with self:
            rest = {key: option for key, option in options.items() if key not in written}
            results = (op.overloadpacket if is_out else facts.functional)(*arguments, **rest)
            for target, result in zip(targets, listed(results), strict=True):
                (target.resize_(result.shape) if is_out else target).copy_(result)
        return tuple(targets) if len(written) > 1 else targets[0] if op._schema.returns else None

    def _taken_apart(self, op: Any, facts: Facts, arguments: Any, options: Any) -> Any:
        """The result, through primitives; or NotImplemented for what is to be recorded as it is."""
        name, floats = facts.name, _floats_in((arguments, options))
        formula = formula_for(name, arguments, options)
        has_tensors = facts.written or any("Tensor" in str(each.type) for each in op._schema.returns)
        if (formula is None and name in KINDS) or facts.is_sized_by_data or not has_tensors:
            return NotImplemented
        # Whatever stays in integers is exact.
        if not floats and (facts.written or not _floats_in(op(*arguments, **options))):
            return NotImplemented
        is_plain = floats and floats[0].itemsize > 1 and not ("softmax" in name and arguments[-1] is True)
        if is_plain and self.variant.leaves_whole(name):
            return NotImplemented
        result, start = NotImplemented, len(self.tape.nodes)
        if formula is not None or op not in self._open:
            self._open.append(op)
            try:
                with self, self.as_one_step(floats[0].dtype if floats else None):
                    if formula is not None:
                        result = formula(self.mark, *arguments, **options)
                    else:
                        result = decomposition_table.get(op, op.decompose)(*arguments, **options)
            finally:
                self._open.pop()
        if result is NotImplemented:
            raise self.refusal(f"opvet has no rule for the error of {op}")
        if self._inside is None:
            self._keep_wide(start, floats, _floats_in(listed(result)))
        return self.mark("activation", result) if name in ACTIVATIONS and torch.is_tensor(result) else result

    def _keep_wide(self, start: int, operands: list[Any], results: list[Any]) -> None:
        """No 16-bit step may lie behind a composite's float32 result, as of `mean(dtype=)` or a weight's gradient."""
        nodes = self.tape.nodes
        # Statistics that a wholly 16-bit operation saves for its backward are its own affair.
        is_narrow = results and results[0].itemsize < 4 and all(x.itemsize < 4 for x in operands)
        if is_narrow or all(node.inside is None for node in nodes[start:]):
            return
        wide = {self.region(x).storage for x in (*operands, *results) if x.itemsize >= 4}
        for index in reversed(range(start, len(nodes))):
            if any(y and y.storage in wide for y in nodes[index].results):
                wide |= {x.storage for x in regions_in(nodes[index].arguments)}
                nodes[index] = nodes[index]._replace(inside=None)

    def _primitive(self, op: Any, facts: Facts, arguments: Any, options: Any, targets: list[Any]) -> Any:
        name = facts.name
        is_masked = name in ("index", "index_put", "_index_put_impl") and any(_is_mask(x) for x in arguments[1])
        if is_masked and (name == "index" or arguments[2].numel() > 1):
            # How many values a mask picks is built into the shapes that follow.
            self.tape.is_routed = True
            arguments = (arguments[0], [x.clone() if _is_mask(x) else x for x in arguments[1]], *arguments[2:])
        operands = replaced((arguments, options), torch.Tensor, self.region)
        if name == "native_batch_norm":  # it changes its running statistics without saying so
            targets = [x for x in arguments[3:5] if torch.is_tensor(x)]
        for region in regions_in(replaced(targets, torch.Tensor, self.region)):
            self._before_write(region)
        if not self._open:
            self.require_filled(regions_in(operands)[name in FILLING :])
        result = self._execute(op, name, arguments, options)
        tensors = [y if torch.is_tensor(y) else None for y in listed(result)]
        if name == "_local_scalar_dense" or "unique" in name:
            self.read_out(arguments[0])
        elif facts.is_sized_by_data or all(y is None for y in tensors):
            self.tape.is_routed |= bool(op._schema.returns)
        else:
            self._append(op, name, operands, tensors)
        return result

    def _append(self, op: Any, name: str, operands: Any, tensors: list[Any]) -> None:
        line, inside = self._where()
        results = tuple(None if y is None else self.region(y, is_new=True) for y in tensors)
        part_of = facts_of(self._open[0]).name if self._open else ""
        self.tape.nodes.append(Node(op, name, operands[0], operands[1], results, inside, line, part_of))
        is_computed = KINDS.get(name) not in ("move", "rank", "jump")
        if is_computed or any(region.storage in self._inexact for region in regions_in(operands)):
            self._inexact.update(region.storage for region in results if region and region.dtype.is_floating_point)

    def _before_write(self, region: Region) -> None:
        self.tape.written.add(region.storage)
        if region.storage in self.tape.sources and region.storage not in self.originals:
            self.originals[region.storage] = self.tape.sources[region.storage]
            self.tape.sources[region.storage] = self.originals[region.storage].clone()

    def _where(self) -> tuple[str, Any]:
        """The line in the user's code, which for a gradient is that of its forward step; and `_inside`."""
        if (node := torch._C._current_autograd_node()) is not None and node._sequence_nr() in self._forward:
            line, inside = self._forward[node._sequence_nr()]
            return f"{line} (backward)", self._inside or inside
        frame: Any = sys._getframe(1)
        while frame.f_back is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
            frame = frame.f_back
        place = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}", self._inside
        self._forward.setdefault(torch.autograd._get_sequence_nr() - 1, place)
        return place


def _floats_in(value: Any) -> list[Any]:
    tensors: list[Any] = []
    replaced(value, torch.Tensor, tensors.append)
    return [x for x in tensors if x.is_floating_point() or x.is_complex()]


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)
