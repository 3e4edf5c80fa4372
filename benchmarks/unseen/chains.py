"""Fused chains, built from the single kernels."""

import numpy as np

from .activations import gelu_erf, gelu_tanh, logistic
from .arithmetic import BF16, F16, chop, exp_base2, rounder, tf32, through
from .convolutions import conv, pool
from .family import BRAIN, FINE, HALF, SHORT, SINGLE, Family
from .norms import batch_norm, layer_norm
from .products import matmul
from .softmax import softmax

STEPS = {
    "MatMul": matmul,
    "Conv": conv,
    "MaxPool": pool,
    "Softmax": softmax,
    "LayerNormalization": layer_norm,
    "RMSNormalization": layer_norm,
    "BatchNormalization": batch_norm,
    "Add": lambda case, a, b: a + b,
    "Mul": lambda case, a, b: a * b,
    "Relu": lambda case, x: np.maximum(x, 0),
    "Gelu": lambda case, x: gelu_erf(x),
    "Swish": lambda case, x: x * logistic(x),
    "HardSwish": lambda case, x: x * np.clip(x + 3, 0, 6) / 6,
    "Transpose": lambda case, x: x.transpose(case.attrs["perm"]),
}


def fused(case, *inputs, keep="operands", methods=None, replace=None, wiring=None, after=None):
    """`keep` says what is rounded to the case's type: every step, the operands of products, or nothing.

    Faults `replace` a step, change its `wiring`, or alter its result `after` it, by the step's number.
    """
    values = {tensor.name: x for tensor, x in zip(case.inputs, inputs, strict=True)}
    r = rounder(case)
    for i, step in enumerate(case.steps):
        op, operands = step.case.op, [values[name] for name in (wiring or {}).get(i, step.inputs)]
        if keep == "steps" or (keep == "operands" and op in ("MatMul", "Conv")):
            operands = [r(x) for x in operands]
        if i in (replace or {}):
            y = replace[i](step.case, *operands)
        else:
            y = STEPS[op](step.case, *operands, **(methods or {}).get(op, {}))
        y = np.reshape(y, step.case.outputs[0].shape)
        values[step.outputs[0]] = after[i](y) if i in (after or {}) else y
    return [values[out.name] for out in case.outputs]


def step(op, inputs="_", output=None, **attrs):
    return {"op": op, "inputs": inputs.split(), "attrs": attrs} | ({"output": output} if output else {})


def weight(*shape):
    """Scaled as a trained layer is, so that activations stay near 1."""
    depth = shape[0] if len(shape) == 2 else np.prod(shape[1:])
    return {"shape": list(shape), "data": {"normal": [0, round(1.5 * float(depth) ** -0.5, 3)]}}


def skip(case, x, *_):
    return x


def using(function, **options):
    return lambda case, *operands: function(case, *operands, **options)


def family(name, rows, basis):
    """Every chain has an unfused, a tensor-core and a float32 form."""
    made = Family(name, fused, rows)
    made.sound("fused", basis, methods=GPU)
    made.sound("eager", "PyTorch's eager mode stores every step", keep="steps")
    made.sound("float32", "A CPU runtime that widens once", keep="nothing", methods=CPU)
    FAMILIES.append(made)
    return made


FAMILIES = []
GPU = {
    "MatMul": {"order": "mma"},
    "Conv": {"order": "mma", "taps_first": True},
    "Softmax": {"exp": exp_base2, "order": "warp", "reciprocal": True},
    "LayerNormalization": {"method": "welford", "root": "rsqrt"},
    "RMSNormalization": {"order": "warp", "root": "rsqrt"},
}
CPU = {"MatMul": {"order": "fma"}, "Conv": {"order": "fma", "preload": True}, "Softmax": {"order": "simd"}}
SIZES = [(16, 64, 256), (33, 72, 150), (4, 128, 344), (1, 96, 384), (20, 50, 131), (8, 160, 200)]


def mlp(m, d, h):
    inputs = {"X": [m, d], "W1": weight(d, h), "B1": [h], "W2": weight(h, d), "B2": [d]}
    steps = [step("MatMul", "X W1", "up"), step("Add", "_ B1"), step("Gelu"), step("MatMul", "_ W2")]
    return {"inputs": inputs, "steps": [*steps, step("Add", "_ B2")]}


