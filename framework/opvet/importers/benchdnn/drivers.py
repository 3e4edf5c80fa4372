"""benchdnn's other problems as ONNX operators, and the table of all drivers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from opvet.core.errors import require
from opvet.importers import layers
from opvet.importers.benchdnn import products
from opvet.importers.benchdnn.descriptors import spatial_sizes, windows
from opvet.importers.benchdnn.problem import Problem, Typed
from opvet.importers.layers import Layer, shaped
from opvet.operators.common import broadcast

_POOLS = {"max": 0, "avg_np": 0, "avg_exclude_padding": 0, "avg_p": 1, "avg_include_padding": 1}
_SOFTMAXES = {
    # `inf_as_zero` differs only on a row that is all −inf, which imported cases do not have.
    **dict.fromkeys(("softmax", "accurate", "inf_as_zero", "accurate_inf_as_zero"), "Softmax"),
    **dict.fromkeys(("logsoftmax", "log"), "LogSoftmax"),
}
_COMPARISONS = ("ge", "gt", "le", "lt", "eq")
_BINARY = {
    **{name.lower(): name for name in ("Add", "Sub", "Mul", "Div", "Max", "Min")},
    **{"ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less", "eq": "Equal"},
    **{"select": "Where", "ne": "NotEqual"},
}
_REDUCTIONS = {"sum": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin", "mean": "ReduceMean"}
_NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
_FUNCTIONS = {
    **{name.lower(): name for name in ("Abs", "Exp", "Log", "Mish", "Round", "Sqrt", "Tanh", "Relu", "Elu", "Clip")},
    **{"logistic": "Sigmoid", "gelu_erf": "Gelu", "gelu_tanh": "Gelu", "swish": "Swish", "soft_relu": "Softplus"},
    **{"linear": "Affine", "hardsigmoid": "HardSigmoid", "hardswish": "HardSwish", "pow": "Pow", "square": "Pow"},
}
_ELTWISE = [name + end for name in (*_FUNCTIONS, "clip_v2") for end in ("", "_dst")]
_USUAL_ALPHA = {"relu": 0, "clip": -0.25, "swish": 1, "soft_relu": 1, "pow": 1, "hardswish": 1 / 6}


def _forward_only(problem: Problem, layer: Layer) -> Layer:
    if problem.direction().startswith("FWD"):
        return layer
    gradient = layer._replace(name=f"{layer.name}-backward", output=next(iter(layer.inputs.values())))
    return gradient.refused(f"no ONNX operator is the gradient of {layer.op}")


def _pool(problem: Problem) -> Typed:
    name = problem.algorithm(_POOLS, "max", "pooling_")
    geometry = (problem.batch, problem.descriptor.numbers["ic"], windows(problem.descriptor))
    if name == "max":
        layer = layers.pool("pool-max", "MaxPool", *geometry)
    else:
        layer = layers.pool("pool-average", "AveragePool", *geometry, count_include_pad=_POOLS[name])
    return problem.of_one_type(_forward_only(problem, layer), problem.types("dt", 2), takes_integers=True)


def _softmax(problem: Problem) -> Typed:
    op, shape = _SOFTMAXES[problem.algorithm(_SOFTMAXES, "softmax", "softmax_")], problem.shape
    layer = Layer(op.lower(), op, {"input": shaped(*shape)}, {"axis": problem.whole("axis", 1)}, shaped(*shape))
    if layer.attrs["axis"] >= len(shape):
        layer = layer.refused(f"the tensor has no axis {layer.attrs['axis']}")
    types = problem.types("dt") * 2 if "dt" in problem.options else problem.types("sdt") + problem.types("ddt")
    return problem.of_one_type(_forward_only(problem, layer), types)


def _eltwise(problem: Problem) -> Typed:
    name = problem.algorithm(_ELTWISE, "relu", "eltwise_").removesuffix("_dst").removesuffix("_v2")
    op, x = _FUNCTIONS[name], shaped(*problem.shape)
    alpha = problem.number("alpha", _USUAL_ALPHA.get(name, 0.25))
    beta = problem.number("beta", 0.5 if name == "hardswish" else 0.25)
    attrs: dict[str, Any] = {}
    inputs: dict[str, Any] = {"input" if op in ("Exp", "Log", "Tanh", "Clip") else "X": x}
    fits, types = True, problem.types("dt")
    if name == "relu" and alpha:
        op, attrs = "LeakyRelu", {"alpha": alpha}
    elif op in ("Elu", "Swish"):
        attrs = {"alpha": alpha}
    elif op in ("Affine", "HardSigmoid"):
        attrs = {"alpha": alpha, "beta": beta}
    elif op == "Gelu":
        attrs = {"approximate": "tanh" if name == "gelu_tanh" else "none"}
    elif op == "Clip":
        low = max(alpha, 0) if types[0] == "u8" else alpha
        inputs |= {"min": {"values": low}, "max": {"values": beta}}
        fits = low <= beta and ("f" in types[0] or (low % 1 == beta % 1 == 0 and low >= -128 and beta < 128))
    elif op == "Pow":
        inputs["Y"], fits = {"values": 2 if name == "square" else beta}, name == "square" or alpha == 1
    elif op in ("Softplus", "HardSwish"):
        fits = alpha == 1 if op == "Softplus" else abs(alpha - 1 / 6) < 1e-7 and beta == 0.5
    layer = Layer(f"eltwise-{op.lower()}", op, inputs, attrs, x)
    if not fits:
        layer = layer.refused(f"no ONNX operator is {name} with alpha {alpha:g} and beta {beta:g} in {types[0]}")
    typed = problem.of_one_type(_forward_only(problem, layer), types, takes_integers=op in ("Relu", "Abs", "Clip"))
    return typed._replace(layer=typed.layer._replace(inputs={"X": x})) if typed.layer.unsupported else typed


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
    return problem.of_one_type(_forward_only(problem, layer), problem.types("dt", 2))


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
    return problem.of_one_type(_forward_only(problem, layer), problem.types("dt"))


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
    name, (first, second) = problem.algorithm(_BINARY, "add", "binary_"), _two_shapes(problem)
    op, a, b = _BINARY[name], shaped(*first), shaped(*second)
    require(len(problem.descriptor.shapes) == 2 or op == "Where", "only --alg=select takes a third shape")
    inputs = {"A": a, "B": b}
    if op in ("Max", "Min"):
        inputs = {"data_0_0": a, "data_0_1": b}
    elif op == "Where":
        condition = problem.descriptor.shapes[2 if problem.descriptor.shapes[2:] else 0]
        inputs = {"condition": shaped(*condition, *[1] * (len(first) - len(condition))), "X": a, "Y": b}
    layer = Layer(f"binary-{name}", op, inputs, {}, shaped(*broadcast(tuple(first), tuple(second))))
    if name == "ne":
        layer = layer.refused("no ONNX operator tests for inequality")
    sources = problem.types("sdt", 3 if problem.options.get("sdt", "").count(":") == 2 else 2)[:2]
    result = [each for each in problem.types("ddt") if each != "boolean" or name not in _COMPARISONS]
    return problem.of_one_type(layer, sources + result, takes_integers=op != "Div")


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
    "eltwise": Driver(_eltwise, "dir dt alg alpha beta mb", _inverse(_FUNCTIONS)),
    "lnorm": Driver(_lnorm, "dir dt ss-dt flags eps", {"LayerNormalization": ""}),
    "bnorm": Driver(_bnorm, "dir dt flags mb", {"BatchNormalization": ""}),
    "reduction": Driver(_reduction, "sdt ddt alg p eps", _inverse(_REDUCTIONS)),
    "binary": Driver(_binary, "sdt ddt alg", _inverse(_BINARY)),
}
