"""The output types that kernels commonly give in place of ONNX's."""

from collections.abc import Mapping, Sequence

from opvet.core.case import Case, Step, Tensor
from opvet.core.operator import Operator
from opvet.numerics.formats import DTYPES, FLOAT32, INT64, NAMES, DType, is_float, kind_of

_INT32 = DTYPES["int32"]
# The output's type is what these are asked for.
_CONVERSIONS = ("Cast", "CastLike", "QuantizeLinear", "DynamicQuantizeLinear", "ConstantOfShape", "EyeLike")
_SUMS = ("Sum", "Mean", "Softmax", "AveragePool", "Loss", "ReduceL", "Prod", "Attention")  # parts of names


def with_given_types(case: Case, operators: Mapping[str, Operator], given: Sequence[DType]) -> Case:
    """The case with each output in its `given` type, where that is usual. Any other type remains a fault."""
    read = {name for step in case.steps for name in step.inputs}
    taken = {
        output.name: dtype
        for output, dtype in zip(case.outputs, given, strict=True)
        if dtype != output.dtype and output.name not in read and _is_usual(case, operators, output, dtype)
    }
    if not taken:
        return case

    def retyped(tensors: Sequence[Tensor], names: Sequence[str]) -> tuple[Tensor, ...]:
        return tuple(y._replace(dtype=taken.get(name, y.dtype)) for y, name in zip(tensors, names, strict=True))

    steps = (s._replace(case=s.case._replace(outputs=retyped(s.case.outputs, s.outputs))) for s in case.steps)
    return case._replace(outputs=retyped(case.outputs, [y.name for y in case.outputs]), steps=tuple(steps))


def _is_usual(case: Case, operators: Mapping[str, Operator], output: Tensor, dtype: DType) -> bool:
    last = next(step for step in case.graph if output.name in step.outputs)
    if dtype not in NAMES or kind_of(dtype) != kind_of(output.dtype) or last.case.op in _CONVERSIONS:
        return False
    inputs = [x for x in case.inputs if x is not None]
    sums = any(_sums(step, operators) for step in case.graph)
    if not is_float(dtype):
        is_widened = sums and dtype in (_INT32, INT64) and dtype.itemsize > output.dtype.itemsize
        return is_widened or (dtype == _INT32 and _is_index(last, operators, output.name))
    # The data is the first input or the largest. A scale or a bias may widen the result, but not narrow it.
    data = {x.dtype for x in (*inputs[:1], *sorted(inputs, key=lambda x: -x.size)[:1])}
    if dtype in data or (dtype == FLOAT32 and any(x.dtype == FLOAT32 for x in inputs) and output.dtype.itemsize < 4):
        return True
    if any(each.itemsize == 1 and kind_of(each) != "bool" for each in data):  # quantised
        has_wider_data = any(is_float(each) and each.itemsize > 1 for each in data)
        if not has_wider_data and not last.case.attrs.get("output_dtype"):
            return dtype.itemsize in (2, 4)
    return sums and dtype == FLOAT32 and output.dtype.itemsize < 4


def _sums(step: Step, operators: Mapping[str, Operator]) -> bool:
    """Whether a kernel has the result in a wide accumulator anyway."""
    return operators[step.case.op].products is not None or any(word in step.case.op for word in _SUMS)


def _is_index(step: Step, operators: Mapping[str, Operator], result: str) -> bool:
    name = step.case.outputs[step.outputs.index(result)].name
    formal = operators[step.case.op].signature_at(step.case.opset).outputs
    return any(each.name == name and each.dtypes == (INT64,) for each in formal)
