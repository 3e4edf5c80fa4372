"""A descriptor with one value of each option, and the data types that those give a layer."""

import math
import re
from typing import Any, NamedTuple

from opvet.core.errors import InvalidCase, require, suggest
from opvet.importers.benchdnn.attributes import Attributes, attributes
from opvet.importers.benchdnn.descriptors import Descriptor
from opvet.importers.benchdnn.dtypes import TYPES, checked_type, is_float_type, lacking
from opvet.importers.benchdnn.fused import Fused, FusedLayer
from opvet.importers.benchdnn.fused_product import FusedProduct
from opvet.importers.layers import Layer

_DIRECTIONS = ("FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB", "BWD_DW")


class Typed(NamedTuple):
    layer: Layer
    dtype: str | None  # of the tensors that state none; None if the file does not say
    types: list[str]  # by benchdnn's names
    graph: Fused | None = None  # the case, where the layer alone is not
    gradients: tuple[str, ...] = ()  # the inputs whose gradients are asked for
    is_reversed: bool = False  # whether the layer reads benchdnn's dst and writes its src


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
        names = list(map(checked_type, names))
        require(len(names) in (1, count), f"--{option} takes one type here, or {count} joined by colons")
        return names * (count // len(names))

    @property
    def attributes(self) -> Attributes:
        return attributes(self.options)

    def of_one_type(self, layer: Layer, types: list[str], *, takes_integers: bool = False) -> Typed:
        """For an operation that ONNX defines on tensors of a single type. `types` end in the result's."""
        if reason := lacking(types):
            return Typed(layer.refused(reason), None, types)
        is_plain = len(set(types)) == 1 and (takes_integers or is_float_type(types[0]))
        dtype = TYPES[types[0]] if self.options.keys() & {"dt", "cfg", "sdt", "ddt"} else None
        if is_plain and not self.attributes.changes_result:
            return Typed(layer, dtype, types)
        return Typed(layer, dtype, types, FusedLayer(layer, tuple(types), self.attributes))

    def of_products(self, layer: Layer, types: list[str], *, is_plain: bool = True, **details: Any) -> Typed:
        """`types` are those of the two factors and of the result. A bias is the third input."""
        stated = self.types("bia-dt") if "bia-dt" in self.options and len(layer.inputs) > 2 else []
        bias, every = (stated or types)[-1], [*types[:2], *stated, types[2]]
        if lacking(every):
            return self.of_one_type(layer, every)
        floats = [is_float_type(name) for name in (*types, bias)]
        is_integer = not any(floats[:2]) and types[2] == "s32" and (bias == "s32" or not floats[3])
        dtype = TYPES[bias] if len(set(every)) == 1 and self.options.keys() & {"dt", "cfg"} else None
        if self.attributes.changes_result or not (is_plain and (all(floats) or is_integer)):
            return Typed(layer, dtype, every, FusedProduct(layer, tuple(every), self.attributes, **details))
        if len(set(every)) == 1 and floats[0]:
            return Typed(layer, dtype, every)
        named = zip(layer.inputs.items(), (*types[:2], "s32" if is_integer else bias), strict=False)
        inputs = {name: {**keys, "dtype": TYPES[own]} for (name, keys), own in named}
        output = {**layer.output, "dtype": TYPES[types[2]]}
        layer = layer._replace(name=f"{layer.name}-mixed", inputs=inputs, output=output)
        return Typed(_quantised(layer) if is_integer and not layer.unsupported else layer, None, every)


def _quantised(layer: Layer) -> Layer:
    """By the operator that backends have integer kernels for, where there is one."""
    if layer.op == "Conv":
        op = "ConvIntegerBias" if "B" in layer.inputs else "ConvInteger"
        inputs = dict(zip(("x", "w", "bias"), layer.inputs.values(), strict=False))
        return layer._replace(name=layer.name.replace("-mixed", "-integer"), op=op, inputs=inputs)
    if layer.op == "MatMul":
        return layer._replace(name=layer.name.replace("-mixed", "-integer"), op="MatMulInteger")
    return layer
