"""MatMul, Gemm and Einsum."""

import ml_dtypes
import numpy as np

from .arithmetic import BF16, F16, chop, dot, edits, flush, loads, rounder, skips_tail
from .family import BRAIN, FINE, HALF, SHORT, SINGLE, Family, drawn, row


def matmul(case, a, b, order="blas", bug=""):
    depth = a.shape[-1]
    if bug == "k-tail":
        a, b = a[..., : depth // 16 * 16], b[..., : depth // 16 * 16, :]
    if bug == "split-overlap":
        return dot(a, b, order) + a[..., depth // 2, None] * b[..., depth // 2, None, :]
    if bug == "batch-stride":
        b = b[:1]
    if bug == "stale-accumulator":
        return np.cumsum(dot(a, b, order), 0)
    y = dot(a, b, order)
    if bug == "lost-update":
        y[..., -1, -1] -= (a[..., -1, : depth // 4] * b[..., : depth // 4, -1]).sum(-1)
    return y


def gemm(case, a, b, c=None, order="blas", stored=False, preload=False, scale_first=False, bug=""):
    r, alpha, beta = rounder(case, stored), case.attrs["alpha"], case.attrs["beta"]
    if case.attrs["transA"]:
        a = a.T
    if case.attrs["transB"]:
        b = b.reshape(b.shape[::-1]) if bug == "transb-ignored" else b.T
    if bug == "alpha-in-half":
        alpha = float(F16(alpha))
    if bug == "beta-ignored":
        beta = 1.0
    if bug == "bias-per-split":
        beta *= 4
    if bug == "alpha-on-bias":
        beta *= alpha
    if bug == "bias-tile-index":
        c = c[..., np.arange(c.shape[-1]) % 16]
    bias = 0.0 if c is None else r(beta * c)
    if scale_first:
        a, alpha = a * alpha, 1.0
    if preload and alpha == 1:
        return dot(a, b, order, bias)
    return r(alpha * r(dot(a, b, order))) + bias


def einsum(case, a, b, order="blas"):
    """Lowers a contraction of one letter to a batched product."""
    left, right, out = case.attrs["equation"].replace("->", ",").split(",")
    (inner,) = set(left) - set(out)
    batch = [c for c in out if c in left and c in right]
    m, n = (next(c for c in out if c in side and c not in batch) for side in (left, right))
    a = a.transpose([left.index(c) for c in [*batch, m, inner]])
    b = b.transpose([right.index(c) for c in [*batch, inner, n]])
    return dot(a, b, order).transpose([[*batch, m, n].index(c) for c in out])


def sized(*sizes):
    return [row("MatMul", [*batch, m, k], [*batch, k, n]) for *batch, m, k, n in sizes]


def swap_pairs(y):
    return y[..., np.arange(y.shape[-1]) ^ 1]


ALIGNED = sized((64, 256, 64), (16, 1024, 48), (32, 128, 128))
RAGGED = sized((33, 257, 47), (7, 1001, 65), (1, 770, 100), (50, 75, 19))
BATCHED = sized((4, 24, 72, 40), (3, 17, 130, 29), (2, 3, 16, 64, 32))
DEEP = sized((8, 4096, 16), (5, 3001, 21), (1, 2048, 40), (16, 1536, 16), (32, 1024, 32), (9, 2500, 9))
PLAIN = ALIGNED + RAGGED + BATCHED
POSITIVE = drawn(drawn(DEEP[:3], {"uniform": [0, 1]}), {"uniform": [0, 1]}, 1)
OUTLIERS = drawn(ALIGNED, {"normal": [0, 1], "outliers": 50})
TINY = drawn(drawn(ALIGNED + RAGGED, {"normal": [0, 0.002]}), {"normal": [0, 0.004]}, 1)

mm = Family("matmul", matmul, PLAIN)
mm.sound("blas", "OpenBLAS sgemm on widened operands")
mm.sound("mma", "cuBLAS tensor cores, 16 products a step", order="mma", types=SHORT)
mm.sound("fma", "CUTLASS SIMT, one FMA chain an output", order="fma")
mm.sound("serial", "XNNPACK's scalar kernel without FMA", order="serial")
mm.sound("tiled", "Triton's matmul tutorial", PLAIN + OUTLIERS, order="tiled")
mm.sound("split-k", "CUTLASS split-K with a float32 workspace", DEEP + POSITIVE, order="split")
mm.sound("vector-dot", "llama.cpp's vec_dot with 8 lanes", DEEP + RAGGED, order="simd")
mm.sound("long-chain", "MLAS sgemm, one accumulator", POSITIVE + DEEP[3:5], order="fma")
mm.sound("small-values", "oneDNN brgemm, subnormals kept", TINY, order="tiled")
mm.sound("batched", "cublasGemmStridedBatchedEx", BATCHED, order="mma")
mm.sound("outliers", "Marlin's float32 reduction on outlier channels", OUTLIERS, order="split")
mm.sound("positive", "BLIS's K blocks on same-signed data", POSITIVE, order="tiled")
mm.fault("tf32", "tf32 float16", "TF32 left switched on", types=SINGLE, load=loads("tf32"))
mm.fault("bf16-operands", "bfloat16", "oneDNN's bf16 math mode", types=SINGLE + HALF, load=loads(BF16))
mm.fault("fp8-operands", "float8", "A silent float8 path", load=loads(ml_dtypes.float8_e4m3fn))
mm.fault("half-sums", "float16-accumulation float16", "CUBLAS_COMPUTE_16F", DEEP, HALF, order="float16")
mm.fault("bf16-sums", "bfloat16-accumulation bfloat16", "Sums in the output type", PLAIN, BRAIN, order="bfloat16")
mm.fault("k-tail", "missing-terms tail", "No remainder loop over K", RAGGED)
mm.fault("split-overlap", "extra-terms", "An inclusive end of a K split", like="split-k")
mm.fault(
    "batch-stride",
    "stuck-index strides later-batches wrong-group one-batch one-slice",
    "B's batch stride is 0",
    BATCHED,
)
mm.fault(
    "stale-accumulator", "extra-terms later-batches one-batch one-slice", "A persistent tile is not cleared", BATCHED
)
mm.fault("lost-update", "missing-terms single-element tail border", "A race of splits", ALIGNED + RAGGED, FINE)
mm.fault(
    "n-tail", "tail unwritten zero border one-slice one-channel", "The grid rounds down", RAGGED, finish=skips_tail(16)
)
mm.fault("chopped", "truncation rounding", "The store drops the low bits", types=SHORT, store=chop)
mm.fault("flushed", "flushed zero", "The store flushes subnormals", TINY, HALF, store=flush)
mm.fault("pairs", "swapped shifted strides", "Packed halves in the wrong order", ALIGNED, finish=swap_pairs)

SCALED = [
    row("Gemm", [32, 192], [192, 48], [48], alpha=0.7, beta=1.3),
    row("Gemm", [19, 301], [37, 301], [19, 37], alpha=2.6, beta=0.5, transB=1),
    row("Gemm", [128, 24], [128, 40], [40], alpha=0.3, beta=-1.0, transA=1),
    row("Gemm", [5, 64], [100, 64], [100], alpha=1.7, beta=0.25, transB=1),
    row("Gemm", [48, 33], [33, 65], [48, 65], alpha=-0.9, beta=2.0),
    row("Gemm", [16, 512], [512, 32], [32], alpha=0.15, beta=0.6),
]
LINEAR = [row("Gemm", [m, k], [n, k], [n], transB=1) for m, k, n in [(16, 384, 96), (3, 517, 70), (40, 64, 64)]]
ge = Family("gemm", gemm, SCALED + LINEAR)
ge.sound("epilogue", "CUTLASS LinearCombination in float32", order="mma")
ge.sound("unfused", "PyTorch's mm, mul and add in turn", stored=True)
ge.sound("bias-first", "XNNPACK starts from the bias", LINEAR, order="fma", preload=True)
ge.sound("packed-alpha", "Reference BLAS scales an operand", order="serial", scale_first=True)
ge.sound("split-k", "cuBLASLt split-K and a reduction kernel", order="split")
ge.sound("gemv", "MLAS's dot-product path", order="simd")
ge.fault("beta-ignored", "ignored-attribute", "beta is taken for 1", SCALED)
ge.fault("alpha-on-bias", "ignored-attribute swapped", "alpha scales the bias as well", SCALED)
ge.fault("alpha-in-half", "float16 ignored-attribute gain", "alpha is passed as a half", SCALED, SINGLE)
ge.fault("bias-per-split", "extra-terms ignored-attribute offset", "Every split adds the bias", like="split-k")
ge.fault("bias-tile-index", "stuck-index shifted wrong-group strides", "The bias lacks its tile's offset")
ge.fault("transb-ignored", "transposed ignored-attribute strides", "B is read row-major", LINEAR)
ge.fault("no-bias", "ignored-input skipped-step missing-terms offset", "No epilogue", load=edits(2, np.zeros_like))

CONTRACTIONS = [
    row("Einsum", [2, 4, 20, 64], [2, 4, 33, 64], equation="bhqd,bhkd->bhqk"),
    row("Einsum", [2, 17, 3, 80], [2, 80, 3, 24], equation="bqhk,bkhd->bqhd"),
    row("Einsum", [300, 21], [300, 35], equation="ki,kj->ij"),
    row("Einsum", [4, 12, 256], [4, 256, 48], equation="etd,edf->tef"),
]
es = Family("einsum", einsum, CONTRACTIONS)
es.sound("bmm", "PyTorch lowers to bmm")
es.sound("tensor-cores", "cuTENSOR", order="mma")
es.sound("loops", "A loop nest, as TVM's default schedule", order="serial")
es.fault("half-operands", "float16 tf32", "Autocast left on", CONTRACTIONS * 2, SINGLE, load=loads(F16))

FAMILIES = [mm, ge, es]
