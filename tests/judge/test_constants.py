"""Every constant of the allowances has a sound kernel that needs it, or is listed as no part of them."""

import ast
import importlib
import sys
from functools import partial

import numpy as np
import pytest
import scipy.fft
import scipy.special
import torch
import torch.nn.functional as F

import opvet
from judging import in_torch
from opvet.cases.inputs import make_inputs
from opvet.core.declarations import parse_precision
from opvet.core.tolerance import AUTO
from opvet.judge.diagnosis.winograd import convolved
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.numerics import sums
from opvet.numerics.formats import FLOAT32, convert
from opvet.operators.lookup import operator_of
from opvet.operators.windows import Axis
from opvet.tools.catalogue import kernels_for
from opvet.tools.catalogue.kernel import towards_zero
from support import OPERATORS, ROOT, job_of

f32 = np.float32
ALPHA, BETA = 0.9, 0.7


def trial(kernel, op, *inputs, dtype="float32", precision=None, seed=0, **test):
    """`kernel` is a function, or a name in the catalogue. `op` may be a list of steps, which read A, B and C."""

    def passes():
        if isinstance(op, str):
            job = job_of(op=op, inputs=list(inputs), dtype=dtype, **test)
        else:
            job = job_of(steps=op, inputs=dict(zip("ABC", inputs, strict=False)), dtype=dtype, **test)
        case, operator = job.case, operator_of(job.case, OPERATORS)
        arrays = make_inputs(operator, case, job.sources, seed)
        if isinstance(kernel, str):
            outputs = next(each for each in kernels_for(case, OPERATORS) if each.name == kernel).outputs(case, arrays)
        else:
            outputs = [convert(kernel(*arrays), case.outputs[0].dtype)]
        declared = parse_precision(precision)
        return judge(Expectation(operator, case, arrays), outputs, [AUTO], declared, explains=False).passed

    return passes


def of(shape, **data):
    return {"shape": shape, "data": data}


def in_sequence(a, b):
    return np.cumsum(a[:, None] * b.T, -1, FLOAT32)[..., -1]


def rounding_one_constant(x):
    """On a CPU, PyTorch rounds an addend to the tensor's type, and not a factor."""
    return (x.astype(f32) * f32(ALPHA)).astype(x.dtype).astype(f32) + f32(x.dtype.type(BETA))


def truncating_tf32(a, b):
    """Tensor cores that are fed float32 ignore its last 13 bits."""
    return np.matmul(*((x.view(np.uint32) & 0xFFFFE000).view(FLOAT32) for x in (a, b)))


def truncating_accumulator(a, b):
    """Tensor cores add four exact products at a time, and cut the sum off."""
    total = np.zeros((len(a), b.shape[1]), FLOAT32)
    for start in range(0, len(b), 4):
        total = towards_zero(total + a[:, start : start + 4].astype(float) @ b[start : start + 4], FLOAT32)
    return total


def winograd_4x4(x, w):
    """Its transformed tiles have the tensors' type."""
    axes = [Axis(size, 3, 1, 1, 0, 0, size - 2) for size in x.shape[2:]]
    return convolved(x.astype(FLOAT32), w.astype(FLOAT32), axes, (0, 1, -1, 2, -2), x.dtype)


def winograd_then(op, function, image, **keys):
    steps = [{"op": "Conv", "inputs": ["A", "B"]}, op]
    return trial(lambda x, w: function(winograd_4x4(x, w)), steps, image, [4, image[1], 3, 3], **keys)


def rational_tanh(x):
    """A quotient of polynomials, as in Eigen and ONNX Runtime."""
    above = [-2.76076848e-16, 2.00018790e-13, -8.60467152e-11, 5.12229709e-08, 1.48572236e-05, 6.37261929e-04]
    below = [1.19825839e-06, 1.18534706e-04, 2.26843463e-03, 4.89352519e-03]
    x = np.clip(x, -9, 9)
    return x * np.polyval(f32([*above, 4.89352456e-03]), x * x) / np.polyval(f32(below), x * x)


def tanh_from_exp(x):
    return 1 - 2 / (np.exp(2 * x) + 1)