f = family("mlp", [mlp(*size) for size in SIZES], "cuBLASLt's bias and Gelu epilogues")
TANH = {2: lambda case, x: gelu_tanh(x)}
f.fault("tanh-gelu", "approximation ignored-attribute", "cuBLASLt's Gelu is the tanh form", types=SINGLE, replace=TANH)
f.fault("no-bias", "ignored-input skipped-step missing-terms", "The first bias is lost", replace={1: skip})
f.fault("relu", "approximation", "The wrong epilogue", replace={2: STEPS["Relu"]})
f.fault("bf16-hidden", "bfloat16", "A bfloat16 workspace", types=FINE, after={2: lambda y: through(y, BF16)})


def swiglu(m, d, h):
    inputs = {"X": [m, d], "G": weight(d, h), "U": weight(d, h), "D": weight(h, d)}
    steps = [step("MatMul", "X G"), step("Swish", output="gate"), step("MatMul", "X U"), step("Mul", "_ gate")]
    return {"inputs": inputs, "steps": [*steps, step("MatMul", "_ D")]}


f = family("swiglu", [swiglu(*size) for size in SIZES], "Liger's SwiGLU")
f.fault("halves-swapped", "swapped", "Gate and up change places", wiring={0: ("X", "U"), 2: ("X", "G")})
f.fault("glu", "approximation skipped-step", "A sigmoid gate", replace={1: lambda case, x: logistic(x)})
f.fault("hidden-tail", "missing-terms tail", "No remainder", f.rows[1::3], replace={4: using(matmul, bug="k-tail")})
f.fault("tf32-hidden", "tf32 float16", "The last product reads TF32", types=SINGLE, after={3: tf32})


def add_norm(op, m, n):
    steps = [step("Add", "X R", "sum"), step(op, "sum S")]
    return {"inputs": {"X": [m, n], "R": [m, n], "S": [n]}, "steps": steps, "outputs": ["Y", "sum"]}


ROWS = [(16, 768), (33, 250), (4, 4096), (7, 1001), (64, 128), (9, 96)]
f = family("add-rms-norm", [add_norm("RMSNormalization", *size) for size in ROWS], "vLLM's fused_add_rms_norm")
f.fault("norm-before-add", "skipped-step swapped ignored-input missing-terms", "Normalises X", wiring={1: ("X", "S")})
f.fault("chopped", "truncation rounding", "The store drops the low bits", types=SHORT, store=chop)

f = family("add-layer-norm", [add_norm("LayerNormalization", *size) for size in ROWS], "SkipLayerNormalization")
f.fault("half-residual", "float16 tf32", "The sum in half", types=SINGLE, after={0: lambda y: through(y, F16)})
UNBIASED = {1: using(layer_norm, bug="n-minus-1")}
f.fault("n-minus-1", "row-statistic gain", "The unbiased variance", types=SINGLE, replace=UNBIASED)


def conv_act(x, filters, activation):
    inputs = {"X": x, "W": weight(filters, x[1], 3, 3), "B": [filters, 1, 1]}
    return {"inputs": inputs, "steps": [step("Conv", "X W", pads=[1] * 4), step("Add", "_ B"), step(activation)]}


IMAGES = [([2, 16, 14, 14], 16), ([1, 3, 23, 21], 10), ([1, 48, 7, 7], 24)]
LAYERS = [conv_act(*image, activation) for activation in ("Relu", "HardSwish") for image in IMAGES]
f = family("conv-bias-act", LAYERS, "cudnnConvolutionBiasActivationForward")
LATE = {1: lambda case, y, bias: np.maximum(y, 0) + bias, 2: skip}
f.fault("bias-last", "swapped", "The bias follows the Relu", LAYERS[:3], replace=LATE)
f.fault("no-activation", "skipped-step", "The post-op is lost", replace={2: skip})
ROLLED = {1: lambda case, y, bias: y + np.concatenate([bias[:-1], bias[:1]])}
f.fault("last-bias", "one-channel one-slice tail offset stuck-index shifted border", "A stale bias", replace=ROLLED)


def stem(x, filters):
    variance = {"shape": [filters], "data": {"uniform": [0.2, 2]}}
    inputs = {"X": x, "W": weight(filters, x[1], 3, 3), "S": [filters], "B": [filters], "M": [filters], "V": variance}
    steps = [step("Conv", "X W"), step("BatchNormalization", "_ S B M V", epsilon=1e-3), step("Relu")]
    return {"inputs": inputs, "steps": [*steps, step("MaxPool", kernel_shape=[2, 2], strides=[2, 2])]}


