"""A case as an ONNX model, for every backend that takes one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opvet.core.case import Case, Tensor
from opvet.core.errors import Unsupported
from opvet.core.signature import ONNX_TYPES, is_onnx_operator, onnx_signature, parameter_at
from opvet.numerics.formats import NAMES, Array, DType, is_float


class OnnxCase(NamedTuple):
    model: onnx.ModelProto  # its outputs are `case.outputs`, in order
    feeds: dict[str, Array]  # the inputs that are not in the model as constants
    notes: list[str]  # how the model differs from the case as written


def to_onnx(
    case: Case, inputs: Sequence[Array | None], *, opset: int | None = None, through: DType | None = None
) -> OnnxCase:
    """Builds the model, or raises Unsupported where ONNX cannot express the case.

    `opset` replaces the case's. `through` casts the first input's type to a wider one and back.
    """
    opset = opset or case.opset
    model = onnx.ModelProto(ir_version=_ir_version(opset))
    model.opset_import.add(domain="", version=opset)
    model.graph.name = "case"
    builder = _Builder(model, opset)

    given = [(tensor, x) for tensor, x in zip(case.inputs, inputs, strict=True) if tensor and x is not None]
    feeds = {}
    if given and all(tensor.constant for tensor, _ in given):
        # A runtime would fold the node away at load time, with a kernel other than the one under test.
        given[0] = given[0][0]._replace(constant=False), given[0][1]
        builder.notes.append(f"{given[0][0].name} is fed, since a node of constants alone would be folded")
    for tensor, x in given:
        if tensor.constant:
            builder.constant(tensor.name, x)
        else:
            _declare(model.graph.input.add(), tensor)
            feeds[tensor.name] = x
    for tensor in case.outputs:
        _declare(model.graph.output.add(), tensor)
        if "." in case.op:
            # Its shape may be known only once it has run.
            model.graph.output[-1].type.tensor_type.ClearField("shape")

    if through is not None:
        builder.add_through(case, through)
    else:
        builder.add(case)
    return OnnxCase(model, feeds, builder.notes)


def _ir_version(opset: int) -> int:
    return max(4, helper.OP_SET_ID_VERSION_MAP.get(("ai.onnx", opset), 7))


def _declare(info: onnx.ValueInfoProto, tensor: Tensor) -> None:
    info.name = tensor.name
    tensor_type = info.type.tensor_type
    tensor_type.elem_type = ONNX_TYPES[tensor.dtype]
    shape = tensor_type.shape
    shape.SetInParent()
    for size in tensor.shape:
        shape.dim.add(dim_value=size)


class _Builder:
    def __init__(self, model: onnx.ModelProto, opset: int) -> None:
        self.model = model
        self.opset = opset
        self.notes: list[str] = []

    def add(self, case: Case) -> None:
        inputs = [tensor.name if tensor else "" for tensor in case.inputs]
        if case.steps and "." not in case.op:
            self.chain(case)
        elif is_onnx_operator(case.op, case.opset):
            self.standard(case, inputs, [tensor.name for tensor in case.outputs])
        elif "." in case.op:
            domain, _, op = case.op.rpartition(".")
            self.model.opset_import.add(domain=domain, version=1)
            self.node(op, inputs, [tensor.name for tensor in case.outputs], case.attrs).domain = domain
        elif case.op == "Affine":
            self.affine(case)
        elif case.op == "ConvIntegerBias":
            self.conv_integer_bias(case)
        else:
            raise Unsupported(f"ONNX has no {case.op}")

    def chain(self, case: Case) -> None:
        for step, inputs, (output,) in case.steps:
            operands = tuple(
                t._replace(name=name) if t and name else None for t, name in zip(step.inputs, inputs, strict=True)
            )
            self.add(step._replace(inputs=operands, outputs=(step.outputs[0]._replace(name=output),)))
        self.notes.append("the steps are separate nodes, for the runtime to fuse")

    def standard(self, case: Case, inputs: list[str], outputs: list[str]) -> None:
        signature = onnx_signature(case.op, self.opset)
        assert signature.attrs is not None
        attrs = {
            name: value
            for name, value in case.attrs.items()
            # An older opset may lack an attribute that is at its default here.
            if name in signature.attrs and (isinstance(value, np.ndarray) or value != signature.attrs[name].default)
        }
        if (len(outputs) > 1 or signature.outputs[0].optional) and not signature.outputs[-1].variadic:
            by_name = {tensor.name: name for tensor, name in zip(case.outputs, outputs, strict=True)}
            formal = onnx_signature(case.op, case.opset).outputs
            outputs = [by_name.get(parameter_at(formal, i).name, "") for i in range(len(formal))]
            while not outputs[-1]:
                outputs.pop()
        node = self.node(case.op, inputs, outputs, {})
        for name, value in attrs.items():
            kind = getattr(onnx.AttributeProto, signature.attrs[name].kind.upper())
            node.attribute.append(_attribute(name, value, kind))

    def add_through(self, case: Case, wide: DType) -> None:
        narrow = case.input(0).dtype
        inputs = [tensor.name if tensor else "" for tensor in case.inputs]
        for i, tensor in enumerate(case.inputs):
            if tensor and tensor.dtype == narrow:
                inputs[i] = f"{tensor.name}.wide"
                self.node("Cast", [tensor.name], [inputs[i]], {"to": ONNX_TYPES[wide]})
        outputs = [f"{tensor.name}.wide" if tensor.dtype == narrow else tensor.name for tensor in case.outputs]
        self.standard(case, inputs, outputs)
        for tensor in case.outputs:
            if tensor.dtype == narrow:
                self.node("Cast", [f"{tensor.name}.wide"], [tensor.name], {"to": ONNX_TYPES[narrow]})
        self.notes.append(f"{NAMES[narrow]} is computed through {NAMES[wide]}, which holds it exactly")

    def affine(self, case: Case) -> None:
        x, y = case.input(0), case.outputs[0]
        factors = {name: np.array(case.attrs[name]).astype(x.dtype) for name in ("alpha", "beta")}
        if not is_float(x.dtype) and any(factors[name] != case.attrs[name] for name in factors):
            raise Unsupported(f"ONNX has no Affine, and {NAMES[x.dtype]} Mul and Add cannot hold its factors")
        alpha, beta = (self.constant(f"{y.name}.{name}", value) for name, value in factors.items())
        self.node("Mul", [x.name, alpha], [f"{y.name}.scaled"], {})
        self.node("Add", [f"{y.name}.scaled", beta], [y.name], {})
        self.notes.append("Affine is lowered to Mul and Add")

    def conv_integer_bias(self, case: Case) -> None:
        x, w, bias, *zero_points = case.inputs
        y = case.outputs[0]
        assert x and w and bias  # noqa: PT018
        if x.dtype.itemsize > 1 or w.dtype.itemsize > 1 or y.dtype != np.int32:
            raise Unsupported(
                f"ONNX has no {NAMES[x.dtype]}×{NAMES[w.dtype]} convolution into {NAMES[y.dtype]}: "
                "ConvInteger takes 8-bit operands and sums in 32 bits"
            )
        operands = [x.name, w.name, *(tensor.name if tensor else "" for tensor in zero_points)]
        self.standard(case._replace(op="ConvInteger"), operands, [f"{y.name}.sums"])
        per_channel = self.constant(f"{y.name}.per_channel", np.array([-1] + [1] * (y.ndim - 2), np.int64))
        self.node("Reshape", [bias.name, per_channel], [f"{y.name}.bias"], {})
        self.node("Add", [f"{y.name}.sums", f"{y.name}.bias"], [y.name], {})
        self.notes.append("ConvIntegerBias is lowered to ConvInteger and Add")

    def constant(self, name: str, value: Array) -> str:
        self.model.graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def node(self, op: str, inputs: list[str], outputs: list[str], attrs: Mapping[str, Any]) -> onnx.NodeProto:
        node = self.model.graph.node.add(op_type=op, input=inputs, output=outputs)
        node.attribute.extend(_attribute(name, value) for name, value in attrs.items())
        return node


def _attribute(name: str, value: Any, kind: Any = None) -> onnx.AttributeProto:
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    return helper.make_attribute(name, value, attr_type=kind)
