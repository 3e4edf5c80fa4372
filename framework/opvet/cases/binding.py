"""Works out what a test leaves unsaid about an operator's tensors: their types, and the outputs' shapes."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from opvet.cases import limits
from opvet.cases.inputs import make_inputs
from opvet.cases.mistakes import Invalid, brief, unknown_key
from opvet.core.case import DEFAULT_OPSET, Case, Tensor
from opvet.core.dtypes import parse_dtype
from opvet.core.errors import InvalidCase, require
from opvet.core.job import Source
from opvet.core.operator import Operator
from opvet.core.signature import Parameter, parameter_at
from opvet.numerics.formats import DTYPES, FLOAT32, INT64, NAMES, Array, DType, Shape, kind_of
from opvet.numerics.precision import arithmetic_for, computing_with
from opvet.operators.lookup import main_position, takes

_FALLBACK_TYPES = tuple(DTYPES[name] for name in ("float32", "int32", "uint8", "bool"))


def by_position(written: Any, parameters: tuple[Parameter, ...], what: str) -> list[tuple[int, Any, Any]]:
    """(position, key as written, value) for tensors given by ONNX name or as a list."""
    is_variadic = parameters[-1].variadic
    if isinstance(written, list):
        _check_count(len(written), parameters, what)
        return [(position, position, value) for position, value in enumerate(written)]
    if not isinstance(written, dict):
        raise InvalidCase(f"expected a mapping by name, or a list in ONNX order, not {brief(written)}")
    names = [parameter_at(parameters, i).name for i in range(len(parameters) + is_variadic * len(written))]
    positions = {name.lower(): i for i, name in enumerate(names)} | {name: i for i, name in enumerate(names)}
    positions.setdefault(parameters[-1].name.lower(), len(parameters) - 1)
    found = {key: positions.get(key, positions.get(key.lower(), _numbered(key, what, len(names)))) for key in written}
    if unknown := [key for key, position in found.items() if position is None]:
        raise Invalid([InvalidCase(unknown_key(key, names, what), key) for key in unknown])
    require(len(set(found.values())) == len(found), f"two keys name the same {what}")
    return [(position, key, written[key]) for key, position in found.items() if position is not None]


def _numbered(key: str, what: str, count: int) -> int | None:
    """X_0 and Y_0 name the first input and output, as they do for an operator that opvet does not know."""
    match = re.fullmatch(r"X_(\d{1,4})" if what == "input" else r"Y_(\d{1,4})", key)
    return int(match[1]) if match and int(match[1]) < count else None


def _check_count(count: int, parameters: tuple[Parameter, ...], what: str) -> None:
    if count > len(parameters) and not parameters[-1].variadic:
        raise InvalidCase(f"{count} {what}s are given, but there are only {', '.join(p.name for p in parameters)}")


def check_opset(operator: Operator, pinned: int | None) -> None:
    if pinned is not None:
        require(pinned >= operator.since, f"opvet knows {operator.name} from opset {operator.since} on")
        require(pinned <= operator.until, f"opvet knows {operator.name} up to opset {operator.until}")
    operator.signature_at(pinned or DEFAULT_OPSET)


@lru_cache(maxsize=4096)
def input_types(
    operator: Operator, opset: int, dtype: DType | None, stated: tuple[DType | bool | None, ...]
) -> tuple[tuple[tuple[str, DType] | None, ...], DType, bool]:
    """Each input's name and type, the main input's type, and whether `dtype` binds any input.

    `stated` has each input's own type, None where it has none, or False if it is omitted.
    """
    formal = operator.signature_at(opset).inputs
    _check_count(len(stated), formal, "input")
    parameters = [parameter_at(formal, i) for i in range(max(len(stated), len(formal)))]
    own = [*stated, *[False] * (len(parameters) - len(stated))]
    for parameter, given in zip(parameters, own, strict=True):
        require(
            given is not False or parameter.optional, f"{operator.name} needs the input '{parameter.name}'", "inputs"
        )

    main = parameters[main_position(operator, formal)]
    groups: dict[str, DType] = {}
    for parameter, given in zip(parameters, own, strict=True):
        if isinstance(given, np.dtype) and not operator.is_function:
            groups.setdefault(parameter.group, given)
    if dtype is not None:
        groups[main.group] = dtype
    elif main.group not in groups:
        usual = (DTYPES[operator.dtype],) if operator.dtype else _FALLBACK_TYPES
        groups[main.group] = next((each for each in usual if each in main.dtypes), usual[0])

    types: dict[str, DType] = {}
    for parameter, given in sorted(zip(parameters, own, strict=True), key=lambda pair: pair[0] != main):
        if given is False:
            continue
        if parameter.group not in groups:
            groups[parameter.group] = _natural_type(operator, parameter, types, types.get(main.name, FLOAT32))
        types[parameter.name] = given if isinstance(given, np.dtype) else groups[parameter.group]
        _check_kind(operator, opset, parameter, parameter.group == main.group, types[parameter.name])
    named = tuple((p.name, types[p.name]) if p.name in types else None for p in parameters[: len(stated)])
    is_bound = any(given is None and p.group == main.group for p, given in zip(parameters, own, strict=True))
    return named, types.get(main.name, groups[main.group]), is_bound


def _natural_type(operator: Operator, parameter: Parameter, others: Mapping[str, DType], main: DType) -> DType:
    if (natural := operator.natural.get(parameter.name)) is not None:
        return others[natural] if natural in others else parse_dtype(natural)
    if INT64 in parameter.dtypes and FLOAT32 not in parameter.dtypes:
        return INT64
    return next(each for each in (main, *_FALLBACK_TYPES, *parameter.dtypes) if each in parameter.dtypes)


def _check_kind(operator: Operator, opset: int, parameter: Parameter, is_main: bool, dtype: DType) -> None:
    if is_main:
        require(takes(operator, opset, dtype), f"{operator.name} is not defined for {NAMES[dtype]}", "dtype")
    elif kind_of(dtype) not in map(kind_of, parameter.dtypes):
        raise InvalidCase(f"{operator.name}'s {parameter.name} cannot be {NAMES[dtype]}", "inputs", parameter.name)


def bind_outputs(
    operator: Operator,
    case: Case,
    sources: Sequence[Source | None],
    wanted: Mapping[int, tuple[DType | None, Shape | None]],
    seed: int,
) -> tuple[Case, list[int]]:
    """Adds the required outputs and those `wanted`, by position. Returns the case and their positions."""
    formal = operator.signature_at(case.opset).outputs
    wanted = wanted or ({0: (None, None)} if all(parameter.optional for parameter in formal) else {})
    literals = [source if isinstance(source, np.ndarray) else None for source in sources]
    shapes: Sequence[Shape | None]
    computed: list[DType] = []
    if operator.shapes is not None:
        # An old Split takes its number of parts from how many outputs are asked for.
        asked = (Tensor("", FLOAT32, ()),) * (max(wanted, default=-1) + 1)
        shapes = _inferred_shapes(operator, case._replace(outputs=asked) if asked else case, literals)
    elif operator.reference is not None:
        shapes, computed = _shapes_by_running(operator, case, sources, seed)
    else:
        shapes = [None] * max(len(formal), max(wanted, default=0) + 1)
    types = operator.types(case) if operator.types else ()

    outputs, positions = [], []
    require(max(wanted, default=0) < len(shapes), f"{operator.name} gives only {len(shapes)} output(s) here", "outputs")
    for position, shape in enumerate(shapes[: None if formal[-1].variadic else len(formal)]):
        parameter = parameter_at(formal, position)
        if parameter.optional and position not in wanted:
            continue
        dtype, stated_shape = wanted.get(position, (None, None))
        if shape is not None and stated_shape not in (None, shape):
            message = f"{parameter.name} has shape {list(shape)} here, not {list(stated_shape or ())}"
            raise InvalidCase(message, "outputs", parameter.name)
        if isinstance(types, np.dtype) or types:
            natural = types if isinstance(types, np.dtype) else types[position]
        else:
            natural = _output_type(operator, case, parameter, computed[position] if computed else None)
        if dtype is not None and operator.reference is not None and kind_of(dtype) != kind_of(natural):
            message = f"{parameter.name} cannot be {NAMES[dtype]} here; it is {NAMES[natural]} or a type of that kind"
            raise InvalidCase(message, "outputs", parameter.name)
        name = formal[0].name if len(shapes) == 1 else parameter.name
        outputs.append(Tensor(name, natural if dtype is None else dtype, stated_shape or shape or ()))
        positions.append(position)
    places = () if positions == list(range(len(positions))) else tuple(positions)
    case = case._replace(outputs=tuple(outputs), output_places=places)
    check_sizes(case.outputs)
    if operator.check is not None:
        operator.check(case, *literals)
    return case, positions


def _inferred_shapes(operator: Operator, case: Case, literals: Sequence[Array | None]) -> list[Shape]:
    assert operator.shapes is not None
    arguments: list[Any] = list(case.inputs)
    for position, tensor in enumerate(case.inputs if operator.static else ()):
        if tensor is not None and tensor.name in operator.static:
            if literals[position] is None:
                message = (
                    f"{tensor.name} decides the output's shape, so it needs values; a bare list is a shape, "
                    f"so write `{tensor.name}: {{values: {list(tensor.shape)}}}`"
                )
                raise InvalidCase(message, "inputs", tensor.name)
            arguments[position] = literals[position]
    shapes = operator.shapes(case, *arguments)
    is_several = isinstance(shapes, list) and shapes and not isinstance(shapes[0], int)
    return [tuple(map(int, shape)) for shape in (shapes if is_several else [shapes])]


def _shapes_by_running(
    operator: Operator, case: Case, sources: Sequence[Source | None], seed: int
) -> tuple[list[Shape], list[DType]]:
    try:
        with computing_with(arithmetic_for(case).untracked):
            results = operator.every_output(case, make_inputs(operator, case, sources, seed))
    except InvalidCase:
        raise
    except Exception as error:
        raise InvalidCase(f"the reference of {operator.name} raised {type(error).__name__}: {error}", "op") from error
    return [result.shape for result in results], [result.dtype for result in results]


def _output_type(operator: Operator, case: Case, output: Parameter, computed: DType | None) -> DType:
    formal = operator.signature_at(case.opset).inputs
    group = (t.dtype for i, t in enumerate(case.inputs) if t and parameter_at(formal, i).group == output.group)
    dtype = next(group, INT64 if INT64 in output.dtypes or not output.dtypes else output.dtypes[0])
    # A user's reference that returns indices or a mask from floats shows its type only by running.
    if computed is not None and kind_of(computed) != kind_of(dtype):
        return FLOAT32 if kind_of(computed) == "float" else computed
    return dtype


def cost_of(operator: Operator, case: Case) -> int:
    return case.nbytes + (operator.products(case) // 16 if operator.products else 0)


def check_sizes(tensors: Sequence[Tensor | None]) -> None:
    for tensor in tensors:
        if tensor and math.prod(size or 1 for size in tensor.shape) * tensor.dtype.itemsize > limits.TENSOR_BYTES:
            limit = f"{limits.TENSOR_BYTES >> 40} TiB"
            message = f"{tensor.name} {list(tensor.shape)} is over the limit of {limit} for a tensor"
            raise InvalidCase(message, "inputs", tensor.name)
