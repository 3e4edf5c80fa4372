"""benchdnn's other problems as ONNX operators, and the table of all drivers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from opvet.core.errors import require
from opvet.importers import layers
from opvet.importers.benchdnn import products
from opvet.importers.benchdnn.attributes import BINARY, COMPARISONS, FUNCTIONS, PostOp, function_name
from opvet.importers.benchdnn.chain import single_operator
from opvet.importers.benchdnn.descriptors import spatial_sizes, windows
from opvet.importers.benchdnn.dtypes import WITH_GRADIENTS
from opvet.importers.benchdnn.fused import FusedLayer
from opvet.importers.benchdnn.problem import Problem, Typed
from opvet.importers.layers import Layer, shaped
from opvet.operators.common import broadcast

_POOLS = {"max": 0, "avg_np": 0, "avg_exclude_padding": 0, "avg_p": 1, "avg_include_padding": 1}
_SOFTMAXES = {
    # `inf_as_zero` differs only on a row that is all −inf, which imported cases do not have.
    **dict.fromkeys(("softmax", "accurate", "inf_as_zero", "accurate_inf_as_zero"), "Softmax"),
    **dict.fromkeys(("logsoftmax", "log"), "LogSoftmax"),
}
_REDUCTIONS = {"sum": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin", "mean": "ReduceMean"}
_NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
_ELTWISE = [name + end for name in (*FUNCTIONS, "clip_v2") for end in ("", "_dst")]
_USUAL_ALPHA = {"relu": 0, "clip": -0.25, "swish": 1, "soft_relu": 1, "pow": 1, "hardswish": 1 / 6}


def _in_direction(
    problem: Problem, layer: Layer, types: list[str], *weights: str, takes_integers: bool = False
) -> Typed:
    """`weights` are the inputs whose gradients BWD_DW adds."""
    direction = problem.direction()
    if direction.startswith("FWD"):
        return problem.of_one_type(layer, types, takes_integers=takes_integers)
    layer = layer._replace(name=f"{layer.name}-backward")
    if not {*types} <= {*WITH_GRADIENTS}:
        return problem.of_one_type(layer.refused("only floats of 16 bits or more have gradients"), types)
    gradients = (next(iter(layer.inputs)), *(weights if direction != "BWD_D" else ()))
    return problem.of_one_type(layer, types)._replace(gradients=gradients)


def _pool(problem: Problem) -> Typed:
    name = problem.algorithm(_POOLS, "max", "pooling_")
    geometry = (problem.batch, problem.descriptor.numbers["ic"], windows(problem.descriptor))
    if name == "max":
        layer = layers.pool("pool-max", "MaxPool", *geometry)
    else:
        layer = layers.pool("pool-average", "AveragePool", *geometry, count_include_pad=_POOLS[name])
    return _in_direction(problem, layer, problem.types("dt", 2), takes_integers=True)


def _softmax(problem: Problem) -> Typed:
    op, shape = _SOFTMAXES[problem.algorithm(_SOFTMAXES, "softmax", "softmax_")], problem.shape
    layer = Layer(op.lower(), op, {"input": shaped(*shape)}, {"axis": problem.whole("axis", 1)}, shaped(*shape))
    if layer.attrs["axis"] >= len(shape):
        layer = layer.refused(f"the tensor has no axis {layer.attrs['axis']}")
    types = problem.types("dt") * 2 if "dt" in problem.options else problem.types("sdt") + problem.types("ddt")
    return _in_direction(problem, layer, types)


def _eltwise(problem: Problem) -> Typed:
    name, x, types = (
        function_name(problem.algorithm(_ELTWISE, "relu", "eltwise_")),
        shaped(*problem.shape),
        problem.types("dt") * 2,
    )
    alpha = problem.number("alpha", _USUAL_ALPHA.get(name, 0.25))
    beta = problem.number("beta", 0.5 if name == "hardswish" else 0.25)
    alpha = max(alpha, 0) if (name, types[0]) == ("clip", "u8") else alpha
    form = single_operator(name, alpha, beta)
    op, attrs, constants = form or (FUNCTIONS[name], {}, {"Y": beta} if name == "pow" else {})
    inputs = {"input" if op in ("Exp", "Log", "Tanh", "Clip") else "X": x}
    inputs |= {key.replace("exponent", "Y"): {"values": value} for key, value in constants.items()}
    layer = Layer(f"eltwise-{op.lower()}", op, inputs, attrs, x)
    if (name == "soft_relu" and not alpha) or (op == "Clip" and alpha > beta):
        layer = layer.refused(f"oneDNN has no {name} with alpha {alpha:g} and beta {beta:g}")
    is_whole = alpha % 1 == beta % 1 == 0 and alpha >= -128 and beta < 128
    typed = _in_direction(problem, layer, types, takes_integers=op in ("Relu", "Abs") or (op == "Clip" and is_whole))
    if (form and not typed.graph) or typed.layer.unsupported:
        return typed
    function = PostOp(name, (alpha, beta))
    return typed._replace(graph=FusedLayer(typed.layer, tuple(types), problem.attributes, function=function))


def _scale_and_shift(flags: str, size: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """ONNX always takes them, so those that benchdnn leaves out are ones and zeros."""
    return (
        {"shape": [size], "data": {"uniform": [0.5, 2] if "C" in flags else [1, 1]}},
        {"shape": [size], "data": {"uniform": [-1, 1] if "H" in flags else [0, 0]}},
    )


def _lnorm(problem: Problem) -> Typed:
    shape, flags = problem.shape, problem.flags("GCHM")
    scale, shift = _scale_and_shift(flags, shape[-1])
    attrs = {"epsilon": problem.number("eps", 1 / 16)}
    if "M" in flags:
        layer = Layer("lnorm-rms", "RMSNormalization", {"X": shaped(*shape), "scale": scale}, attrs, shaped(*shape))
        layer = layer.refused("RMSNormalization adds no shift") if "H" in flags else layer
    else:
        layer = Layer("lnorm", "LayerNormalization", {"X": shaped(*shape), "Scale": scale}, attrs, shaped(*shape))
        layer = layer._replace(name="lnorm-shift", inputs={**layer.inputs, "B": shift}) if "H" in flags else layer
    if "G" in flags:
        layer = layer.refused(f"{layer.op} takes no given statistics (--flags=G)")
    weights = (name for name, flag in zip(list(layer.inputs)[1:], "CH", strict=False) if flag in flags)
    return _in_direction(problem, layer, problem.types("dt", 2), *weights)


def _bnorm(problem: Problem) -> Typed:
    descriptor, flags = problem.descriptor, problem.flags("GCHRA")
    channels = descriptor.numbers["ic"]
    x = shaped(problem.batch, channels, *spatial_sizes(descriptor))
    scale, shift = _scale_and_shift(flags, channels)
    inputs = {"X": x, "scale": scale, "B": shift, "input_mean": shaped(channels), "input_var": shaped(channels)}
    attrs = {"epsilon": 1 / 16 if descriptor.eps is None else descriptor.eps, "training_mode": int("G" not in flags)}
    layer = Layer("bnorm", "BatchNormalization", inputs, attrs, x)
    if "G" not in flags:
        layer = layer._replace(name="bnorm-training", more_outputs=2)
    if set(flags) & set("RA"):
        layer = layer.refused("BatchNormalization has no fused ReLU (--flags=R or A)")
    weights = (name for name, flag in (("scale", "C"), ("B", "H")) if flag in flags)
    return _in_direction(problem, layer, problem.types("dt") * 2, *weights)


def _two_shapes(problem: Problem) -> tuple[list[int], list[int]]:
    first, second = problem.descriptor.shapes[:2]
    require(len(second) <= len(first), "the second shape has more axes than the first")
    return first, second + [1] * (len(first) - len(second))


def _reduction(problem: Problem) -> Typed:
    name, (source, result) = problem.algorithm((*_REDUCTIONS, *_NORMS), "sum", "reduction_"), _two_shapes(problem)
    pairs = list(enumerate(zip(source, result, strict=True)))
    require(all(after in (before, 1) for _, (before, after) in pairs), "each axis must keep its size or become 1")
    power, eps = problem.number("p", 1), problem.number("eps", 0)
    norm = {1.0: "ReduceL1", 2.0: "ReduceSumSquare" if "power" in name else "ReduceL2"}.get(power)
    op = _REDUCTIONS.get(name) or norm or "ReduceLp"
    inputs = {"data": shaped(*source), "axes": {"values": [axis for axis, (before, after) in pairs if before != after]}}
    layer = Layer(f"reduction-{op.removeprefix('Reduce').lower()}", op, inputs, {}, shaped(*result))
    if name in _NORMS and (eps or norm is None):
        layer = layer.refused(f"no ONNX operator is {name} with p {power:g} and eps {eps:g}")
    if source == result:
        layer = layer.refused("no axis is reduced")
    types = problem.types("sdt") + problem.types("ddt")
    return problem.of_one_type(layer, types, takes_integers=name in ("sum", "mul", "max", "min"))


def _binary(problem: Problem) -> Typed:
    name, (first, second) = problem.algorithm(BINARY, "add", "binary_"), _two_shapes(problem)
    op, a, b = BINARY[name], shaped(*first), shaped(*second)
    require(len(problem.descriptor.shapes) == 2 or op == "Where", "only --alg=select takes a third shape")
    inputs = {"A": a, "B": b}
    if op in ("Max", "Min"):
        inputs = {"data_0_0": a, "data_0_1": b}
    elif op == "Where":
        condition = problem.descriptor.shapes[2 if problem.descriptor.shapes[2:] else 0]
        inputs = {"condition": shaped(*condition, *[1] * (len(first) - len(condition))), "X": a, "Y": b}
    layer = Layer(f"binary-{name}", op, inputs, {}, shaped(*broadcast(tuple(first), tuple(second))))
    sources = problem.types("sdt", 3 if problem.options.get("sdt", "").count(":") == 2 else 2)[:2]
    (result,) = problem.types("ddt")
    types = [*sources, sources[0] if result == "boolean" and name in COMPARISONS else result]
    typed = problem.of_one_type(layer, types, takes_integers=op != "Div")
    return typed._replace(graph=FusedLayer(layer, tuple(types), problem.attributes)) if name == "ne" else typed


class Driver(NamedTuple):
    layer: Callable[[Problem], Typed]
    options: str  # those that it takes, besides --attr-*
    algorithms: dict[str, str]  # the --alg that gives each ONNX operator


def _inverse(table: dict[str, str]) -> dict[str, str]:
    return {op: name for name, op in reversed(table.items())}


DRIVERS = {
    "conv": Driver(products.conv, "dir dt cfg bia-dt alg mb", {"Conv": ""}),
    "deconv": Driver(partial(products.conv, transposed=True), "dir dt cfg bia-dt alg mb", {"ConvTranspose": ""}),
    "ip": Driver(products.inner_product, "dir dt cfg bia-dt mb", {"Gemm": ""}),
    "matmul": Driver(products.matmul, "dt cfg bia-dt bia-mask grouped", {"MatMul": ""}),
    "pool": Driver(_pool, "dir dt cfg alg mb", {"MaxPool": "", "AveragePool": "avg_np"}),
    "softmax": Driver(_softmax, "dir dt sdt ddt alg axis mb", {"Softmax": "", "LogSoftmax": "logsoftmax"}),
    "eltwise": Driver(_eltwise, "dir dt alg alpha beta mb", _inverse(FUNCTIONS)),
    "lnorm": Driver(_lnorm, "dir dt ss-dt flags eps", {"LayerNormalization": ""}),
    "bnorm": Driver(_bnorm, "dir dt flags mb", {"BatchNormalization": ""}),
    "reduction": Driver(_reduction, "sdt ddt alg p eps", _inverse(_REDUCTIONS)),
    "binary": Driver(_binary, "sdt ddt alg", _inverse(BINARY)),
}
