"""An operator: its reference, its allowance, and what makes a case of it valid."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import DEFAULT_OPSET, Case, Tensor
from opvet.core.data import Data
from opvet.core.draw import Draw
from opvet.core.signature import Attribute, Parameter, Signature, is_onnx_operator, onnx_signature
from opvet.numerics.allowance import Allowance, rounded
from opvet.numerics.expected import Expected, expected
from opvet.numerics.formats import Array, DType, Kind, convert, is_float
from opvet.numerics.precision import arithmetic, arithmetic_for, computing_with, widen
from opvet.numerics.rerun import PLAIN, Rule, evaluation
from opvet.numerics.sampling import sampled
from opvet.numerics.tiles import Box, Deferred, joined, within
from opvet.numerics.traced import Traced, is_lost, opaque, traced

Inputs = Sequence[Array | None]
Tile = tuple[int, Box, Expected]  # an output's position, a box within it, and what may be there
DefaultData = Data | Callable[[Case, Tensor], Data | Array]


class Piece(NamedTuple):
    places: dict[int, Box]  # by the output's position
    tiles: Callable[[], list[Tile]]  # most cost nothing until this is called


@dataclass(frozen=True, eq=False)
class Operator:
    """`reference(case, *inputs)` returns an array, or a tuple of them for several outputs.

    Floats arrive as float64 (long double in a float64 case), integers in 64 bits, and an omitted input as
    None. A generator gets its inputs as they are, and yields one of `Tiles` after another.
    """

    name: str
    reference: Callable[..., Any] | None
    allowance: Allowance | None = rounded  # with None, tests of float outputs must state a tolerance
    _: KW_ONLY
    # `shapes(case, *inputs)` gives the output's shape, or a list for several, and raises InvalidCase for a bad
    # case. Inputs are Tensors, or arrays where `static` names them. Without it the reference is run to see.
    shapes: Callable[..., Any] | None = None
    static: tuple[str, ...] = ()  # inputs whose values decide the output's shape
    check: Callable[..., None] | None = None  # `check(case, *literals)` refuses given values; others are None
    reorder: Callable[[Case, list[Array]], list[Array]] | None = None  # into the reference's order, if that is open
    types: Callable[[Case], DType | Sequence[DType]] | None = None  # of the outputs, where ONNX leaves a choice
    main: str | None = None  # the input that a test's `dtype` binds; the first by default
    kinds: tuple[Kind, ...] | None = None  # what the main input may be; by default, the kinds ONNX allows
    dtype: str | None = None  # the main input's type when a test names none, if not float32
    natural: Mapping[str, str] = field(default_factory=dict)  # an input's usual dtype, or an input to follow
    data: Mapping[str, DefaultData] = field(default_factory=dict)  # by input name; "*" is every main input
    choices: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # the values an attribute may take
    since: int = 1  # the opsets whose meaning the reference knows
    until: int = 1000
    signature: Signature | None = None  # for what ONNX lacks; by default the reference's own parameters
    is_function: bool = False  # from @opvet.kernel: its outputs are known only once its worker has run it
    jumps: bool = False  # whether a float result jumps with its input, as a rounding does
    sound_in_float32: bool = False  # whether the reference is itself a sound kernel when it is run in float32
    products: Callable[[Case], int] | None = None  # how many multiply-adds a case takes, if that dominates
    sample: Callable[[Draw], dict[str, Any]] | None = None  # a random valid test: `inputs`, `attrs` and so on

    @property
    def usual_opset(self) -> int:
        """The default, or the nearest to it that has the operator."""
        return min(max(DEFAULT_OPSET, self.since), self.until)

    def signature_at(self, opset: int) -> Signature:
        if self.signature is not None:
            return self.signature
        opset = min(max(opset, self.since), self.until)
        return onnx_signature(self.name, opset) if is_onnx_operator(self.name, opset) else self._implied_signature

    @cached_property
    def _implied_signature(self) -> Signature:
        outputs = (Parameter("Y", variadic=True),)
        if self.reference is None:
            return Signature((Parameter("X", optional=True, variadic=True),), outputs, None)
        inputs = tuple(
            Parameter(p.name, optional=p.default is not p.empty, variadic=p.kind == p.VAR_POSITIONAL)
            for p in list(inspect.signature(self.reference).parameters.values())[1:]
            if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)
        )
        return Signature(inputs, outputs, None)

    @cached_property
    def _is_tiled(self) -> bool:
        return inspect.isgeneratorfunction(self.reference)

    def tiles(self, case: Case, inputs: Inputs) -> Iterator[Tile]:
        """The reference, a box at a time. Call it under `computing_with`."""
        return (tile for piece in self.pieces(case, inputs) for tile in piece.tiles())

    def pieces(self, case: Case, inputs: Inputs) -> Iterator[Piece]:
        """The same, for a caller that needs only some of the tiles."""
        allowance = self.allowance or rounded

        def tiles_of(places: dict[int, Box], rule: Rule) -> list[Tile]:
            found = sampled(rule, always_errs=self.sound_in_float32) if allowance.is_formula else rule()
            results = zip(places.items(), found, strict=True)
            return [(i, box, allowance.in_type(result, case.outputs[i].dtype)) for (i, box), result in results]

        return (Piece(places, partial(tiles_of, places, rule)) for places, rule in self.parts(case, inputs))

    def parts(self, case: Case, inputs: Inputs) -> Iterator[tuple[dict[int, Box], Rule]]:
        """For each tile, its box in each output that it has, and a call that computes it."""
        assert self.reference is not None
        everything: dict[int, Box] = dict.fromkeys(range(len(case.outputs)), ())
        if not self._is_tiled:
            yield everything, partial(self._results, case, self._whole(case, inputs), is_shared=True)
            return
        names = [tensor.name for tensor in case.outputs]
        for box, result in self.reference(case, *inputs):
            if isinstance(result, Traced):
                # Its steps were taken as the tile was made, so only the whole generator can be run again.
                yield everything, partial(self._all_tiles, case, inputs)
                return
            is_shared = not isinstance(box, dict)
            places = dict.fromkeys(everything, box) if is_shared else {names.index(name): box[name] for name in box}
            yield places, partial(self._results, case, result, is_shared=is_shared)

    def _all_tiles(self, case: Case, inputs: Inputs) -> list[Expected]:
        assert self.reference is not None
        tiles = [(box, *self._results(case, y, is_shared=True)) for box, y in self.reference(case, *inputs)]
        return [joined(tiles, case.outputs[0].shape)]  # type: ignore[arg-type]

    def _whole(self, case: Case, inputs: Inputs) -> partial[Any]:
        assert self.reference is not None
        return partial(self.reference, case, *(x if x is None else widen(x) for x in inputs))

    def _results(self, case: Case, result: Any, *, is_shared: bool) -> list[Expected]:
        allowance = self.allowance or rounded
        if isinstance(result, partial):
            result = result.prepared() if isinstance(result, Deferred) else result
            arguments = result.args
            if allowance.is_formula and (arithmetic().tracks or evaluation() is not PLAIN):
                # A user's formula may write to its inputs, and will be run again.
                fresh = np.asarray if self._is_tiled else np.array
                through = arithmetic().passed_through
                arguments = tuple(traced(fresh(x), through) if isinstance(x, np.ndarray) else x for x in arguments)
            call, result = result, result.func(*arguments, **result.keywords)
            if arguments is not call.args and not self._is_tiled and is_lost(result):
                result = opaque(call.func, *(traced(x, None) if isinstance(x, np.ndarray) else x for x in call.args))
        return [allowance.widened(expected(y)) for y in (self._asked_for(case, result) if is_shared else result)]

    def whole_results(self, case: Case, inputs: Inputs) -> list[Expected]:
        """Each of `case.outputs` in one piece, with no sampled allowance."""
        tiles: list[list[tuple[Box, Expected]]] = [[] for _ in case.outputs]
        for places, rule in self.parts(case, inputs):
            for (position, box), result in zip(places.items(), rule(), strict=True):
                tiles[position].append((box, result))
        return [joined(parts, tensor.shape) for parts, tensor in zip(tiles, case.outputs, strict=True)]

    def every_output(self, case: Case, inputs: Inputs) -> list[Array]:
        """Of a reference that is not tiled, for a case whose outputs are not known yet."""
        result = self._whole(case, inputs)()
        return [expected(y).value for y in (result if isinstance(result, tuple | list) else [result])]

    def _asked_for(self, case: Case, result: Any) -> Sequence[Any]:
        if not isinstance(result, tuple | list):
            return [result]
        parameters = self.signature_at(case.opset).outputs
        if parameters[-1].variadic or len(result) == len(case.outputs):
            return result
        names = [parameter.name for parameter in parameters]
        return [result[names.index(tensor.name)] for tensor in case.outputs]

    def evaluate(self, case: Case, inputs: Sequence[Array | None]) -> list[Array]:
        """The reference, rounded to the outputs' types."""
        outputs = [np.empty(tensor.shape, tensor.dtype) for tensor in case.outputs]
        with computing_with(arithmetic_for(case).untracked):
            for position, box, result in self.tiles(case, inputs):
                part = within(outputs[position], box)
                check_shape(self, part, result)
                part[...] = convert(result.value, part.dtype)
        return outputs

    def can_judge(self, dtype: DType) -> bool:
        """Whether `tolerance: auto` means anything for an output of this type."""
        return self.allowance is not None or not is_float(dtype)


def check_shape(operator: Operator, output: Array, result: Expected) -> None:
    # Broadcasting would otherwise hide a faulty reference.
    if result.value.shape != output.shape:
        raise ValueError(
            f"the reference of {operator.name} gave shape {list(result.value.shape)}, not {list(output.shape)}"
        )


def own_signature(inputs: str, outputs: str, **attrs: Attribute) -> Signature:
    """A signature from names such as "x w:W bias?:B": `?` marks an optional one, and `:` its dtype group."""

    def parameters(names: str) -> tuple[Parameter, ...]:
        parts = (word.partition(":") for word in names.split())
        return tuple(Parameter(name.rstrip("?"), group or "T", optional="?" in name) for name, _, group in parts)

    return Signature(parameters(inputs), parameters(outputs), attrs)