f = family("conv-norm-pool", [stem(*image) for image in IMAGES], "cuDNN's graph fusion")
CENTRED = {1: lambda case, y, s, b, m, v: batch_norm(case, y, s, b, 0 * m, v)}
f.fault("no-mean", "ignored-input offset row-statistic skipped-step", "The fold omits the mean", replace=CENTRED)

SWAP = step("Transpose", "K", perm=[0, 2, 1])


def scores(h, m, n, d):
    normal = {"normal": [0, 1]}
    inputs = {"Q": {"shape": [h, m, d], "data": normal}, "K": {"shape": [h, n, d], "data": normal}, "V": [h, n, d]}
    inputs |= {"C": {"shape": [], "values": [round(d**-0.5, 4)]}, "M": [m, n]}
    steps = [SWAP, step("MatMul", "Q _"), step("Mul", "_ C"), step("Add", "_ M"), step("Softmax")]
    return {"inputs": inputs, "steps": [*steps, step("MatMul", "_ V")]}


HEADS = [(2, 32, 128, 64), (3, 19, 77, 40), (4, 1, 300, 32), (2, 50, 100, 16), (1, 24, 256, 48), (2, 8, 200, 80)]
f = family("attention-steps", [scores(*size) for size in HEADS], "TensorRT's fused multi-head attention")
f.fault("no-scale", "skipped-step ignored-input ignored-attribute", "Scores are not scaled", replace={2: skip})
RESHAPED = {0: lambda case, k: k.reshape(len(k), k.shape[2], -1)}
f.fault("reshaped-keys", "transposed strides skipped-step", "A view in place of a transpose", replace=RESHAPED)
ONLINE = {4: using(softmax, online=32, bug="no-rescale")}
f.fault("no-rescale", "row-statistic skipped-step gain", "The running sum is not rescaled", replace=ONLINE)


def block(m, d, h):
    inputs = {"X": [m, d], "S1": [d], "S2": [d], "C": {"shape": [], "values": [round(0.3 * d**-0.5, 4)]}}
    inputs |= {name: weight(d, d) for name in ("Wq", "Wk", "Wv", "Wo")} | {"W1": weight(d, h), "W2": weight(h, d)}
    steps = [step("RMSNormalization", "X S1", "n"), step("MatMul", "n Wq", "q"), step("MatMul", "n Wv", "v")]
    steps += [step("MatMul", "n Wk"), step("Transpose", perm=[1, 0]), step("MatMul", "q _"), step("Mul", "_ C")]
    steps += [step("Softmax"), step("MatMul", "_ v"), step("MatMul", "_ Wo"), step("Add", "_ X", "mid")]
    steps += [step("RMSNormalization", "mid S2"), step("MatMul", "_ W1"), step("Gelu"), step("MatMul", "_ W2", "out")]
    return {"inputs": inputs, "steps": [*steps, step("Add", "out mid")]}


BLOCKS = [(32, 64, 128), (19, 48, 100), (24, 32, 128), (50, 40, 90), (16, 96, 192), (8, 64, 256)]
f = family("transformer", [block(*size) for size in BLOCKS], "torch.compile fuses between the products")
f.fault("old-residual", "swapped missing-terms skipped-step", "Adds the block's input", wiring={15: ("out", "X")})
f.fault("shared-scale", "ignored-input swapped stuck-index", "One scale for both norms", wiring={11: ("mid", "S1")})
f.fault("bf16-stream", "bfloat16", "The residual in bfloat16", types=SINGLE, after={10: lambda y: through(y, BF16)})


def linear(m, k, n):
    inputs = {"X": [m, k], "W": weight(k, n), "B": [n]}
    return {"inputs": inputs, "steps": [step("MatMul", "X W"), step("Add", "_ B"), step("Relu")]}


DEEP = [(16, 1024, 32), (5, 2001, 21), (32, 768, 48), (2, 1536, 60), (9, 1100, 33), (8, 4096, 16)]
f = family("linear-relu", [linear(*size) for size in DEEP], "CUTLASS LinearCombinationRelu")
HALF_SUMS, BRAIN_SUMS = ({0: using(matmul, order=order)} for order in ("float16", "bfloat16"))
f.fault("half-sums", "float16-accumulation float16", "Sums in half", types=HALF, replace=HALF_SUMS)
f.fault("bf16-sums", "bfloat16-accumulation bfloat16", "Sums in bfloat16", types=BRAIN, replace=BRAIN_SUMS)
