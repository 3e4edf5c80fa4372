"""Reads benchdnn's --attr-* options: post-ops, scales, zero points and precision."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from opvet.core.errors import InvalidCase, require, suggest
from opvet.importers.benchdnn.dtypes import TYPES, checked_type, dtype_of, is_float_type, lacking
from opvet.numerics.formats import FLOAT32, value_range

COMPARISONS = {"ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less", "eq": "Equal", "ne": "Equal"}
BINARY = {**{op.lower(): op for op in ("Add", "Sub", "Mul", "Div", "Max", "Min")}, **COMPARISONS, "select": "Where"}
FUNCTIONS = {
    **{name.lower(): name for name in ("Abs", "Exp", "Log", "Mish", "Round", "Sqrt", "Tanh", "Relu", "Elu", "Clip")},
    **{"logistic": "Sigmoid", "gelu_erf": "Gelu", "gelu_tanh": "Gelu", "swish": "Swish", "soft_relu": "Softplus"},
    **{"linear": "Affine", "hardsigmoid": "HardSigmoid", "hardswish": "HardSwish", "pow": "Pow", "square": "Pow"},
}
# Bit n of a mask is set where the values differ along axis n.
MASKS = {
    **{"common": 0, "host_scalar": 0, "per_oc": 2, "per_ocic": 3, "per_dim_01": 3},
    **{f"per_dim_{axis}": 1 << axis for axis in range(4)},
    **dict.fromkeys(("per_tensor", "mx", "dynamic_fp"), -1),
}
_FPMATH = {"strict": "", "tf32": "tf32", "f16": "tf32", "bf16": "bfloat16-operands", "any": "bfloat16-operands"}
_ACCUMULATORS = ("strict", "f32", "s32", "f16", "relaxed", "any")
_MOST_POST_OPS = 32  # oneDNN's own limit
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)


class Spread(NamedTuple):
    """A further tensor, and how it is spread over the one that it applies to."""

    mask: str  # a number, or a key of MASKS
    dtype: str
    groups: tuple[int, ...] = ()  # how many elements share a value, along the last axes
    value: float | None = None  # None is drawn
    tag: str = ""


class PostOp(NamedTuple):
    name: str
    numbers: tuple[float, ...] = ()  # alpha, beta and scale; for a sum, scale and zero point
    tensors: tuple[Spread, ...] = ()


class Attributes(NamedTuple):
    post_ops: tuple[PostOp, ...] = ()
    scales: Mapping[str, Spread] = {}  # by src, src1, wei or dst
    zero_points: Mapping[str, Spread] = {}
    refusal: str = ""

    @property
    def changes_result(self) -> bool:
        return bool(self.post_ops or self.scales or self.zero_points)


class _Refused(Exception):
    """It is valid, but no case can express it."""


def attributes(options: Mapping[str, str]) -> Attributes:
    return _attributes(tuple(pair for pair in options.items() if pair[0].startswith("attr-")))


@lru_cache(maxsize=4096)
def _attributes(options: tuple[tuple[str, str], ...]) -> Attributes:
    found = Attributes()
    for name, text in options:
        try:
            if name == "attr-post-ops":
                found = found._replace(post_ops=tuple(map(_post_op, _parts(text))))
            elif name == "attr-scales":
                found = found._replace(scales=dict(_by_argument(text, "f32")))
            elif name == "attr-zero-points":
                found = found._replace(zero_points=dict(_by_argument(text, "s32")))
            elif name not in ("attr-fpmath", "attr-acc-mode"):
                raise _Refused
        except _Refused as reason:
            refusal = f"opvet cannot honour --{name}={text[:80]}" + (f": {reason}" if reason.args else "")
            found = found._replace(refusal=found.refusal or refusal)
        except InvalidCase as error:
            raise InvalidCase(f"in --{name}={text[:80]}: {error}") from None
    return found


def precision(options: Mapping[str, str], types: list[str]) -> str:
    """What --attr-fpmath and --attr-acc-mode permit, as a declaration. `types` are the tensors'."""
    mode, _, for_integers = options.get("attr-fpmath", "strict").lower().partition(":")
    require(for_integers in ("", "true", "false", "0", "1"), "--attr-fpmath reads like bf16 or bf16:true")
    sums = options.get("attr-acc-mode", "strict").lower()
    for option, value, known in (("fpmath", mode, _FPMATH), ("acc-mode", sums, _ACCUMULATORS)):
        if value not in known:
            raise InvalidCase(f"unknown --attr-{option}={value}{suggest(value, known)}")
    half = next((TYPES[name] for name in ("bf16", "f16") if name in types), None)
    declared = {"f16": "float16-accumulate", "any": half and f"{half}-accumulate"}
    declared["relaxed"] = half and f"{half}-partial-sums"
    return "+".join(filter(None, (_FPMATH[mode], declared.get(sums))))


