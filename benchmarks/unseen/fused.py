"""Fused chains."""

import numpy as np

from .base import family
from .pointwise import gelu, sigmoid
from .products import conv
from .rows import layer_norm, rms_norm, softmax


def mlp(k, x, up, b, down):
    h = k.step(k.dot(x, up))
    h = gelu(k, h) + b if k.has("late-bias") else gelu(k, k.step(h + b))
    return k.dot(k.narrow(h) if k.has("mma") else k.step(h), down)


def swiglu(k, x, gate, up):
    gate, up = k.step(k.dot(x, gate)), k.step(k.dot(x, up))
    gate, up = (up, gate) if k.has("halves-swapped") else (gate, up)
    return k.step(gelu(k, gate) if k.has("geglu") else gate * sigmoid(k, gate)) * up


def residual(k, x, r):
    return x if k.has("no-residual") else k.step(x + r)


def conv_relu(k, x, w, b):
    if k.has("late-bias"):
        return np.maximum(conv(k, x, w), 0) + b[:, None, None]
    return conv(k, x, w, b).clip(0, 6 if k.has("relu6") else np.inf)


def attention(k, q, key, v, scale):
    p = softmax(k, k.step(k.step(k.dot(q, key)) * (1 if k.has("no-scale") else scale)))
    return k.dot(k.narrow(p) if k.has("mma") else k.step(p), v)


def block(k, x, w, wq, wk, wv, up, b, down):
    h = k.step(rms_norm(k, x, w))
    q, key, v = (k.step(k.dot(h, m)) for m in (wq, wk, wv))
    x = residual(k, k.step(attention(k, q, key.T, v, 1)), x)
    return k.step(mlp(k, x, up, b, down)) + x


def weight(m, n, gain=1.0):
    return {"shape": [m, n], "data": {"normal": [0, gain * m**-0.5]}}


def chain(text, inputs):
    """Steps read `Op input ... > output`."""
    steps = []
    for step in text.split(";"):
        call, _, output = step.partition(">")
        op, *names = call.split()
        steps.append({"op": op, "inputs": names, **({"output": output.strip()} if output else {})})
    return [{"inputs": i, "steps": steps} for i in inputs]


SIZES = [(16, 64, 128), (9, 100, 77), (33, 72, 200)]
WAYS = "tiled: CUTLASS epilogue; stored: PyTorch eager; split exp2 recip: Triton; stored serial: XNNPACK"
NORMS = "warp recip: Triton; stored warp recip: vLLM; serial: MLAS; stored: PyTorch eager"
LOST = "no-residual: ignored-input skipped-step missing-terms"
MLP = "MatMul {} U; Add _ B; Gelu _; MatMul _ D"
KERNELS = [
    *family(
        "Mlp",
        mlp,
        chain(MLP.format("X"), [{"X": [m, d], "U": weight(d, h), "B": [h], "D": weight(h, d)} for m, d, h in SIZES]),
        WAYS + "; mma: TensorRT",
        "late-bias: swapped offset; quick: approximation; other-form: approximation ignored-attribute; tf32; "
        "f16-acc; sum-tail",
    ),
    *family(
        "SwiGlu",
        swiglu,
        chain(
            "MatMul X G > gate; Sigmoid gate; Mul _ gate > a; MatMul X U; Mul a _",
            [{"X": [m, d], "G": weight(d, h), "U": weight(d, h)} for m, d, h in SIZES],
        ),
        WAYS,
        "halves-swapped: swapped; geglu: approximation; table: approximation; f8-in; bf16-acc",
    ),
    *family(
        "AddLayerNorm",
        lambda k, x, r, w, b: layer_norm(k, residual(k, x, r), w, b),
        chain(
            "Add X R; LayerNormalization _ W B",
            [{"X": [m, 4 * h], "R": [m, 4 * h], "W": [4 * h], "B": [4 * h]} for m, _, h in SIZES],
        ),
        NORMS + "; welford: Apex",
        LOST + "; n-1: row-statistic gain; bf16-in",
    ),
    *family(
        "AddRmsNorm",
        lambda k, x, r, w: rms_norm(k, residual(k, x, r), w),
        chain("Add X R; RMSNormalization _ W", [{"X": [m, 5 * h], "R": [m, 5 * h], "W": [5 * h]} for m, _, h in SIZES]),
        NORMS,
        LOST + "; sum-tail: row-statistic gain; bf16-acc: row-statistic gain missing-terms",
    ),
    *family(
        "ConvRelu",
        conv_relu,
        chain(
            "Conv X W B; Relu _",
            [{"X": [2, c, n, n], "W": [12, c, 3, 3], "B": [12]} for c, n in [(16, 14), (5, 19), (32, 9)]],
        ),
        "tiled: cuDNN; stored: PyTorch eager; serial: XNNPACK",
        "late-bias: swapped offset; relu6: saturation approximation; tf32; "
        "no-bias: ignored-input offset skipped-step missing-terms zero",
    ),
    *family(
        "AttentionSteps",
        attention,
        chain(
            "MatMul Q K; Mul _ S; Softmax _; MatMul _ V",
            [
                {"Q": [2, m, d], "K": [2, d, n], "V": [2, n, d], "S": {"shape": [], "values": [0.125]}}
                for m, d, n in SIZES
            ],
        ),
        WAYS + "; online mma: TensorRT",
        "no-scale: ignored-input ignored-attribute skipped-step; no-rescale: skipped-step row-statistic gain; "
        "zero-fill: extra-terms row-statistic gain tail border; bf16-in",
    ),
    *family(
        "Block",
        block,
        chain(
            "RMSNormalization X W > h; MatMul h Q > query; MatMul h K; Transpose _ > key; MatMul h V > value; "
            "MatMul query key; "
            "Softmax _; MatMul _ value; Add _ X > r; " + MLP.format("r") + "; Add _ r",
            [
                {
                    "X": [m, d],
                    "W": [d],
                    "Q": weight(d, d, d**-0.5),
                    "K": weight(d, d),
                    "V": weight(d, d),
                    "U": weight(d, h),
                    "B": [h],
                    "D": weight(h, d),
                }
                for m, d, h in SIZES
            ],
        ),
        WAYS,
        LOST + "; quick: approximation; bf16-acc; tf32",
    ),
]
