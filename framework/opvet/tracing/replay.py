"""Runs a tape again in float64, as a formula that can be sampled."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from opvet.numerics.expected import Expected
from opvet.numerics.formats import FLOAT32, FLOAT64, DType, coarsest, float_format
from opvet.numerics.precision import arithmetic, arithmetic_of, computing_with
from opvet.numerics.rerun import PLAIN, evaluation
from opvet.operators.ranking import holds_tied_value
from opvet.tracing.device_array import DeviceArray, numpy_type
from opvet.tracing.factors import Shortening
from opvet.tracing.operations import KINDS
from opvet.tracing.rules import MARKS, RULES, Call
from opvet.tracing.tape import Node, Region, Tape, listed, regions_in, replaced, whole_storage

# A kernel rounds other values than the reference does, such as a softmax's weights before their division. So it is no
# help that the reference's lies near a representable value, unless it lies too near for chance.
_NEARLY_EXACT = 1024


class Arrays(NamedTuple):
    """How the rules see a tensor, and the way back."""

    wrap: Callable[[Any], Any]
    unwrap: Callable[[Any], Any]


ON_DEVICE = Arrays(DeviceArray, lambda array: array.tensor)
IN_NUMPY = Arrays(lambda tensor: tensor.numpy(), lambda array: torch.from_numpy(np.require(array, requirements="W")))


class Alteration(NamedTuple):
    """A mistake to try: one of a node's constants, or else its result, times a factor."""

    node: int
    argument: int | None
    factor: float


class Replay:
    """Calling it gives the outputs, under the current evaluation and arithmetic."""

    def __init__(self, tape: Tape, arrays: Arrays = ON_DEVICE, names: list[str] | None = None) -> None:
        self.tape, self.arrays = tape, arrays
        self.outputs = [tape.outputs[name] for name in (tape.outputs if names is None else names)]
        self._sources: dict[int, Any] = {}
        needed = {region.storage for region in self.outputs}
        # The nodes that the outputs depend on, last first, each with the storages that nothing later reads.
        self.steps: list[tuple[int, set[int]]] = []
        for index, node in reversed(list(enumerate(tape.nodes))):
            if any(region and region.storage in needed for region in node.results):
                used = {region.storage for region in regions_in((node.arguments, node.options, node.results))}
                self.steps.append((index, used - needed))
                needed |= used
        halves = [numpy_type(dtype) for dtype in {tape.types[i] for i in needed} if _is_half(dtype)]
        self.operands: DType | None = coarsest(*halves) if halves else None

    @property
    def work(self) -> int:
        """How many elements a run writes."""
        results = (y for index, _ in self.steps for y in self.tape.nodes[index].results if y)
        return sum(math.prod(y.shape) for y in results)

    def source(self, storage: int) -> Any:
        if storage not in self._sources:
            values = self.tape.sources[storage]
            self._sources[storage] = values.double() if values.is_floating_point() else values
        return self._sources[storage].clone() if storage in self.tape.written else self._sources[storage]

    def __call__(self, alteration: Alteration | None = None, shortening: Shortening | None = None) -> list[Expected]:
        run = _Run(self, shortening)
        with torch.no_grad():
            for index, spent in reversed(self.steps):
                run.step(self.tape.nodes[index], alteration if alteration and alteration.node == index else None)
                for storage in spent:
                    run.memory.pop(storage, None)
            return [run.output(region) for region in self.outputs]


def _is_half(dtype: Any) -> bool:
    return bool(dtype.is_floating_point and dtype.itemsize == 2)


def _is_inexact(node: Node) -> bool:
    """In float64, a tenth of all float32 values times 0.9 seem to be float32 values again."""
    constants = (x for x in (*node.arguments, *node.options.values()) if type(x) is float and abs(x) < 1e38)
    return any(float(np.float32(x)) != x for x in constants)


def _widened(dtype: Any) -> Any:
    return torch.float64 if dtype.is_floating_point else dtype


def _kind_of(node: Node, result: Region, operands: list[Region]) -> str:
    if node.op is None:
        return "mark"
    is_cast = node.name in ("_to_copy", "copy") and operands[-1].dtype.is_floating_point
    is_quantised = not result.dtype.is_floating_point or result.dtype.itemsize == 1
    return "jump" if is_cast and is_quantised else KINDS[node.name]


def _with_indices_in_bounds(name: str, arguments: Any, read: Callable[[Region], Any]) -> Any:
    """An index that was rounded from a float may be pushed past the end, which on a GPU ends the process."""
    if name in ("gather", "index_select") and (shape := arguments[0].shape):
        return (*arguments[:2], read(arguments[2]).clamp(0, shape[arguments[1]] - 1), *arguments[3:])
    if name in ("index", "_unsafe_index") and all(x is None or x.dtype.itemsize > 1 for x in arguments[1]):
        pairs = zip(arguments[1], arguments[0].shape, strict=False)
        return arguments[0], [x and read(x).clamp(-size, size - 1) for x, size in pairs]
    return arguments