def _parts(text: str) -> list[str]:
    parts = re.split(r"(?<![0-9.]e)\+", text.lower())
    require(len(parts) <= _MOST_POST_OPS, f"it may have {_MOST_POST_OPS} parts at most")
    return parts


def _number(text: str) -> float:
    require(_NUMBER.fullmatch(text) and abs(float(text)) <= value_range(FLOAT32)[1], f"'{text}' is no float32 number")
    return float(text)


def _mask(text: str) -> str:
    if text not in MASKS and not re.fullmatch("[0-9]{1,9}", text):
        raise InvalidCase(f"unknown policy '{text}'{suggest(text, MASKS)}")
    return text


def _type(name: str) -> str:
    if reason := lacking([checked_type(name)]):
        raise _Refused(reason)
    return name


def _by_argument(text: str, usual: str) -> Iterator[tuple[str, Spread]]:
    """After the mask, a field is known by its form. Verbose logs give no value, and older files mark one with `*`."""
    for part in _parts(text):
        argument, _, rest = part.partition(":")
        argument, (mask, *fields) = argument.removesuffix("0"), rest.split(":")
        if re.fullmatch(r"msrc\d*|attr_post_op_dw_\w+", argument):
            raise _Refused
        require(argument in ("src", "src1", "wei", "dst"), f"'{argument}' is not src, src1, wei or dst")
        spread = Spread(_mask(mask), usual)
        for field in fields:
            if _NUMBER.fullmatch(field := field.removesuffix("*")):
                spread = spread._replace(value=_number(field))
            elif re.fullmatch("[1-9][0-9]{0,14}x[1-9][0-9]{0,14}", field):
                spread = spread._replace(groups=tuple(map(int, field.split("x"))))
            elif field in ("dynamic_mx", "dynamic_fp"):
                spread = spread._replace(mask=field.replace("dynamic_mx", "mx"))
            elif field != "host_scalar":
                spread = spread._replace(dtype=_type(field))
        is_scale = usual == "f32"
        kind = "a scale is a float" if is_scale else "a zero point is an integer"
        require(is_float_type(spread.dtype) == is_scale, f"{kind}, not {spread.dtype}")
        if (value := spread.value) is not None:
            low, high = value_range(dtype_of(spread.dtype))
            require(low <= value <= high and (is_scale or value % 1 == 0), f"{value:g} does not fit {spread.dtype}")
            require(value or not is_scale, "a scale cannot be 0")
        if spread.mask in ("mx", "dynamic_fp"):
            require(is_scale and argument == "dst" and spread.groups, f"{spread.mask} is for dst's scales, with groups")
        yield argument, spread if spread.mask in ("0", "common", "host_scalar") else spread._replace(value=None)


def _post_op(text: str) -> PostOp:
    name, *fields = text.split(":")
    name = function_name(name.removeprefix("binary_"))
    if name == "dw" or name.startswith("dw_k"):
        raise _Refused("a depthwise convolution is no elementwise step")
    if name == "sum":
        require(len(fields) < 4, "a sum takes a scale, a zero point and a type")
        scale, zero_point, dtype = *fields, *("1", "0", "")[len(fields) :]
        return PostOp(name, (_number(scale), _number(zero_point)), (Spread("per_tensor", dtype and _type(dtype)),))
    if name == "prelu":
        return PostOp(name, (), (Spread(_mask(fields[0] if fields else "common"), "f32"),))
    if name in BINARY:
        require(fields, f"{name} needs a type, as in {name}:f32")
        dtype, *spread = fields[0].split(".") if name == "select" else fields
        tensors = [_operand(_type(dtype), spread or ["common"])]
        if name == "select":
            tensors.append(_operand("s8", fields[1].split(".") if fields[1:] else ["per_tensor"]))
        return PostOp(name, (), tuple(tensors))
    if name not in FUNCTIONS:
        raise InvalidCase(f"unknown post-op '{name}'{suggest(name, [*FUNCTIONS, *BINARY, 'sum', 'prelu'])}")
    require(len(fields) < 4, f"{name} takes alpha, beta and a scale")
    numbers = tuple(map(_number, (*fields, *("0", "0", "1")[len(fields) :])))
    if name == "soft_relu" and not numbers[0]:
        raise _Refused("soft_relu divides by its alpha, which is 0")
    return PostOp(name, numbers)


def _operand(dtype: str, fields: list[str]) -> Spread:
    return Spread(_mask(fields[0]), dtype, tag=fields[1] if fields[1:] else "")


def function_name(name: str) -> str:
    """Without what only picks among oneDNN's kernels."""
    return name.removeprefix("eltwise_").removesuffix("_use_dst_for_bwd").removesuffix("_dst").removesuffix("_v2")
