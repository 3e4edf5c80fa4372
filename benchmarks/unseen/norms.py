"""Normalisations."""

import numpy as np

from .arithmetic import BF16, F16, F32, chop, edits, fma, loads, rounder, rsqrt, skips_tail, through, tiles, total
from .family import BRAIN, FINE, HALF, SHORT, SINGLE, Family, drawn, row, setting


def welford(x, bug):
    """Moments of tiles, merged by Chan's rule."""
    mean, squares, count = 0.0, 0.0, 0
    for block in np.array_split(x, min(16, x.shape[-1]), -1):
        size = block.shape[-1]
        local = total(block) / size
        gap, share = local - mean, size / (count + size)
        squares = squares + total((block - local) ** 2) + (0 if bug == "merge-term" else gap * gap * (count * share))
        mean, count = mean + gap * share, count + size
    return mean, squares / count


def standardise(x, epsilon, centre=True, method="two-pass", order="pairwise", root="divide", bug=""):
    count = x.shape[-1]
    seen = x[..., : count // 32 * 32] if bug == "statistics-tail" else x
    if bug == "padded-variance":
        seen = tiles(x, 128).reshape(*x.shape[:-1], -1)
    if bug == "padded-count":
        count += -count % 128
    if bug == "centres" or bug == "no-centring":
        centre = not centre
    mean = total(seen, order) / count if centre else F32(0)
    if method == "welford":
        mean, variance = welford(x, bug)
    elif method == "moments":
        variance = np.maximum(total(x * x, order) / count - mean * mean, 0)
    else:
        squares = (seen - mean) ** 2
        squares = through(squares, F16) if bug == "half-squares" else squares
        variance = total(squares, order) / (count - (bug == "n-minus-1"))
    if bug == "first-statistics":
        mean, variance = mean[:1], variance[:1]
    if bug == "epsilon-outside":
        return (x - mean) / (np.sqrt(variance) + epsilon)
    variance = variance + {"no-epsilon": 0.0, "fixed-epsilon": 1e-5}.get(bug, epsilon)
    if root == "divide":
        return (x - mean) / np.sqrt(variance)
    inverse = rsqrt(variance, {"newton": 3, "one-newton": 1}.get(root))
    return (x - mean) * (through(inverse, BF16) if bug == "bf16-rstd" else inverse)


def affine(case, y, scale, bias, stored):
    r = rounder(case)
    return r(r(y) * scale) + bias if stored else fma(y, scale, bias)


def layer_norm(case, x, scale, bias=None, stored=False, **method):
    rows = x.reshape(*x.shape[: case.attrs["axis"]], -1)
    y = standardise(rows, case.attrs["epsilon"], case.op == "LayerNormalization", **method)
    return affine(case, y.reshape(x.shape), scale, F32(0) if bias is None else bias, stored)


def group_norm(case, x, scale, bias, stored=False, bug="", **method):
    batch, channels = x.shape[:2]
    groups = case.attrs.get("num_groups", channels)
    if bug == "strided-groups":
        order = np.arange(channels).reshape(-1, groups).T.ravel()
        y = standardise(x[:, order].reshape(batch, groups, -1), case.attrs["epsilon"], **method)
        y = y.reshape(x.shape)[:, np.argsort(order)]
    else:
        y = standardise(x.reshape(batch, groups, -1), case.attrs["epsilon"], bug=bug, **method)
    if bug == "scale-per-group":
        scale = np.repeat(scale[:: channels // groups], channels // groups)
    return affine(case, y.reshape(batch, channels, -1), scale[:, None], bias[:, None], stored)


def batch_norm(case, x, scale, bias, mean, variance, form="direct", bug="", **method):
    x, epsilon = x.reshape(*x.shape[:2], -1), case.attrs["epsilon"]
    scale, bias, mean, variance = (v[:, None] for v in (scale, bias, mean, variance))
    if case.attrs["training_mode"] and bug != "running-statistics":
        y = standardise(x.swapaxes(0, 1).reshape(len(scale), -1), epsilon, bug=bug, **method)
        return fma(y.reshape(len(scale), len(x), -1).swapaxes(0, 1), scale, bias)
    if form == "steps":
        r = rounder(case)
        return r(r(r(x - mean) / r(np.sqrt(r(variance + epsilon)))) * scale) + bias
    inverse = 1 / (np.sqrt(variance) + epsilon) if bug == "epsilon-outside" else rsqrt(variance + epsilon)
    if form == "direct":
        return fma(scale * (x - mean), inverse, bias)
    gain = through(scale * inverse, F16) if bug == "half-gain" else scale * inverse
    return fma(x, gain, bias - mean * (inverse if bug == "fold-lacks-scale" else gain))


def other_norm(case, x, order="pairwise", reciprocal=False, bug=""):
    attrs = case.attrs
    if case.op == "MeanVarianceNormalization":
        rows = x.swapaxes(0, 1)
        return standardise(rows.reshape(len(rows), -1), 0.0, order=order, bug=bug).reshape(rows.shape).swapaxes(0, 1)
    if case.op == "LpNormalization":
        length = total(np.abs(x), order) if attrs["p"] == 1 and bug != "always-l2" else np.sqrt(total(x * x, order))
        return x * (1 / length) if reciprocal else x / length
    size = attrs["size"]
    before = (size - 1) // 2 + (bug == "window-early")
    squares = np.pad(x * x, [(0, 0), (before, size), (0, 0), (0, 0)])
    summed = sum(squares[:, i : i + x.shape[1]] for i in range(size))
    base = attrs["bias"] + attrs["alpha"] / (1 if bug == "alpha-undivided" else size) * summed
    return x * np.exp2(-attrs["beta"] * np.log2(base)) if reciprocal else x / base ** attrs["beta"]


SHAPES = [[33, 1000], [5, 77], [3, 7, 300], [16, 768], [4, 4096], [2, 24, 64]]
LAYER = [row("LayerNormalization", shape, shape[-1:], shape[-1:]) for shape in SHAPES]
RMS = [row("RMSNormalization", shape, shape[-1:], epsilon=1e-6) for shape in SHAPES]
QUIET, OFFSET, OUTLIERS = {"normal": [0, 0.004]}, {"normal": [3, 1]}, {"normal": [0, 1], "outliers": 60}
FAR, LOUD = drawn(LAYER, {"normal": [300, 1]}), drawn(RMS, {"normal": [0, 150]})
PLANES = [row("LayerNormalization", x, x[1:], x[1:], axis=1) for x in ([4, 16, 32], [3, 7, 45], [2, 50, 64])]
UNSHIFTED = [row("LayerNormalization", shape, shape[-1:], epsilon=1e-12) for shape in SHAPES]
EPSILON = "ignored-attribute row-statistic gain"
STATISTIC = "row-statistic gain"

ln = Family("layer-norm", layer_norm, LAYER + drawn(LAYER[:2], OFFSET) + drawn(LAYER[3:5], OUTLIERS))
ln.sound("two-pass", "Triton's layer norm tutorial", order="block", root="rsqrt")
ln.sound("welford", "PyTorch's CUDA layer norm", method="welford", root="rsqrt")
ln.sound("welford-far", "Apex's layer norm on data far from 0", FAR, method="welford")
ln.sound("moments", "ONNX Runtime's one pass, on centred data", LAYER, method="moments", order="simd")
ln.sound("cast-first", "ONNX's function body", stored=True)
ln.sound("scalar", "llm.c's CPU layer norm", order="serial", root="rsqrt")
ln.sound("newton", "Arm Compute Library's refined estimate", drawn(LAYER, QUIET), order="simd", root="newton")
ln.sound("double", "ggml's norm", order="double", root="rsqrt")
ln.sound("two-axes", "oneDNN's layer norm over a plane", PLANES, order="simd", root="rsqrt")
ln.sound("unshifted", "FlashAttention's layer norm without a bias", UNSHIFTED, order="warp", root="rsqrt")
ln.fault("n-minus-1", STATISTIC, "The unbiased variance", LAYER, SINGLE)
ln.fault("epsilon-outside", EPSILON, "Epsilon after the root", drawn(LAYER, QUIET))
ln.fault("cancellation", STATISTIC, "E[x²] - E[x]² far from 0", FAR, SINGLE, method="moments")
ln.fault("padded-variance", STATISTIC + " extra-terms tail border", "Padding enters", drawn(LAYER[:3], OFFSET))
ln.fault("merge-term", STATISTIC + " missing-terms", "The merge lacks its cross term", LAYER[:3], FINE, "welford")
ln.fault("statistics-tail", STATISTIC + " missing-terms tail offset", "No remainder loop", LAYER[:3], FINE)
ln.fault("no-centring", "row-statistic skipped-step offset", "Takes the RMS path", LAYER, FINE)
ln.fault("bf16-rstd", STATISTIC + " bfloat16", "rstd is saved in bfloat16", LAYER, FINE)
ln.fault("no-bias", "ignored-input skipped-step offset missing-terms", "No bias", load=edits(2, np.zeros_like))
ln.fault("write-tail", "tail unwritten zero border", "Stores whole vectors only", LAYER[:3], finish=skips_tail(16))

rn = Family("rms-norm", layer_norm, RMS + drawn(RMS[3:5], OUTLIERS) + drawn(RMS[:2], QUIET))
rn.sound("fused", "FlashInfer's rmsnorm", order="warp", root="rsqrt")
rn.sound("cast-first", "vLLM and Hugging Face's Llama", order="block", root="rsqrt", stored=True)
rn.sound("double", "ggml's rms_norm", order="double")
rn.sound("scalar", "llama2.c", order="serial", root="rsqrt")
rn.sound("loud", "Liger's RMSNorm on large activations", LOUD, order="block", root="rsqrt", stored=True)
rn.fault("fixed-epsilon", EPSILON, "Epsilon is hard-coded", drawn(RMS, QUIET))
rn.fault("no-epsilon", EPSILON + " skipped-step", "No epsilon", drawn(RMS, {"normal": [0, 0.002]}))
rn.fault("half-squares", "overflow float16 zero row-statistic gain", "Squares in half", LOUD, HALF)
rn.fault("padded-count", STATISTIC, "Divides by the block size", RMS[:3])
rn.fault("centres", "row-statistic offset", "Subtracts the mean", RMS, FINE)
rn.fault("one-newton", STATISTIC + " approximation", "One Newton step", RMS, SINGLE, root="one-newton")
rn.fault("bf16-sums", STATISTIC + " bfloat16-accumulation bfloat16", "No upcast", RMS, BRAIN, order="bfloat16")
rn.fault("one-plus-weight", "extra-terms", "Gemma's weights", load=edits(1, lambda scale: scale + 1))
rn.fault("chopped", "truncation rounding", "The store drops the low bits", RMS, SHORT, store=chop)

IMAGES = [([2, 32, 16, 16], 8), ([3, 12, 7, 9], 3), ([2, 64, 101], 32), ([2, 20, 5, 5], 4)]
GROUP = [row("GroupNormalization", x, x[1:2], x[1:2], num_groups=groups) for x, groups in IMAGES]
INSTANCE = [row("InstanceNormalization", x, x[1:2], x[1:2]) for x, _ in IMAGES]
gn = Family("group-norm", group_norm, GROUP + drawn(GROUP[:2], OFFSET))
gn.sound("welford", "PyTorch's group norm", method="welford", root="rsqrt")
gn.sound("atomic-moments", "TensorRT's NHWC plugin, on centred data", GROUP, method="moments", order="atomic")
gn.sound("cast-first", "ONNX's function body", stored=True)
gn.sound("instance", "ONNX Runtime's InstanceNormalization", INSTANCE, order="simd", root="rsqrt")
gn.sound("instance-welford", "cuDNN's batch norm per sample", drawn(INSTANCE, OFFSET), method="welford")
gn.fault("strided-groups", "wrong-group row-statistic transposed strides", "The group is c % G", GROUP)
gn.fault("scale-per-group", "wrong-group stuck-index gain", "One scale for each group", GROUP)
gn.fault(
    "first-statistics",
    "row-statistic stuck-index later-batches wrong-group one-batch one-slice",
    "No batch offset",
    INSTANCE,
)
gn.fault("n-minus-1", STATISTIC, "The unbiased variance", INSTANCE[1:], FINE, "instance")

BATCH = [row("BatchNormalization", x, *[x[1:2]] * 4) for x, _ in IMAGES]
TRAINING = setting(BATCH, training_mode=1)
bn = Family("batch-norm", batch_norm, BATCH)
bn.sound("direct", "cuDNN's inference kernel")
bn.sound("folded", "PyTorch's CPU kernel: one FMA", form="folded")
bn.sound("steps", "The formula in the case's type", form="steps")
bn.sound("training-welford", "PyTorch's CUDA training kernel", TRAINING, method="welford", root="rsqrt")
bn.sound("training-two-pass", "oneDNN's training kernel", drawn(TRAINING, OFFSET), order="simd")
bn.fault("epsilon-outside", EPSILON, "Epsilon after the root", setting(BATCH, epsilon=0.01), FINE)
bn.fault("fold-lacks-scale", "offset row-statistic skipped-step", "The shift lacks the scale", like="folded")
bn.fault("half-gain", "float16 tf32 gain", "Folded weights in half", BATCH * 2, SINGLE, "folded")
bn.fault("running-statistics", EPSILON + " offset", "training_mode is not read", TRAINING)
bn.fault("bf16-input", "bfloat16", "A reorder to bfloat16", types=FINE, load=loads(BF16, 1))

UNIT = [row("LpNormalization", shape) for shape in SHAPES]
LOCAL = [row("LRN", x, size=size) for x, size in [([2, 32, 9, 9], 5), ([1, 13, 11, 7], 3), ([1, 64, 6, 6], 7)]]
MEAN_VARIANCE = [row("MeanVarianceNormalization", x) for x, _ in IMAGES if len(x) == 4]
on = Family("other-norm", other_norm, UNIT + setting(UNIT[:3], p=1))
on.sound("lp", "PyTorch's normalize", order="warp")
on.sound("lp-reciprocal", "cuDNN-style scaling by the inverse", order="simd", reciprocal=True)
on.sound("lrn", "Caffe's LRN", LOCAL)
on.sound("lrn-exp2", "A CUDA LRN with __powf", LOCAL, reciprocal=True)
on.sound("mvn", "OpenVINO's MVN", MEAN_VARIANCE, order="simd")
on.fault("always-l2", EPSILON, "p is not read", setting(UNIT, p=1))
on.fault("window-early", "shifted row-statistic", "The window is off by one", LOCAL)
on.fault("alpha-undivided", "ignored-attribute gain", "TensorFlow's alpha", LOCAL)

FAMILIES = [ln, rn, gn, bn, on]