class _Run:
    def __init__(self, replay: Replay, shortening: Shortening | None) -> None:
        self._replay, self._types, self._rerun, self._settings = replay, replay.tape.types, evaluation(), arithmetic()
        self._wrap, self._unwrap = replay.arrays
        self._shortening = shortening
        self.memory: dict[int, Any] = {}  # each storage, flat
        self._held: dict[int, DType] = {}  # for what was computed, the type in which a kernel may store it
        self._inexact: set[int] = set()  # computed with a constant that no kernel has exactly
        self._accepts: dict[int, tuple[Region, Any]] = {}  # for indices, which others tie with them

    def _tensor(self, region: Region) -> Any:
        if region.storage not in self.memory:
            self.memory[region.storage] = self._replay.source(region.storage)
        flat, own = self.memory[region.storage], self._types[region.storage]
        if region.dtype != own:
            flat = flat.to(own).view(region.dtype).to(_widened(region.dtype))
        return flat.as_strided(region.shape, region.strides, region.offset)

    def _held_in(self, region: Region) -> DType | None:
        held, through = self._held.get(region.storage), self._settings.passed_through
        if not region.dtype.is_floating_point or region.dtype != self._types[region.storage]:
            return None
        return held if through is None else through if held is None else coarsest(held, through)

    def _read(self, region: Region, narrowest: DType | None = None) -> Any:
        """An operand as a kernel has it."""
        x, held = self._tensor(region), self._held_in(region)
        if held is None or self._rerun is PLAIN:
            return x
        held = held if narrowest is None else coarsest(held, narrowest)
        return self._stored(x, held, is_inexact=region.storage in self._inexact)

    def _stored(self, x: Any, dtype: DType, *, is_inexact: bool) -> Any:
        # float64 cannot show how far a value lies from float64's own grid.
        distance = np.inf if is_inexact or dtype == FLOAT64 else None
        return self._unwrap(self._rerun.stored(self._wrap(x), dtype, distance=distance, nearly=_NEARLY_EXACT))

    def _constant(self, value: float) -> float:
        return float(self._rerun.constant(value, arithmetic().storage))

    def _decided(self, region: Region, *, has_ties: bool = False) -> tuple[Any, Any]:
        x = self._read(region)
        if not x.is_floating_point():
            return x, 0.0
        # The reruns keep it to measure their doubt by, so a later write must not reach it.
        x = x.clone() if region.storage in self._replay.tape.written else x
        pushed, doubt = self._rerun.decided(self._wrap(x), has_ties=has_ties)
        return self._unwrap(pushed), doubt

    def step(self, node: Node, alteration: Alteration | None) -> None:
        result = next(region for region in node.results if region)
        operands = regions_in((node.arguments, node.options))
        floats = [numpy_type(each.dtype) for each in (result, *operands) if each.dtype.is_floating_point]
        kind = _kind_of(node, result, operands) if floats and self._rerun is not PLAIN else "move"
        arguments, options = self._in_float64(node, result, operands)
        if alteration is not None and alteration.argument is not None:
            arguments = tuple(x * alteration.factor if i == alteration.argument else x for i, x in enumerate(arguments))
        if kind == "move":
            results = self._plain(node, arguments, options)
            self._pass_on(node, result, operands)
        else:
            results = self._erring(node, kind, arguments, options, self._arithmetic(node, floats))
        for region, y in zip(node.results, results, strict=False):
            if region is not None:
                is_altered = alteration is not None and alteration.argument is None and y.is_floating_point()
                self._write(region, y * alteration.factor if alteration and is_altered else y)

    def _in_float64(self, node: Node, result: Region, operands: list[Region]) -> tuple[Any, Any]:
        """The arguments and options. Without a float among them, PyTorch would compute in its default type."""
        arguments, options = replaced((node.arguments, node.options), torch.dtype, _widened)
        if self._rerun is not PLAIN:
            arguments = _with_indices_in_bounds(node.name, arguments, self._tensor)
        if not result.dtype.is_floating_point or any(x.dtype.is_floating_point and x.shape for x in operands):
            return arguments, options
        if KINDS.get(node.name) in ("arithmetic", "function", "jump", "sum", "scan", "series"):
            widen = lambda x: x if x.dtype.is_floating_point else self._tensor(x).double()  # noqa: E731
            return replaced(arguments, Region, widen), options
        if node.op is not None and any(x.name == "dtype" and x.kwarg_only for x in node.op._schema.arguments):
            return arguments, options | {"dtype": torch.float64}
        return arguments, options

    def _plain(self, node: Node, arguments: Any, options: Any) -> list[Any]:
        arguments, options = replaced((arguments, options), Region, self._tensor)
        if self._shortening:
            arguments = self._shortening.applied(node.name, arguments)
        return listed(arguments[0] if node.op is None else node.op(*arguments, **options))

    def _pass_on(self, node: Node, result: Region, operands: list[Region]) -> None:
        """A move leaves the rounding to the next step that computes. A cast or a new value adds its own."""
        held = [each for each in map(self._held_in, operands) if each is not None]
        if any(each.storage in self._inexact for each in operands):
            self._inexact.add(result.storage)
        if result.dtype.is_floating_point and result.dtype.itemsize > 1:
            is_same = any(each.dtype == result.dtype for each in operands) and node.name not in ("full_like", "fill")
            is_narrowed = any(each.dtype.is_floating_point and each.dtype != result.dtype for each in operands)
            if held := held + [numpy_type(result.dtype)] * (is_narrowed or not is_same):
                self._held[result.storage] = coarsest(*held)
        elif node.name in ("_to_copy", "clone") and (known := self._accepts.get(operands[0].storage)):
            self._accepts[result.storage] = result, known[1] if known[0] == operands[0] else None

    def _arithmetic(self, node: Node, floats: list[DType]) -> Any:
        own = floats[0] if floats[0].itemsize > 1 else FLOAT32
        own = own if node.inside is None else coarsest(own, numpy_type(node.inside))
        outer, narrow = self._settings, self._replay.operands
        dtypes = (own, *floats[1:], *([] if narrow is None else [narrow]))
        settings = arithmetic_of(dtypes, outer.declared, outer.thorough, True)
        operands = settings.operands if narrow is None or own == FLOAT64 else coarsest(settings.operands, narrow)
        return settings._replace(work=FLOAT64, tracks=outer.tracks, operands=operands)

    def _erring(self, node: Node, kind: str, arguments: Any, options: Any, settings: Any) -> Any:
        with computing_with(settings):
            if kind in ("jump", "rank"):
                return self._deciding(node, kind, arguments, options)
            read = partial(self._read, narrowest=settings.operands if kind == "product" else None)
            known = {region: read(region) for region in dict.fromkeys(regions_in((arguments, options)))}
            arguments, options = replaced(replaced((arguments, options), Region, known.get), float, self._constant)
            if kind == "mark":
                y = self._unwrap(MARKS[node.name](*map(self._wrap, arguments)))
            elif kind == "arithmetic":
                y = node.op(*arguments, **options)
            else:
                call = Call(node.op, node.name, arguments, options, *self._replay.arrays)
                y = self._unwrap(self._rerun.primitive(lambda: [RULES[kind](call)])[0].value)
        if node.name not in ("folded", "shifted"):
            self._held |= {region.storage: settings.storage for region in node.results if region}
        if _is_inexact(node):
            self._inexact |= {region.storage for region in node.results if region}
        return [y] * len(node.results)

    def _deciding(self, node: Node, kind: str, arguments: Any, options: Any) -> Any:
        result, first = next(region for region in node.results if region), regions_in(arguments)[0]
        # Exact ties among ranked values may be broken either way.
        has_ties = node.name == "topk" or (node.name == "sort" and not options.get("stable"))
        decided = {region: self._decided(region, has_ties=has_ties) for region in regions_in((arguments, options))}
        pushed = replaced((arguments, options), Region, lambda region: decided[region][0])
        results = self._plain(node, *replaced(pushed, float, self._constant))
        if kind == "rank":
            if self._rerun.kind == "push":
                results[0] = self._plain(node, arguments, options)[0]
            self._pass_on(node, result, [first])
        if has_ties and (indices := node.results[1]) is not None and first.shape:
            dim = Call(node.op, node.name, arguments, options, *self._replay.arrays).named("dim", -1)
            keys, doubt = decided[first]
            tied = partial(holds_tied_value, self._wrap(keys), doubt, self._wrap(results[1]), dim)
            self._accepts[indices.storage] = indices, tied
        return results

    def _write(self, region: Region, y: Any) -> None:
        if y.is_floating_point():
            y = y.double()
            if region.dtype.itemsize == 1:
                # Rounding to float8 is part of what the reference means, and not an error.
                y = y.to(region.dtype).double()
        if (known := self.memory.get(region.storage)) is not None and region.storage in self._replay.tape.written:
            if y.untyped_storage().data_ptr() != known.untyped_storage().data_ptr():
                self._tensor(region).copy_(y)
            return
        is_laid_out = y.stride() == region.strides and not y.storage_offset() and not region.offset
        if not is_laid_out or region.storage in self._replay.tape.written:
            extent = (
                region.offset + 1 + sum((n - 1) * step for n, step in zip(region.shape, region.strides, strict=True))
            )
            y = y.new_zeros(max(extent, 0)).as_strided(region.shape, region.strides, region.offset).copy_(y)
        self.memory[region.storage] = whole_storage(y)

    def output(self, region: Region) -> Expected:
        held = self._held_in(region)
        is_coarser = held is not None and float_format(held).unit > float_format(numpy_type(region.dtype)).unit
        y = self._read(region) if is_coarser else self._tensor(region)
        result = Expected(self._wrap(y if y.is_floating_point() or y.dtype == torch.bool else y.long()))
        indices, accepts = self._accepts.get(region.storage, (None, None))
        return result.but(accepts=accepts) if indices == region else result
