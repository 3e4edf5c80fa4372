"""A descriptor with one value of each option, and the data types that those give a layer."""

import math
import re
from typing import Any, NamedTuple

from opvet.core.errors import InvalidCase, require, suggest
from opvet.importers.benchdnn.descriptors import Descriptor
from opvet.importers.layers import Layer
from opvet.numerics.formats import DTYPES, is_float

_TYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"s{bits}": f"int{bits}" for bits in (4, 8, 32, 64)},
    **{"u4": "uint4", "u8": "uint8", "bf16": "bfloat16", "f8_e4m3": "float8_e4m3fn", "f8_e5m2": "float8_e5m2"},
    **dict.fromkeys(("f4_e2m1", "f4_e3m0", "e8m0", "boolean"), ""),
}
_DIRECTIONS = ("FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB", "BWD_DW")


class Typed(NamedTuple):
    layer: Layer
    dtype: str | None  # of the tensors that state none; None if the file does not say


class Problem(NamedTuple):
    descriptor: Descriptor
    options: dict[str, str]  # those that are set

    def direction(self, default: str = "FWD_D") -> str:
        direction = self.options.get("dir", default).upper()
        if direction not in _DIRECTIONS:
            raise InvalidCase(f"unknown --dir={direction}{suggest(direction, _DIRECTIONS)}")
        return direction

    def number(self, name: str, default: float) -> float:
        try:
            value = float(self.options.get(name, default))
        except ValueError:
            value = math.nan
        require(math.isfinite(value), f"--{name} takes numbers, not '{self.options.get(name)}'")
        return value

    def whole(self, name: str, default: int) -> int:
        text = self.options.get(name, str(default))
        require(re.fullmatch("[0-9]{1,15}", text), f"--{name} takes whole numbers, not '{text}'")
        return int(text)

    def flags(self, known: str) -> str:
        flags = self.options.get("flags", "").replace("none", "")
        require(set(flags) <= set(known), f"--flags takes the letters {known}, not '{flags}'")
        return flags

    def algorithm(self, known: Any, default: str, prefix: str = "") -> str:
        name = self.options.get("alg", default).lower().removeprefix(prefix).removesuffix("_use_dst_for_bwd")
        if name not in known:
            raise InvalidCase(f"unknown --alg={self.options.get('alg')}{suggest(name, known)}")
        return name

    @property
    def batch(self) -> int:
        return self.whole("mb", 0) or self.descriptor.numbers.get("mb", 2)

    @property
    def shape(self) -> list[int]:
        first, *rest = self.descriptor.shapes[0]
        return [self.whole("mb", 0) or first, *rest]

    def types(self, option: str, count: int = 1) -> list[str]:
        """By benchdnn's names. One stands for all."""
        if option == "dt" and "cfg" in self.options:  # the older spelling, such as u8s8s32
            names = re.findall(r"[a-z]+\d*", self.options["cfg"].removesuffix("_wino").removesuffix("_full"))
        else:
            names = self.options.get(option, "f32").split(":")
        for name in names:
            if name not in _TYPES:
                raise InvalidCase(f"unknown data type '{name}'{suggest(name, _TYPES)}")
        require(len(names) in (1, count), f"--{option} takes one type here, or {count} joined by colons")
        return names * (count // len(names))

    def of_one_type(self, layer: Layer, types: list[str], *, takes_integers: bool = False) -> Typed:
        """For an operation that ONNX defines on tensors of a single type."""
        if reason := _lacking(types):
            return Typed(layer.refused(reason), None)
        if len(set(types)) > 1:
            layer = layer.refused(f"no ONNX operator also converts between {' and '.join(dict.fromkeys(types))}")
        elif not takes_integers and not _is_float(types[0]):
            layer = layer.refused(f"no ONNX operator computes this in floats and rounds to {types[0]}")
        is_stated = self.options.keys() & {"dt", "cfg", "sdt", "ddt"}
        return Typed(layer, _TYPES[types[0]] if is_stated else None)

    def of_products(self, layer: Layer, types: list[str]) -> Typed:
        """`types` are those of the two factors and of the result. A bias is the third input."""
        stated = self.options.get("bia-dt", "undef")
        bias = types[2] if stated == "undef" or len(layer.inputs) < 3 else self.types("bia-dt")[0]
        if _lacking([*types, bias]) or (len({*types, bias}) == 1 and _is_float(bias)):
            return self.of_one_type(layer, [*types, bias])
        floats = [_is_float(name) for name in (*types, bias)]
        if not any(floats[:2]) and types[2] == "s32" and (bias == "s32" or not floats[3]):
            bias = "s32"
        elif not all(floats):
            reason = f"no ONNX operator takes {types[0]} and {types[1]} to {types[2]}"
            layer = layer.refused(reason + ("" if bias == types[2] else f" with a bias of {bias}"))
        named = zip(layer.inputs.items(), (*types[:2], bias), strict=False)
        inputs = {name: {**keys, "dtype": _TYPES[dtype]} for (name, keys), dtype in named}
        output = {**layer.output, "dtype": _TYPES[types[2]]}
        layer = layer._replace(name=f"{layer.name}-mixed", inputs=inputs, output=output)
        return Typed(layer if any(floats) or layer.unsupported else _quantised(layer), None)


def _quantised(layer: Layer) -> Layer:
    """By the operator that backends have integer kernels for, where there is one."""
    if layer.op == "Conv":
        op = "ConvIntegerBias" if "B" in layer.inputs else "ConvInteger"
        inputs = dict(zip(("x", "w", "bias"), layer.inputs.values(), strict=False))
        return layer._replace(name=layer.name.replace("-mixed", "-integer"), op=op, inputs=inputs)
    if layer.op == "MatMul":
        return layer._replace(name=layer.name.replace("-mixed", "-integer"), op="MatMulInteger")
    return layer


def _lacking(types: list[str]) -> str:
    if "boolean" in types:
        return "ONNX takes boolean only as a condition or as a comparison's result"
    return next((f"opvet has no type for {name}" for name in types if not _TYPES[name]), "")


def _is_float(name: str) -> bool:
    return is_float(DTYPES[_TYPES[name]])
