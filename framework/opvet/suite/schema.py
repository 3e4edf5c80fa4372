"""Checks values against the types in `keys`, and parses data, layouts and tolerances."""

import math
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from opvet.cases.mistakes import Invalid, brief, unknown_key
from opvet.core.data import Data, Quantization
from opvet.core.errors import InvalidCase, KeyPath, require, suggest
from opvet.core.layouts import Layout
from opvet.core.tolerance import Tolerance
from opvet.suite.document import scalar
from opvet.suite.keys import DATA_BY_NAME, DataSpec, QuantizedSpec, ToleranceSpec

Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], value: Any, *path: str | int) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        # A union reports each of its members; the first says enough.
        by_place = {_place(value, details["loc"]): details for details in reversed(error.errors())}
        errors = [InvalidCase(_explain(model, details), *path, *place) for place, details in by_place.items()]
        raise Invalid(errors[::-1]) from None


def _place(value: Any, location: KeyPath) -> KeyPath:
    place = []
    key: Any
    for key in location:
        if (isinstance(value, dict) and key in value) or (isinstance(value, list) and isinstance(key, int)):
            place.append(key)
            value = value[key]
    return tuple(place)


def _explain(model: type[BaseModel], details: ErrorDetails) -> str:
    keys = [field.alias or name for name, field in model.model_fields.items()]
    key, given = details["loc"][0] if details["loc"] else "", details["input"]
    match details["type"]:
        case "extra_forbidden":
            return unknown_key(str(key), keys)
        case "missing":
            return f"'{key}' is missing"
        case "model_type":
            return f"expected a mapping with keys such as {', '.join(keys[:4])}, not {brief(given)}"
        case "bool_type":
            return f"{key} must be true or false, not {brief(given)}"
    wanted = details["msg"].removeprefix("Input ").replace("a valid ", "a ").replace("a integer", "a number")
    return f"{key}: {wanted.replace('dictionary', 'mapping')}, not {brief(given)}"


_DISTRIBUTIONS = ("uniform", "normal", "log_uniform", "integers", "constant", "choice")


def parse_data(value: Any, *path: str | int) -> Data:
    if isinstance(value, str):
        require(value in DATA_BY_NAME, f"unknown data '{value}'{suggest(value, DATA_BY_NAME)}", *path)
        value = DATA_BY_NAME[value]
    spec = validated(DataSpec, value, *path)
    given: list[Any] = [name for name in _DISTRIBUTIONS if getattr(spec, name) is not None]
    require(len(given) < 2, f"data takes one distribution, not {' and '.join(given)}", *path)
    name = given[0] if given else None
    parameters = () if name is None else (spec.constant,) if name == "constant" else tuple(getattr(spec, name))
    numbers = (spec.scale, spec.offset, *(() if name in ("constant", "choice") else parameters))
    require(all(abs(n) < 1e308 and not math.isnan(n) for n in numbers), "data needs finite numbers here", *path)
    if name == "normal":
        require(parameters[1] >= 0, "normal takes [mean, standard deviation]", *path, name)
    elif name in ("uniform", "log_uniform", "integers"):
        require(parameters[0] <= parameters[1], f"{name} takes [low, high], in that order", *path, name)
        message = "log_uniform takes positive limits; add `signed: true` for both signs"
        require(name != "log_uniform" or parameters[0] > 0, message, *path, name)
    special = spec.special if isinstance(spec.special, bool) else tuple(spec.special)
    require(special or spec.special_at == "random", "special_at needs `special` values to place", *path, "special_at")
    placed = spec.special_at, spec.outliers, spec.order
    message = "patches cannot go with special_at, outliers or order, which would fill the whole tensor"
    require(not spec.patches or placed == ("random", 1, None), message, *path, "patches")
    drawn = name, parameters, spec.scale, spec.offset, spec.signed, spec.sparse, special, spec.special_share
    return Data(*drawn, *placed, spec.patches, spec.unused_after, _quantization(spec.quantized, *path, "quantized"))


def _quantization(value: Any, *path: str | int) -> Quantization | None:
    if value is None:
        return None
    spec = validated(QuantizedSpec, {"scale": value} if isinstance(value, str) else value, *path)
    return Quantization(spec.scale, spec.zero_point, spec.tensor_scale, None if spec.block is None else (*spec.block,))


def parse_layouts(value: Any) -> tuple[str | None, ...]:
    """A test's `layout`: one for every input, or a list in which the last serves all further inputs."""
    names = value if isinstance(value, list) and value else [value or None]
    for name in names:
        if name is not None and name not in get_args(Layout):
            raise InvalidCase(f"unknown layout {brief(name)}{suggest(str(name), get_args(Layout))}")
    return tuple(names)


def parse_tolerance(value: Any, *path: str | int) -> Tolerance:
    """From YAML, or from text such as `ulp=4` or `{rtol: 1e-3, atol: 1e-5}`."""
    if isinstance(value, str):
        if value.lower() in ("auto", "exact"):
            return Tolerance("auto" if value.lower() == "auto" else "exact")
        pairs = [part.replace(":", "=").partition("=") for part in value.strip("{} ").split(",")]
        if all(equals for _, equals, _ in pairs) and len({key.strip() for key, _, _ in pairs}) == len(pairs):
            value = {key.strip(): scalar(number.strip()) for key, _, number in pairs}
    forms = "auto, exact, {ulp: N}, {rtol: R, atol: A} or {norm: R}"
    require(isinstance(value, dict), f"a tolerance is {forms}, not {brief(value)}", *path)
    spec = validated(ToleranceSpec, value, *path)
    is_close = spec.rtol is not None or spec.atol is not None
    require(is_close + (spec.ulp is not None) + (spec.norm is not None) == 1, f"a tolerance is one of {forms}", *path)
    if is_close:
        return Tolerance("close", spec.rtol or 0, spec.atol or 0)
    return Tolerance("ulp", spec.ulp) if spec.ulp is not None else Tolerance("norm", spec.norm or 0)