def capped_attention(q, k, v):
    weights = np.exp(50 * tanh_from_exp(q @ k.swapaxes(-1, -2) / 200))
    return weights / weights.sum(-1, keepdims=True) @ v


def sliding_lrn(x):
    """Caffe's: each channel's window is the last one's, plus a square and less another."""
    squares = np.pad(x * x, [(0, 0), (2, 1), (0, 0), (0, 0)])
    window, sums = squares[:, 1] + squares[:, 2], []
    for channel in range(x.shape[1]):
        window = window + squares[:, channel + 3] - squares[:, channel]
        sums.append(window)
    return x / (1 + np.stack(sums, 1)) ** f32(0.75)


def by_squaring(x, exponent):
    for _ in range(int(np.log2(exponent))):
        x = x * x
    return x


def int8_activations(a, b):
    step = np.abs(a).max(-1, keepdims=True) / 127
    return np.rint(a / step) @ b * step


def scaled_integers(a, b, a_scale, b_scale):
    return (a.astype(int) @ b).astype(FLOAT32) * (a_scale * b_scale)


def added_levels(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
    """MLAS folds the scales into two ratios, and the zero points into one offset."""
    first, second = a_scale / scale, b_scale / scale
    return np.rint(a * first + b * second + (zero - (first * a_zero + second * b_zero))).clip(0, 255)


def short_erf(x):
    """Formula 7.1.26 of Abramowitz and Stegun."""
    t = 1 / (1 + f32(0.3275911) * np.abs(x))
    tail = t * np.polyval(f32([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592]), t)
    return np.sign(x) * (1 - tail * np.exp(-x * x))


def welford_variance(x):
    mean, squares = torch.zeros(len(x)), torch.zeros(len(x))
    for count, column in enumerate(x.T, 1):
        step = column - mean
        mean = mean + step / count
        squares = squares + step * (column - mean)
    return squares / (x.shape[1] - 1)


def radix_2(x):
    """Each pass is written in the tensors' type."""
    if x.shape[1] == 1:
        return x
    even, odd = radix_2(x[:, ::2]), radix_2(x[:, 1::2]).astype(FLOAT32)
    turned = (odd[..., 0] + 1j * odd[..., 1]) * np.exp(-1j * np.pi * np.arange(odd.shape[1]) / odd.shape[1])
    turned = np.stack([turned.real, turned.imag], -1)
    return np.concatenate([even + turned, even - turned], 1).astype(x.dtype)


def bluestein(x):
    """A transform of any length as a convolution with a chirp, in float32."""
    count = x.shape[1]
    places, padded = np.arange(count, dtype=FLOAT32), 1 << (2 * count - 2).bit_length()
    chirp, taps = np.exp(-1j * f32(np.pi) * (places * places % (2 * count)) / count), np.zeros(padded, np.complex64)
    taps[:count], taps[padded - count + 1 :] = chirp.conj(), chirp.conj()[:0:-1]
    y = scipy.fft.ifft(scipy.fft.fft(x[..., 0] * chirp, padded) * scipy.fft.fft(taps))[:, :count] * chirp
    return np.stack([y.real, y.imag], -1)


def mel_triangles(bands, length, rate, low, high):
    first, last = (2595 * np.log10(1 + edge / 700) for edge in (low, high))
    mels = first + np.arange(bands + 2, dtype=FLOAT32) * ((last - first) / f32(bands + 2))
    corners = f32(length + 1) * (700 * (10 ** (mels / 2595) - 1)) // f32(rate)
    bins, left, peak, right = np.arange(length // 2 + 1)[:, None], corners[:-2], corners[1:-1], corners[2:]
    return np.fmin((bins - left) / (peak - left), (right - bins) / (right - peak)).clip(0, 1)


def holds(check, *arguments):
    try:
        check(*arguments)
    except AssertionError:
        return False
    return True


def untraced(function, dtype, *shapes, kernel=None):
    """A user's operator that leaves the traced arrays. By default the kernel is the same code in `dtype`."""

    def passes():
        random = np.random.default_rng(0)
        inputs = [random.normal(size=shape).astype(dtype) for shape in shapes]
        operator = opvet.Operator("Mine", lambda case, *arrays: function(*arrays))
        return holds(opvet.assert_correct, operator, inputs, (kernel or function)(*inputs))

    return passes


def with_zeros_after(values, width):
    return {"values": np.pad(values, [*[(0, 0)] * (values.ndim - 1), (0, width - values.shape[-1])])}


def resizing(mode, x, size, **keys):
    kernel = in_torch(lambda x, *_: F.interpolate(x, size, mode=f"bi{mode}"))
    return trial(kernel, "Resize", x, None, None, {"values": [1, 1, *size]}, attrs={"mode": mode}, **keys)


def row_sums(kernel, x, op="ReduceSum", **keys):
    return trial(kernel, op, x, {"values": [1]}, **keys)


PRODUCT = {"op": "MatMul", "inputs": ["A", "B"]}
TWO_SCALES = [{"op": "Mul", "inputs": ["A", "B"]}, {"op": "Mul", "inputs": ["_", "C"]}]
winograd = partial(trial, "Winograd 4×4", "Conv")
swish = trial("sigmoid through tanh", "Swish", of([2048], uniform=[-340, 0]), attrs={"alpha": 0.05})
product_and_relu = trial(lambda a, b: np.maximum(in_sequence(a, b), 0), [PRODUCT, "Relu"], [64, 256], [256, 64])
scattered = trial(
    int8_activations, "MatMul", [1, 32], of([32, 36], uniform=[0, 1]), precision="int8-activations", seed=8
)
winograd_and_tanh = partial(winograd_then, "Tanh", np.tanh, [8, 1, 66, 66])


def top_weight_at_a_tie():
    def top_weight(x):
        top = x.softmax(-1).topk(1)
        return torch.zeros_like(x).scatter(-1, top.indices, top.values)

    x = torch.randn(64, 30, generator=torch.Generator().manual_seed(0))
    x[:, :2] = 4
    try:
        return opvet.check(lambda x: top_weight(x.flip(-1)).flip(-1), top_weight, x)
    except AssertionError:
        return False


NEEDED = {}


def needs(name, value, passes):
    """A sound kernel fails once the constant is halved or removed, which gives it this value."""
    NEEDED[name] = value, passes


needs(
    "numerics.expected.PEAK_NOISE",
    3,
    trial(winograd_4x4, "Conv", [1, 4, 34, 34], [8, 4, 3, 3], dtype="float16", precision="float16-winograd"),
)
needs(
    "numerics.drift._BIAS_DRIFT",
    0,
    row_sums("16-bit running sum", of([16, 4000], normal=[3, 0.1]), dtype="float16", precision="float16-accumulate"),
)
needs(
    "numerics.drift._REPETITION_DRIFT",
    0,
    row_sums(lambda x, _: np.cumsum(x / f32(30000), -1)[:, -1:], of([4, 30000], normal=[1, 1e-5]), "ReduceMean"),
)
needs("numerics.sums.TRANSFORM_TERMS", 0, winograd_and_tanh(seed=1))
needs("numerics.sums.TRANSFORM_GAIN", 1, winograd([1, 16, 34, 34], [8, 16, 3, 3], seed=6))
needs(
    "numerics.sums.STORED_TRANSFORM_GAIN",
    6,
    trial(winograd_4x4, "Conv", [1, 4, 34, 34], [8, 4, 3, 3], dtype="float16", precision="float16-winograd"),
)
needs("numerics.sums.OPERAND_NOISE", 0, trial(truncating_tf32, "MatMul", [32, 64], [64, 32], precision="tf32"))
needs(
    "numerics.sums.PARTIAL_SUM_NOISE",
    0,
    trial("16-bit partial sums", "MatMul", [32, 512], [512, 32], dtype="float16", precision="float16-partial-sums"),
)
needs(
    "numerics.sums.TRUNCATION", 0, trial(truncating_accumulator, "MatMul", [16, 4096], [4096, 16], precision="3xtf32")
)
needs("numerics.sums.MEAN_SHRINK", 0, trial(truncating_tf32, "MatMul", [32, 256], [256, 32], precision="tf32"))
needs(
    "numerics.sums.ONE_SIDED_SHRINK",
    1.25,
    trial(truncating_tf32, "MatMul", [8, 64], [64, 8], data={"constant": 1.00097}, precision="tf32"),
)
needs("numerics.sums.EVEN_DRIFT", 0, row_sums("sequential sum", of([1, 200000], constant=0.1)))
needs(
    "numerics.sums.BY_CHANCE",
    np.inf,
    row_sums("sequential sum", {"values": np.sort(f32(np.random.default_rng(0).normal(size=(8, 30000))))}),
)
needs("numerics.functions.LIBRARY_ULPS", 0, trial(rational_tanh, "Tanh", of([20000], uniform=[-9, 9])))
needs("numerics.functions.DIVISION_ULPS", 0, trial("multiply by the reciprocal", "Div", [2048], [2048]))
needs("numerics.functions.ABSOLUTE_FLOOR", 0, trial("erf with absolute accuracy", "Erf", [2048]))
needs(
    "numerics.functions.REDUCTION_ROUNDINGS",
    0,
    trial(lambda x: np.exp2(x * f32(np.log2(np.e))), "Exp", of([2048], uniform=[-80, 80])),
)
needs("numerics.functions.UNDERFLOW_MARGIN", 1, trial(rational_tanh, "Tanh", of([2048], uniform=[2e-38, 9e-38])))
needs(
    "numerics.functions.NATIVE_NOISE",
    0.125,
    trial(lambda x: x * (x.astype(FLOAT32) ** -0.5).astype(x.dtype), "Sqrt", [2048], dtype="float16"),
)
needs(
    "numerics.integer_kernels._NOISE_PER_DEVIATION",
    1,
    trial(int8_activations, "MatMul", [32, 64], [64, 32], precision="int8-activations"),
)
needs("numerics.rerun.NOISE_DEVIATION", 0, product_and_relu)
needs(
    "numerics.rerun.REGISTER_ROUNDINGS",
    0,
    trial(lambda a, b, c: c + a + b, "Sum", [2048], [2048], [2048], data="normal"),
)
needs(
    "numerics.rerun.NEARLY_EXACT",
    0,
    trial("activation step by step", "Swish", of([2048], uniform=[-20, 20]), dtype="float16"),
)
needs(
    "numerics.sampling.REORDERED_ROUNDING",
    0,
    trial(
        lambda a, b, c: a * c * b,
        TWO_SCALES,
        *[[4096]] * 3,
        dtype="float16",
    ),
)
needs(
    "numerics.sums.FOLDING_NOISE",
    0,
    trial(
        lambda a, b, c: a.astype(FLOAT32) @ (b * c).astype(FLOAT32),
        [PRODUCT, {"op": "Mul", "inputs": ["_", "C"]}],
        *([40, 64], [64, 48], [48]),
        dtype="float16",
    ),
)
LEVELS = np.random.default_rng(0).uniform(0.5, 1, (24, 1)).repeat(512, 1).astype(FLOAT32)
needs(
    "numerics.rerun.SCATTERED_DRIFT",
    0,
    trial(lambda a, b: np.maximum(in_sequence(a, b), 0), [PRODUCT, "Relu"], {"values": LEVELS}, {"values": LEVELS.T}),
)
needs("numerics.rerun.DOUBT", 0, winograd_then("Floor", np.floor, [1, 2, 34, 34], data={"normal": [0, 30]}, seed=135))
needs(
    "numerics.sampling.JUMP_MARGIN",
    1,
    top_weight_at_a_tie,
)
needs("numerics.sampling.PEAK_DEVIATIONS", 0, winograd_and_tanh(seed=3))
needs("numerics.sampling.PEAK_GROWTH", 0, winograd_and_tanh(seed=3))
needs("numerics.statistics.RMS_NOISE", 0, winograd([1, 1, 24, 24], [4, 1, 3, 3]))
needs("numerics.statistics.RMS_SCATTER", 0, scattered)
needs("numerics.statistics.MEAN_NOISE", 0, trial(truncating_tf32, "MatMul", [256, 256], [256, 256], precision="tf32"))
needs(
    "numerics.statistics.RERUN_RMS",
    0.65,
    trial("softmax stored between steps", "Softmax", of([4, 2048], normal=[0, 10]), dtype="bfloat16"),
)
needs(
    "numerics.statistics.RERUN_SCATTER",
    0,
    trial(lambda a, b, c: c + a + b, "Sum", *[[2]] * 3, dtype="float16", seed=11),
)
needs(
    "numerics.statistics.FINAL_ROUNDING",
    0,
    trial(lambda a, b, c: a * c * b, TWO_SCALES, *[[256]] * 3, dtype="float16", seed=124),
)
needs(
    "numerics.statistics.BIAS_DEVIATIONS",
    0,
    trial("normalisation step by step", "LRN", [1, 32, 4, 4], dtype="bfloat16", attrs={"size": 5}),
)
needs(
    "judge.expectation._INTEGER_ROUNDINGS",
    0,
    trial(lambda a, b: a.astype(FLOAT32) + b.astype(FLOAT32), "Add", [256], [256], dtype="int32", precision="float32"),
)
needs(
    "judge.leaks._LEAK_SHOWN",
    30,
    trial("FFT", "Conv", of([1, 1, 130, 130], sparse=0.999), of([1, 1, 3, 3], uniform=[0, 1]), seed=23),
)
needs(
    "operators.arithmetic._MOST_FACTORS",
    0,
    trial(by_squaring, "Pow", of([2048], uniform=[0.999, 1.001]), {"values": 1024}),
)
needs(
    "operators.attention._TANH_FLOOR",
    0,
    trial(capped_attention, "Attention", *[[1, 2, 16, 16]] * 3, attrs={"softcap": 50.0}),
)
needs(
    "operators.contrib_products._SCALING_ROUNDINGS",
    0,
    trial(scaled_integers, "com.microsoft.MatMulIntegerToFloat", [16, 64], [64, 16], [], [], dtype="uint8"),
)
needs(
    "operators.contrib_qlinear._ROUNDINGS",
    0,
    trial(added_levels, "com.microsoft.QLinearAdd", [100000], [], [], [100000], [], [], [], [], dtype="uint8"),
)
needs("numerics.sums.TILE_REACH", 0, winograd(of([1, 16, 24, 24], sparse=0.99), [4, 16, 3, 3]))
needs("operators.functions._GATE_ROUNDINGS", 0, swish)
needs("operators.functions._GATE_CLOSED", 0, swish)
needs(
    "operators.grid_sample._GRID_ROUNDINGS",
    0,
    trial(in_torch(partial(F.grid_sample, align_corners=False)), "GridSample", [1, 1, 50, 50], [1, 32, 32, 2]),
)
needs(
    "operators.normalization._SLIDING_ROUNDINGS",
    0,
    trial(sliding_lrn, "LRN", of([1, 64, 4, 4], log_uniform=[0.1, 100]), attrs={"size": 3, "alpha": 3.0}),
)
needs(
    "operators.recurrent._GATE_FLOOR",
    0,
    trial(
        lambda x, w, r: tanh_from_exp(x @ w[0].T)[None],
        "RNN",
        of([1, 16, 4], normal=[0, 0.01]),
        [1, 8, 4],
        [1, 8, 8],
        attrs={"hidden_size": 8},
    ),
)
needs("operators.resampling._COORDINATE_ROUNDINGS", 0, resizing("linear", [1, 1, 50, 50], (71, 37)))
needs("operators.resampling._CUBIC_ROUNDINGS", 0, resizing("cubic", of([1, 1, 4, 4], sparse=0.7), (71, 37)))
needs(
    "operators.resampling._LINEAR_ROUNDINGS",
    0,
    trial(
        lambda x, grid: x[..., :1] + (x[..., 1:] - x[..., :1]) * ((grid[..., 0] + 1) / 2),
        "GridSample",
        of([1, 64, 1, 2], sparse=0.5),
        {"values": [[[[255 / 256, 0]]]]},
        attrs={"align_corners": 1},
    ),
)
needs(
    "operators.resize._LEAST_WEIGHT",
    0,
    trial(
        in_torch(lambda x, *_: F.interpolate(x, (1, 3), mode="bilinear")),
        "Resize",
        *({"values": [[[[np.nan, *range(8)]]]]}, None, {"values": [1, 1, 1, 1 / 3]}),
        attrs={"mode": "linear"},
    ),
)
needs(
    "operators.creation._OFFSET_ROUNDINGS",
    0,
    trial(
        lambda start, limit, delta: start + np.arange(8000, dtype=FLOAT32) * delta,
        "Range",
        *({"values": value} for value in (-(2.0**24), 4097 * 7999.5 - 2**24, 4097.0)),
    ),
)
needs(
    "operators.functions._PLAIN_SOFTPLUS",
    0,
    trial(lambda x: np.log(1 + np.exp(x)), "Softplus", of([2048], uniform=[0, 0.2]), dtype="float16"),
)
log_scan = partial(trial, attrs={"axis": 1}, opset=29)
needs(
    "operators.scans._PER_SIZE",
    0,
    log_scan(lambda x: np.logaddexp.accumulate(x, -1), "LogCumSumExp", of([8, 64], normal=[300, 1])),
)
needs(
    "operators.scans._PER_STEP",
    0,
    log_scan(lambda x: np.log(np.cumsum(np.exp(x), -1)), "LogCumSumExp", of([64, 4], normal=[0, 0.1])),
)
needs("operators.fourier._PASS_NOISE", 0, trial(radix_2, "DFT", [4, 64, 2], dtype="float16"))
needs("operators.fourier._TWIDDLE_NOISE", 0, trial(bluestein, "DFT", [256, 7, 1]))
needs(
    "operators.filter_banks._EDGE_ROUNDINGS",
    0,
    trial(mel_triangles, "MelWeightMatrix", *({"values": x} for x in (4, 159, 8000, 50.0, 4000.0)), dtype="int64"),
)
needs(
    "numerics.rows._TERM_ROUNDINGS",
    0,
    row_sums(
        lambda x, _: (x * x).astype(FLOAT32).sum(1, keepdims=True),
        with_zeros_after(np.float16(np.random.default_rng(6).uniform(1, 1.2, (4, 3))), 262_200),
        "ReduceSumSquare",
        dtype="float16",
    ),
)
needs(
    "numerics.sums.WELFORD_NOISE",
    0,
    partial(
        holds,
        opvet.check,
        welford_variance,
        lambda x: x.var(1),
        [torch.randn(256, 64, generator=torch.Generator().manual_seed(0)) + 1000],
    ),
)
needs(
    "numerics.rerun.BOUND_DEVIATION",
    0,
    trial(
        lambda a, _: short_erf(a).sum(1, keepdims=True),
        [{"op": "Erf", "inputs": ["A"]}, {"op": "ReduceSum", "inputs": ["_", "B"]}],
        *(of([512, 2], normal=[0, 0.01]), {"values": [1]}),
    ),
)
needs(
    "numerics.rerun.CONSTANT_GROUPS",
    1,
    trial(rounding_one_constant, "Affine", [32, 500], attrs={"alpha": ALPHA, "beta": BETA}, dtype="bfloat16"),
)
needs("numerics.statistics.FOLDING_GAIN", 0, trial(lambda a, b, c: a * (b * c), TWO_SCALES, [8192], [], []))
needs(
    "numerics.statistics.MEAN_SCATTER",
    0,
    scattered,
)
needs("numerics.statistics.ONE_STEP", 0, trial(lambda a, b, c: c + a + b, "Sum", *[[1]] * 3, dtype="float16", seed=8))
untraced_softmax = untraced(lambda x: scipy.special.softmax(3 * x, -1), np.float16, (16, 64))
needs("numerics.traced.OPAQUE_STORES", 0, untraced_softmax)
needs("numerics.traced.OPAQUE_OPERAND_ROUNDINGS", 0, untraced_softmax)
needs(
    "numerics.traced.OPAQUE_NOISE",
    0,
    untraced(lambda a, b: np.array(a) @ np.array(b), f32, (16, 512), (512, 16), kernel=in_sequence),
)

# Counts of reruns and samples, sizes of tiles, and what a quick pass may clear.
FOR_SPEED = """
    numerics.drift._LONG_SUM numerics.products._WORTH_BLAS numerics.sums._CHECKPOINTS numerics.tiles.TILE_ELEMENTS
    numerics.sampling.NOISE_RERUNS numerics.sampling.REAL_RERUNS numerics.sampling.PUSH_RERUNS
    judge.quick.QUICK_LIMIT judge.quick._QUICK_RERUNS judge.quick._QUICK_REACH judge.tally._MORE_EFFORT judge.tally._FEW
    operators.contrib_products._WEIGHTS_PER_TILE operators.einsum._OUTPUT_TILE
    operators.graphs._PART_ELEMENTS operators.matrix._OPERAND_ELEMENTS operators.recurrent._LEAST_ROWS
    judge.tally._FAR judge.quick._WORTH_PICKING numerics.formats._WORTH_SHIFTING numerics.rows.LONGEST_WHOLE
    numerics.products._WORTH_A_DEVICE numerics.rows._SAMPLED_STRETCHES
    numerics.rerun._KEPT_ELEMENTS numerics.rerun._KEPT_STEPS numerics.rerun._USUAL_STEP
    operators.experts._COLUMNS operators.experts._SELECTIONS operators.fourier._CHECKPOINTS
    operators.regions._MOST_SAMPLES numerics.threads._MOST_THREADS numerics.rows._LONGER numerics.sums._SKIMMED_TERMS
    numerics.tiles._SKIMMED_BYTES judge.quick._FAR_BEYOND judge.quick._MOST_AVERAGED judge.quick._FORMULA_ROOM
    numerics.expected.STEADY_SIZE numerics.rows._PARTIAL_SUMS
    judge.quick._QUIET judge.quick._ROW_GAIN operators.softmax._OWN_ROUNDINGS
"""
# Facts of a format or a specification, and the ranges of default data.
NO_ALLOWANCE = """
    numerics.integer_kernels._LEVELS numerics.integer_kernels._MULTIPLIER_BITS numerics.rerun._UNIFORM_WIDTH
    operators.arithmetic._LARGEST_EXPONENT operators.contrib_attention._MASKED operators.contrib_products._INT8_LEVEL
    operators.contrib_qlinear._STEP operators.grid_sample._CUBIC_COEFFICIENT operators.qlinear._REAL_REACH
    operators.resampling.UNIT operators.tosa._INT32_LOW operators.tosa._INT32_HIGH
    operators.filter_banks._UNIT operators.packing._DISTINCT_BLOCKS
"""


@pytest.mark.parametrize("name", NEEDED)
def test_a_sound_kernel_needs_the_constant(name, monkeypatch):
    (module, _, constant), (value, passes) = name.rpartition("."), NEEDED[name]
    assert passes()
    usual = getattr(importlib.import_module(f"opvet.{module}"), constant)
    for user, namespace in list(sys.modules.items()):
        if user.startswith("opvet.") and vars(namespace).get(constant) is usual:
            monkeypatch.setattr(namespace, constant, value)
    monkeypatch.setattr(sums, "_units", sums._units.__wrapped__)  # its cache holds a constant
    assert not passes()


def numbers_defined_in(path):
    name = f"{path.parent.name}.{path.stem}"
    namespace = vars(importlib.import_module(f"opvet.{name}"))
    for statement in ast.parse(path.read_text(encoding="utf-8")).body:
        for node in ast.walk(statement) if isinstance(statement, ast.Assign | ast.AnnAssign) else ():
            is_defined = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            if is_defined and isinstance(namespace.get(node.id), int | float):
                yield f"{name}.{node.id}"


def test_every_constant_is_listed_once():
    package = ROOT / "framework" / "opvet"
    paths = [*package.glob("numerics/*.py"), *package.glob("operators/*.py")]
    paths += [package / "judge" / name for name in ("tally.py", "quick.py", "leaks.py", "expectation.py")]
    listed = [*NEEDED, *(FOR_SPEED + NO_ALLOWANCE).split()]
    assert sorted(name for path in paths for name in numbers_defined_in(path)) == sorted(listed)
