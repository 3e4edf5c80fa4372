"""Reads a TOSA test folder: from its graph, or else from its name."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from opvet.cases.limits import NESTING, is_shallow
from opvet.core.errors import InvalidCase, Mistake, SuiteError, Unsupported, require
from opvet.importers.tosa.node import Node, Operand, constant, dtype_of, unpacked
from opvet.numerics.formats import DTYPES, Array, DType, Shape, is_float
from opvet.suite.decoding import read_text
from opvet.suite.tensors import literal_array, read_tensor

NAME = re.compile(
    r"(?P<op>[a-z][a-z0-9_]*?)(?:_(?P<kernel>\d+(?:x\d+)+)(?=_\d))?_(?P<shape>\d+(?:x\d+)*)"
    r"_(?P<types>(?:[iuf]|bf)\d[a-z0-9]*|float(?:xfloat)?|b)(?:_(?P<rest>\S*))?"
    r"(?:\s.*)?",  # a copy's name ends in " (1)"
    re.ASCII,
)
_OLD_NAMES = {"padding": "pad", "outpad": "out_pad"}


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        message = f"not valid JSON: {getattr(error, 'msg', error)}"
        raise SuiteError([Mistake(f"{path}:{getattr(error, 'lineno', 1)}", message)]) from None


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.description = read_json(path / "desc.json") if (path / "desc.json").is_file() else {}
        self.graph_file = (path / self.description.get("tosa_file", "test.json")).with_suffix(".json")
        self.graph: Any = read_json(self.graph_file) if self.description or self.graph_file.is_file() else None

    @property
    def version(self) -> str:
        version = self.graph.get("version", {}) if self.graph else None
        return "" if version is None else f"{version.get('_major', 0)}.{version.get('_minor', 0)}"

    def from_graph(self) -> Node:
        blocks = [block for region in self.graph.get("regions", [self.graph]) for block in region["blocks"]]
        operators = [each for block in blocks for each in block["operators"] if not each["op"].startswith("CONST")]
        if len(operators) != 1 or len(operators[0]["outputs"]) != 1:
            raise Unsupported("the graph is not one operator with one result")
        operator, tensors = operators[0], {each["name"]: each for each in blocks[0]["tensors"]}
        if not set(operator["inputs"]) <= tensors.keys() and blocks[0].get("shapes"):
            raise Unsupported(f"opvet cannot import TOSA's {operator['op'].lower()}")
        written = {**operator.get("quant_info", {}), **operator.get("attribute", {})}
        require(is_shallow(written), f"the attributes are nested more than {NESTING} levels deep")
        attrs = {_OLD_NAMES.get(key, key): value for key, value in written.items()}
        files = dict(zip(self.description.get("ifm_name", ()), self.description.get("ifm_file", ()), strict=True))

        inputs = []
        for name in operator["inputs"]:
            tensor = tensors[name]
            shape, dtype = _shape_of(tensor), dtype_of(tensor["type"])
            if tensor.get("data"):
                values = unpacked(tensor["data"], tensor["type"], math.prod(shape))
                require(values.size == math.prod(shape), f"the data of {name} does not fill {list(shape)}")
                inputs.append(Operand(shape, dtype, values.reshape(shape), True))
            else:
                stored = self._stored([files.get(name, name)], dtype, shape)
                is_generated = name in self.description.get("meta", {}).get("data_gen", {}).get("tensors", ())
                require(stored is not None or is_generated, f"the input {files.get(name, name)} is missing")
                inputs.append(Operand(shape, dtype, stored))
        result = tensors[operator["outputs"][0]]
        shape, dtype = _shape_of(result), dtype_of(result["type"])
        stored = None if is_float(dtype) else self._stored(self._result_files(result["name"]), dtype, shape)
        is_promised = self.description.get("expected_result_file") and not is_float(dtype)
        require(stored is not None or not is_promised, "the result that desc.json names is missing")
        node = Node(operator["op"].lower(), attrs, inputs, Operand(shape, dtype, stored))
        return _as_in_1_0(node)

    def from_name(self) -> Node:
        """Its result has no shape if none is stored."""
        found = NAME.fullmatch(self.path.resolve().name)
        if found is None:
            raise InvalidCase("there is no test.json, and the folder's name is not like max_pool2d_1x7x9x3_i8_st11_...")
        op, shape = found["op"], _digits(found["shape"] + "x") if found["shape"] != "0" else []
        fields = {
            match[1]: match[2] for match in re.finditer(r"([a-z]+?)(?=[-\d]|[iuf]\d)([^_]*)", found["rest"] or "")
        }
        types = [_type_in_name(name) for name in found["types"].split("x")]
        names = {
            "st": "stride",
            "kern": "kernel",
            "dilat": "dilation",
            "pad": "out_pad" if "transpose" in op else "pad",
        }
        attrs: dict[str, Any] = {names[key]: _digits(fields[key]) for key in names.keys() & fields.keys()}
        attrs |= {key: int(fields[key]) for key in ("axis", "shift") if key in fields}
        if op in ("clamp", "table", "rescale"):
            raise Unsupported(f"the parameters of {op} are in test.json, which is missing")

        dtype = types[0]
        if not is_float(dtype) and re.search("conv|matmul|mul", op):
            dtype = DTYPES["int64" if types[0] == np.int16 and op != "mul" else "int32"]
        stored = self._stored(self._result_files("result-0"), dtype)
        first = self._stored(["input-0"], types[0])
        require(
            first is None or op in ("add", "sub", "mul") or first.shape == tuple(shape),
            "input-0 has another shape than the folder's name says",
        )
        inputs = [Operand(tuple(shape) if first is None else first.shape, types[0], first)]
        if "conv" in op:
            kernel, channels = _digits(found["kernel"]), shape[-1] if stored is None else stored.shape[-1]
            weights = (
                (*kernel, shape[-1], channels // shape[-1]) if "depthwise" in op else (channels, *kernel, shape[-1])
            )
            inputs += [Operand(weights, types[-1], None, True), Operand((channels,), dtype, None, True)]
        elif op in ("add", "sub", "mul", "matmul", "maximum", "minimum"):
            second = self._stored(["input-1"], types[0])
            usual = (shape[0], shape[2], shape[2] if stored is None else stored.shape[-1]) if op == "matmul" else shape
            inputs.append(Operand(tuple(usual) if second is None else second.shape, types[0], second))
        if types[0] == np.int8 and op in ("matmul", "avg_pool2d"):
            inputs += [Operand((), types[0], None, True)] * 2  # the name does not hold the zero points
        return _as_in_1_0(Node(op, attrs, inputs, Operand(() if stored is None else stored.shape, dtype, stored)))

    def _result_files(self, name: str) -> list[str]:
        listed = self.description.get("expected_result_file", [])
        listed = [listed] if isinstance(listed, str) else listed
        return [*listed, f"Conformance-{name}", *self.description.get("ofm_file", ()), name, f"Computed-{name}"]

    def _stored(self, names: list[str], dtype: DType, shape: Shape | None = None) -> Array | None:
        """From the first of these files that exists. Their types only say how the values were stored."""
        stems = (re.sub(r"\.(npy|json)$", "", name) for name in names)
        files = (self.path / f"{stem}{suffix}" for stem in stems for suffix in (".json", ".npy"))
        file = next((file for file in files if file.is_file()), None)
        if file is None:
            return None
        try:
            values = read_tensor(file, dtype if file.suffix == ".npy" else None)
            holds_bits = values.itemsize == dtype.itemsize and values.dtype.kind in "iu" and dtype != DTYPES["int4"]
            values = values.view(dtype) if holds_bits else literal_array(values, dtype)
            fits = shape is None or values.shape == shape or (values.ndim < 2 and values.size == math.prod(shape))
            require(fits, f"it has shape {list(values.shape)}, and the graph says {list(shape or ())}")
        except InvalidCase as error:
            line = getattr(error.__context__, "lineno", 1)
            raise SuiteError([Mistake(f"{file}:{line}", str(error).removeprefix(f"cannot read '{file}': "))]) from None
        return values if shape is None else values.reshape(shape)


def _shape_of(tensor: dict[str, Any]) -> Shape:
    shape = tuple(tensor.get("shape", ()))
    require(all(type(size) is int and size >= 0 for size in shape), f"{tensor['name']} has the shape {list(shape)}")
    return shape


def _type_in_name(name: str) -> DType:
    spelt = re.sub(r"^([iuf])(?=\d)", lambda found: {"i": "int", "u": "uint", "f": "fp"}[found[1]], name)
    return dtype_of("BOOL" if name == "b" else spelt.upper())


def _digits(text: str) -> list[int]:
    """Each digit is a value, unless x separates them."""
    return [int(value) for value in re.findall(r"-?\d+" if "x" in text else r"-?\d", text)]


def _as_in_1_0(node: Node) -> Node:
    """Older versions hold these inputs as attributes, and leave out those that are 0."""
    op, attrs, inputs, output = node
    first, int8 = inputs[0].dtype, DTYPES["int8"]
    more = []
    if "conv" in op and len(inputs) == 3:
        more = [constant(attrs.get("input_zp", 0), first), constant(attrs.get("weight_zp", 0), inputs[1].dtype)]
    elif op == "matmul" and len(inputs) == 2:
        more = [constant(attrs.get(name, 0), first) for name in ("a_zp", "b_zp")]
    elif op == "avg_pool2d" and len(inputs) == 1:
        more = [constant(attrs.get(name, 0), first) for name in ("input_zp", "output_zp")]
    elif op == "mul" and len(inputs) == 2:
        more = [constant(attrs.get("shift", 0), int8)]
    elif op == "table" and len(inputs) == 1:
        more = [constant(attrs["table"], first)]
    elif op == "rescale" and len(inputs) == 1:
        scale = DTYPES["int32" if attrs.get("scale32") else "int16"]
        more = [constant(attrs["multiplier"], scale), constant(attrs["shift"], int8)]
        more += [constant(attrs.get("input_zp", 0), first), constant(attrs.get("output_zp", 0), output.dtype)]
        attrs = {"rounding_mode": "DOUBLE_ROUND" if attrs.get("double_round") else "SINGLE_ROUND", **attrs}
    elif op == "clamp":
        more = [constant(_limit(attrs, end, first), first) for end in ("min", "max")]
    return Node(op, attrs, inputs + more, output)


def _limit(attrs: dict[str, Any], end: str, dtype: DType) -> Any:
    if f"{end}_val" in attrs:
        return np.frombuffer(bytes(list(attrs[f"{end}_val"])), dtype, 1)[0]
    limit = attrs.get(f"{end}_fp" if is_float(dtype) else f"{end}_int", 0)
    return unpacked(limit, "FP32", 1)[0] if isinstance(limit, list) else limit
