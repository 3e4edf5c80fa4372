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
            for axis, size in case.open_axes.get(tensor.name, {}).items():
                model.graph.input[-1].type.tensor_type.shape.dim[axis].dim_param = size
            feeds[tensor.name] = x
    for tensor in case.outputs:
        _declare(model.graph.output.add(), tensor)
        if _is_named_kernel(case):
            # Its shape may be known only once it has run.
            model.graph.output[-1].type.tensor_type.ClearField("shape")
        elif case.open_axes:
            for dim in model.graph.output[-1].type.tensor_type.shape.dim:
                dim.Clear()

    if through is not None:
        builder.add_through(case, through)
    else:
        builder.add(case)
    return OnnxCase(model, feeds, builder.notes)


def _is_named_kernel(case: Case) -> bool:
    """Whether it is one node of another domain. A graph that is named after its steps is not."""
    return "." in case.op and case.op != "+".join(step.case.op for step in case.steps)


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
        if case.steps and not _is_named_kernel(case):
            self.notes.append("the steps are separate nodes, for the runtime to fuse")
        else:
            case = case._replace(steps=())
        taken = {case.id}
        for step in case.graph:
            self.step(step.case, [name or "" for name in step.inputs], list(step.outputs))
            if step.case.id not in taken:  # a model's node keeps its name
                self.model.graph.node[-1].name = step.case.id
                taken.add(step.case.id)
            # A runtime would give a mixed product's result its operands' type, and so run another graph.
            y, x = step.case.outputs[0], next(filter(None, step.case.inputs), None)
            if x and x.dtype != y.dtype and step.output not in (each.name for each in case.outputs):
                self.model.graph.value_info.add(name=step.output).type.tensor_type.elem_type = ONNX_TYPES[y.dtype]

    def step(self, case: Case, inputs: list[str], outputs: list[str]) -> None:
        if case.output_places:
            named = dict(zip(case.output_places, outputs, strict=True))
            outputs = [named.get(place, "") for place in range(case.output_places[-1] + 1)]
        if case.op == "SimplifiedLayerNormalization" or (case.op == "LayerNormalization" and self.opset < 17):
            self.node(case.op, inputs, outputs, case.attrs)  # ONNX Runtime's, though in ONNX's domain
        elif is_onnx_operator(case.op, case.opset):
            self.standard(case, inputs, outputs)
        elif "." in case.op:
            domain, _, op = case.op.rpartition(".")
            if all(each.domain != domain for each in self.model.opset_import):
                self.model.opset_import.add(domain=domain, version=1)
            self.node(op, inputs, outputs, case.attrs).domain = domain
        elif case.op == "Affine":
            self.affine(case, inputs[0], outputs[0])
        elif case.op == "ConvIntegerBias":
            self.conv_integer_bias(case, inputs, outputs[0])
        else:
            raise Unsupported(f"ONNX has no {case.op}")

    def standard(self, case: Case, inputs: list[str], outputs: list[str]) -> None:
        signature = onnx_signature(case.op, self.opset)
        assert signature.attrs is not None
        attrs = {
            name: value
            for name, value in case.attrs.items()
            # An older opset may lack an attribute that is at its default here.
            if name in signature.attrs and (isinstance(value, np.ndarray) or value != signature.attrs[name].default)
        }
        is_open = (len(outputs) > 1 or signature.outputs[0].optional) and not signature.outputs[-1].variadic
        if is_open and len(outputs) == len(case.outputs):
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

        def widened(name: str | None, tensor: Tensor | None) -> str:
            return f"{name}.wide" if tensor and tensor.dtype == narrow else name or ""

        for tensor in case.inputs:
            if tensor and tensor.dtype == narrow:
                self.node("Cast", [tensor.name], [f"{tensor.name}.wide"], {"to": ONNX_TYPES[wide]})
        for step, inputs, outputs in case.graph:
            self.step(step, list(map(widened, inputs, step.inputs)), list(map(widened, outputs, step.outputs)))
        for tensor in case.outputs:
            if tensor.dtype == narrow:
                self.node("Cast", [f"{tensor.name}.wide"], [tensor.name], {"to": ONNX_TYPES[narrow]})
        self.notes.append(f"{NAMES[narrow]} is computed through {NAMES[wide]}, which holds it exactly")

    def affine(self, case: Case, x: str, y: str) -> None:
        dtype = case.input(0).dtype
        factors = {name: np.array(case.attrs[name]).astype(dtype) for name in ("alpha", "beta")}
        if not is_float(dtype) and any(factors[name] != case.attrs[name] for name in factors):
            raise Unsupported(f"ONNX has no Affine, and {NAMES[dtype]} Mul and Add cannot hold its factors")
        alpha, beta = (self.constant(f"{y}.{name}", value) for name, value in factors.items())
        self.node("Mul", [x, alpha], [f"{y}.scaled"], {})
        self.node("Add", [f"{y}.scaled", beta], [y], {})
        self.notes.append("Affine is lowered to Mul and Add")

    def conv_integer_bias(self, case: Case, inputs: list[str], output: str) -> None:
        x, w, y = case.input(0), case.input(1), case.outputs[0]
        if x.dtype.itemsize > 1 or w.dtype.itemsize > 1 or y.dtype != np.int32:
            raise Unsupported(
                f"ONNX has no {NAMES[x.dtype]}×{NAMES[w.dtype]} convolution into {NAMES[y.dtype]}: "
                "ConvInteger takes 8-bit operands and sums in 32 bits"
            )
        self.standard(case._replace(op="ConvInteger"), inputs[:2] + inputs[3:], [f"{output}.sums"])
        per_channel = self.constant(f"{output}.per_channel", np.array([-1] + [1] * (y.ndim - 2), np.int64))
        self.node("Reshape", [inputs[2], per_channel], [f"{output}.bias"], {})
        self.node("Add", [f"{output}.sums", f"{output}.bias"], [output], {})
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
