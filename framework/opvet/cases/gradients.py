"""Makes a case ask for gradients: cotangents follow its inputs, and gradients its outputs."""

from collections.abc import Sequence

from opvet.core.case import GRAD, Case, Tensor
from opvet.core.data import Data, normal, uniform
from opvet.core.errors import require, suggest
from opvet.numerics.formats import is_float

# Floating inputs that are settings or statistics, and outputs that only a backward pass or the next call reads.
_FIXED = {
    "Attention": "present_key present_value qk_matmul_output",
    "BatchNormalization": "input_mean input_var mean var running_mean running_var",
    "CastLike": "target_type",
    "Clip": "min max",
    "Dropout": "ratio",
    "LayerNormalization": "Mean InvStdDev",
    "NegativeLogLikelihoodLoss": "weight",
    "Pad": "constant_value",
    "Resize": "roi scales",
    "SoftmaxCrossEntropyLoss": "weights log_prob",
}


def differentiable(case: Case) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs and the outputs that have gradients."""
    fixed = {
        name
        for own, inputs, outputs in case.graph
        for tensors, names in ((own.inputs, inputs), (own.outputs, outputs))
        for tensor, name in zip(tensors, names, strict=True)
        if tensor and tensor.name in _FIXED.get(own.op, "").split()
    }
    inputs, outputs = (
        [x for x in tensors if x and is_float(x.dtype) and x.dtype.itemsize > 1 and x.name not in fixed]
        for tensors in (case.inputs, case.outputs)
    )
    return inputs, outputs


def chosen(tensors: Sequence[Tensor], names: Sequence[str] | None, what: str) -> list[Tensor]:
    known = [tensor.name for tensor in tensors]
    for name in names or ():
        require(name in known, f"no {what} with a gradient is named '{name}'{suggest(name, known)}", "grad")
    return [tensor for tensor in tensors if names is None or tensor.name in names]


def usual_cotangent(output: Tensor) -> Data:
    # A small one for a scalar loss would push float16 gradients towards underflow.
    return normal(0, 1) if output.size > 1 else uniform(1, 2)


def with_gradients(case: Case, inputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Case:
    """The cotangents are named as their outputs."""
    case = case._replace(
        inputs=(*case.inputs, *(y._replace(name=y.name + GRAD) for y in cotangents)),
        outputs=(*case.outputs, *(Tensor(x.name + GRAD, x.dtype, x.shape) for x in inputs)),
        gradients=tuple(x.name for x in inputs),
        cotangents=tuple(y.name for y in cotangents),
    )
    names = [tensor.name for tensor in (*case.inputs, *case.outputs) if tensor]
    for name in (*case.gradients, *case.cotangents):
        require(names.count(name + GRAD) == 1, f"the name '{name}{GRAD}' is needed for the gradient of {name}", "grad")
    return case
