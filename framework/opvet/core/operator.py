"""An operator: its reference, its allowance, and what makes a case of it valid."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from opvet.core.case import Case, Tensor
from opvet.core.data import Data
from opvet.core.draw import Draw
from opvet.core.signature import Attribute, Parameter, Signature, is_onnx_operator, onnx_signature
from opvet.numerics.allowance import Allowance
from opvet.numerics.approx import Approx, approx
from opvet.numerics.formats import Array, DType, Kind, convert, is_float
from opvet.numerics.precision import arithmetic_for, computing_with, widen
from opvet.numerics.tiles import Box, within

DefaultData = Data | Callable[[Case, Tensor], Data | Array]


@dataclass(frozen=True, eq=False)
class Operator:
    """`reference(case, *inputs)` returns an array or an `Approx`, or a tuple of them for several outputs.

    Floats arrive as float64 (long double in a float64 case), integers in 64 bits, and an omitted input as
    None. A generator gets its inputs as they are, and yields `(box, result)` for one tile after another.
    """

    name: str
    reference: Callable[..., Any] | None
    allowance: Allowance | None = None  # without one, tests of float outputs must state a tolerance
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
    products: Callable[[Case], int] | None = None  # how many multiply-adds a case takes, if that dominates
    sample: Callable[[Draw], dict[str, Any]] | None = None  # a random valid test: `inputs`, `attrs` and so on

    def signature_at(self, opset: int) -> Signature:
        if self.signature is not None:
            return self.signature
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

    def tiles(self, case: Case, inputs: Sequence[Array | None]) -> Iterator[tuple[Box, list[Approx]]]:
        """The reference for each of `case.outputs`, tile by tile. Call it under `computing_with`."""
        assert self.reference is not None
        tiles = self.reference(case, *inputs) if self._is_tiled else [((), self.whole_results(case, inputs))]
        for box, result in tiles:
            outputs = [approx(output) for output in self._asked_for(case, result)]
            if self.allowance is not None:
                outputs = [self.allowance(y, tensor.dtype) for y, tensor in zip(outputs, case.outputs, strict=True)]
            yield box, outputs

    def whole_results(self, case: Case, inputs: Sequence[Array | None]) -> list[Approx]:
        """Every output of a reference that is not tiled."""
        assert self.reference is not None
        result = self.reference(case, *(x if x is None else widen(x) for x in inputs))
        return [approx(output) for output in (result if isinstance(result, tuple | list) else [result])]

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
            for box, results in self.tiles(case, inputs):
                for output, result in zip(outputs, results, strict=True):
                    check_shape(self, within(output, box), result)
                    within(output, box)[...] = convert(result.value, output.dtype)
        return outputs

    def can_judge(self, dtype: DType) -> bool:
        """Whether `tolerance: auto` means anything for an output of this type."""
        return self.allowance is not None or not is_float(dtype)


def check_shape(operator: Operator, output: Array, result: Approx) -> None:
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
