"""The operators of signals, detectors and newer language models, against PyTorch and ONNX's own evaluator."""

import numpy as np
import onnx.reference
import pytest

import opvet
from judging import accepts, accepts_values, computed, in_torch, refusal
from support import OPERATORS, executor, inputs_of, job_of, sampled_jobs
from torch_comparison import assert_matches, torch

F = torch.nn.functional


def fft(x, **attrs):
    return torch.view_as_real(torch.fft.fft(torch.view_as_complex(x.to(torch.promote_types(x.dtype, torch.float32)))))


def stft(x, step, window, **attrs):
    frames = x[..., 0].unfold(1, len(window), int(step)) * window
    return torch.view_as_real(torch.fft.rfft(frames.to(torch.promote_types(x.dtype, torch.float32))))


def wide(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def causal_conv(x, w, bias, past, **attrs):
    whole = torch.cat([past, x], 2)
    return F.silu(F.conv1d(whole, w, bias, groups=len(w))), whole[..., x.shape[2] :]


def chunked_delta_rule(q, k, v, state, decay, beta, *, chunk=16, **attrs):
    """One head, as GPU kernels do it: by chunks, with the operands of products in the tensors' type."""
    own, outputs, state = q.dtype, [], wide(state[:, 0])

    def dot(a, b):
        return wide(a.to(own)) @ wide(b.to(own))

    for qs, ks, vs, gs, rates in zip(*(wide(x).split(chunk, 1) for x in (q, k, v, decay, beta)), strict=True):
        sums = gs.cumsum(1)
        between = (sums - sums.mT).tril().exp().tril()
        system = torch.eye(qs.shape[1]) + (rates * dot(ks, ks.mT) * between).tril(-1)
        updates = torch.linalg.solve_triangular(system, rates * (vs - sums.exp() * dot(ks, state)), upper=False)
        outputs.append((sums.exp() * dot(qs, state) + dot(dot(qs, ks.mT) * between, updates)) * q.shape[2] ** -0.5)
        state = sums[:, -1:].exp() * state + dot(ks.mT, updates * (sums[:, -1:] - sums).exp())
    return torch.cat(outputs, 1), state[:, None]


def at_pixels(x, rows, columns, padding="zeros"):
    grid = torch.stack([(2 * columns + 1) / x.shape[3] - 1, (2 * rows + 1) / x.shape[2] - 1], -1)
    return F.grid_sample(wide(x), grid, padding_mode=padding, align_corners=False).to(x.dtype)


def deform_conv(x, w, offset, **attrs):
    rows, columns = torch.meshgrid(*map(torch.arange, offset.shape[2:]), indexing="ij")
    shifts = wide(offset).unflatten(1, (*w.shape[2:], 2))
    taps = [at_pixels(x, rows + i + shifts[:, i, j, 0], columns + j + shifts[:, i, j, 1]) for i, j in np.ndindex(3, 3)]
    return torch.einsum("tnchw,oct->nohw", torch.stack(taps), w.flatten(2))


def roi_align(x, rois, images, **attrs):
    """7 × 7 bins of 2 × 2 samples."""
    starts, ends = (wide(rois) - 0.5).chunk(2, 1)
    columns, rows = (
        starts[..., None] + (ends - starts)[..., None] * (torch.arange(14.0).to(starts) + 0.5) / 14
    ).unbind(1)
    rows, columns = torch.broadcast_tensors(rows[:, :, None], columns[:, None])
    is_inside = (rows >= -1) & (rows <= x.shape[2]) & (columns >= -1) & (columns <= x.shape[3])
    return F.avg_pool2d(wide(at_pixels(x[images], rows, columns, "border")) * is_inside[:, None], 2)


ROWS, SEQUENCE = [33, 129], [2, 40, 32]
BINS = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
# The inputs, the attributes, a kernel, and the gain that must fail in float32.
LAYERS = {
    "SwiGLU": ([ROWS, ROWS], {}, lambda a, b, **attrs: F.silu(a) * b, 1e-5),
    "GeGLU": ([ROWS, ROWS], {}, lambda a, b, **attrs: F.gelu(a) * b, 1e-5),
    "GroupedMatMul": (
        [[700, 24], [5, 24, 270], [700, 2], [5, 270]],
        {},
        lambda x, w, groups, bias, **attrs: (x @ w + bias[:, None])[groups, torch.arange(len(x))[:, None]],
        2e-6,
    ),
    "CausalConvWithState": ([[2, 33, 65], [33, 1, 4], [33], [2, 33, 3]], {"activation": "silu"}, causal_conv, 2e-5),
    "LinearAttention": (
        [SEQUENCE, SEQUENCE, SEQUENCE, [2, 1, 32, 32], [2, 40, 1], [2, 40, 1]],
        {"q_num_heads": 1, "kv_num_heads": 1},
        chunked_delta_rule,
        1e-5,
    ),
    "DFT": ([[90, 400, 2]], {}, fft, 5e-6),
    "STFT": ([[2, 2000, 1], {"values": 160}, [400]], {}, stft, 5e-6),
    "Det": ([[300, 6, 6]], {}, lambda x: torch.linalg.det(wide(x)), 1e-5),
    "CumProd": ([ROWS, {"values": 1}], {}, lambda x, axis, **attrs: wide(x).cumprod(1), 2e-6),
    "LogCumSumExp": ([[2, 70_000]], {"axis": 1}, lambda x, axis: wide(x).logcumsumexp(1), 2e-6),
    "Expm1": ([ROWS], {}, torch.expm1, 3e-6),
    "Log1p": ([ROWS], {}, torch.log1p, 3e-6),
    "AffineGrid": (
        [[3, 2, 3], {"values": [3, 1, 17, 40]}],
        {},
        lambda theta, size, **attrs: F.affine_grid(theta, size.tolist(), align_corners=False),
        3e-6,
    ),
    "DeformConv": ([[2, 8, 12, 13], [16, 8, 3, 3], [2, 18, 10, 11]], {}, deform_conv, 1e-5),
    "RoiAlign": ([[2, 8, 12, 13], [6, 4], [6]], BINS, roi_align, 1e-5),
}


def layer(op, dtype):
    inputs, attrs, kernel, _ = LAYERS[op]
    return job_of(op=op, dtype=dtype, inputs=inputs, attrs=attrs), kernel


@pytest.mark.parametrize("op", LAYERS)
def test_the_reference_agrees_with_pytorch(op):
    job, kernel = layer(op, "float64")
    assert_matches(
        [job], lambda case, *inputs: kernel(*inputs, **case.attrs), 1e-7 if op == "LinearAttention" else 1e-9
    )


@pytest.mark.parametrize("op", LAYERS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_pytorch_passes_and_a_small_gain_fails(op, dtype):
    job, kernel = layer(op, dtype)
    gain = {"float32": LAYERS[op][3], "float16": 2.5e-3, "bfloat16": 2e-2}[dtype]

    def scaled(*inputs, **attrs):
        first, *others = results if isinstance(results := kernel(*inputs, **attrs), tuple) else [results]
        return first.double() * (1 + gain), *others

    assert accepts(job, in_torch(kernel))
    assert not accepts(job, in_torch(scaled))


def running(step, x):
    """A scan of the last axis that keeps its running result in the tensor's own type."""
    results = [x[..., 0]]
    for column in x.unbind(-1)[1:]:
        results.append(step(results[-1], column))
    return torch.stack(results, -1)


@pytest.mark.parametrize(
    ("op", "dtype", "bug"),
    [
        ("SwiGLU", "bfloat16", lambda a, b, **attrs: F.silu(b) * a),
        ("GeGLU", "float16", lambda a, b, **attrs: F.gelu(a, approximate="tanh") * b),
        ("Expm1", "float32", lambda x: x.exp() - 1),
        ("Log1p", "float32", lambda x: (1 + x).log()),
        ("CumProd", "float16", lambda x, axis, **attrs: running(torch.mul, x)),
        ("DFT", "float32", lambda x, **attrs: fft(x.half())),
        ("Det", "bfloat16", lambda x: torch.linalg.det(wide(x)).abs()),
        ("CausalConvWithState", "bfloat16", lambda x, w, b, past, **attrs: causal_conv(x, w.flip(2), b, past)),
        ("LinearAttention", "float32", lambda q, *rest, **attrs: chunked_delta_rule(q.bfloat16(), *rest)),
        ("RoiAlign", "bfloat16", lambda x, rois, images, **attrs: roi_align(x, rois + 0.5, images)),
        ("DeformConv", "float16", lambda x, w, offset, **attrs: deform_conv(x, w, offset.bfloat16())),
        ("GroupedMatMul", "float16", lambda x, w, g, bias, **attrs: LAYERS["GroupedMatMul"][2](x, w, g, bias[[0] * 5])),
    ],
)
def test_a_usual_bug_fails(op, dtype, bug):
    assert not accepts(layer(op, dtype)[0], in_torch(bug))


def test_a_log_sum_may_run_in_float32_but_not_in_16_bits():
    for dtype, is_sound in (("float32", True), ("float16", False)):
        job = job_of(op="LogCumSumExp", dtype=dtype, inputs=[[4, 3000]], attrs={"axis": 1})
        assert accepts(job, in_torch(lambda x, axis: running(torch.logaddexp, x))) == is_sound


def bluestein(x, *, reduces):
    length = x.shape[1]
    squares, size = np.arange(length) ** 2, 1 << (2 * length).bit_length()
    angles = np.float32(-np.pi) * (squares % (2 * length) if reduces else squares).astype(np.float32) / length
    chirp, filter_ = np.exp(1j * angles), np.zeros(size, np.complex64)
    filter_[:length], filter_[1 - length :] = chirp.conj(), chirp.conj()[:0:-1]
    y = np.fft.ifft(np.fft.fft(x[..., 0] * chirp, size) * np.fft.fft(filter_))[:, :length] * chirp
    return np.stack([y.real, y.imag], -1)


@pytest.mark.parametrize("data", [{}, {"offset": 8}, {"constant": 1}, {"sparse": 0.99}])
def test_a_dft_may_be_summed_directly_or_by_bluestein_if_its_angles_are_reduced(data):
    job = job_of(op="DFT", inputs=[{"shape": [8, 400, 1], "data": data}])
    angles = (np.outer(np.arange(400), np.arange(400)) % 400).astype(np.float32) * np.float32(-2 * np.pi / 400)
    assert accepts(job, lambda x, **attrs: np.stack([(x * f(angles)).cumsum(1)[:, -1] for f in (np.cos, np.sin)], -1))
    assert accepts(job, lambda x, **attrs: bluestein(x, reduces=True))
    assert "sparse" in data or not accepts(job, lambda x, **attrs: bluestein(x, reduces=False))


@pytest.mark.parametrize(
    ("op", "dtype"),
    [("Pack", "uint8"), ("Unpack", "uint8"), ("Unpack", "uint32"), ("BitCast", "float32"), ("DFT", "float64")]
    + [(op, "float32") for op in ("LinearAttention", "CausalConvWithState", "GroupedMatMul", "NonMaxSuppression")],
)
def test_onnxs_evaluator_passes_at_the_newest_opset(op, dtype):
    for job in sampled_jobs(op, dtype, 12, opset=29):
        built = opvet.to_onnx(job.case, inputs_of(job))
        outputs = onnx.reference.ReferenceEvaluator(built.model).run(None, built.feeds)
        assert accepts(job, lambda *inputs, outputs=outputs, **attrs: tuple(outputs)), job.case


@pytest.mark.parametrize("op", ["RoiAlign", "MaxRoiPool", "Upsample", "Scatter", "MelWeightMatrix", "TfIdfVectorizer"])
def test_onnx_runtime_passes(op):
    opset, dtype = min(OPERATORS[op].until, 21), "int64" if op[:2] in ("Me", "Tf") else "float32"
    statuses = [executor("onnxruntime").run(job).status for job in sampled_jobs(op, dtype, 12, opset)]
    assert set(statuses) - {"unsupported"} == {"pass"}


def test_values_worked_out_by_hand():
    assert computed("Pack", [[0, 1, 2, 0, 1]], attrs={"radix": 3, "group_size": 5}) == [102]
    # A scale of 0.5, then the first and the 17th code in one byte.
    block = [0x00, 0x38, 0xF1, *[0x88] * 15]
    weights = computed("DequantizePacked", [block], attrs={"format": "gguf:q4_0", "shape": [32]})
    assert (weights[0], weights[16], weights[1]) == (-3.5, 3.5, 0)
    assert computed("HammingWindow", [2], opset=17) == pytest.approx([4 / 46, 1])
    assert computed("HammingWindow", [2], opset=29) == pytest.approx([0.08, 1])
    assert not accepts_values("HannWindow", [4], [0, 0.75, 0.75, 0])
    assert not accepts_values("Expm1", [[-0.0, 1e-30]], [0.0, 1e-30])


def test_roi_align_takes_either_reading_of_max():
    def passes(y):
        inputs = [[[[[4, 8]]]], [[0.5, 0, 1.5, 1]], [0]]
        return accepts_values("RoiAlign", inputs, [[[[y]]]], attrs={"mode": "max", "sampling_ratio": 1})

    assert [passes(y) for y in (4, 6, 5, 8)] == [True, True, False, False]


BOXES = [{"values": [[[0, 0, 2, 2], [5, 5, 6, 6]]]}, {"values": [[[0.5, 0.25]]]}, {"values": 2}, {"values": 0.5}]


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "words"),
    [
        ("SwiGLU", [[2, 3], [3]], {}, "B must have shape [2, 3]"),
        ("GroupedMatMul", [[1, 3], [2, 3, 4], {"values": [[2]]}], {}, "between 0 and 1"),
        ("CausalConvWithState", [[1, 2, 5], [2, 1, 4], None, [1, 2, 4]], {}, "must have shape [1, 2, 3]"),
        ("LinearAttention", [[1, 2, 4]] * 3, {"q_num_heads": 1, "kv_num_heads": 1}, "gated_delta needs decay"),
        ("DFT", [[2, 8, 2]], {"onesided": 1}, "must be 1 with onesided"),
        ("DFT", [[2, 8, 2], None, {"values": -1}], {}, "cannot be transformed"),
        ("STFT", [[1, 8, 1], {"values": 2}, [9]], {}, "a frame of 9 does not fit"),
        ("RoiAlign", [[2, 1, 4, 4], [1, 4], {"values": [2]}], {}, "between 0 and 1"),
        ("NonMaxSuppression", [[1, 2, 4], [1, 1, 2]], {}, "needs values"),
        ("NonMaxSuppression", [*BOXES, {"values": 0.25}], {}, "equals score_threshold"),
        ("DeformConv", [[1, 2, 4, 4], [3, 2, 2, 2], [1, 4, 3, 3]], {}, "offset must have shape [1, 8, 3, 3]"),
        ("Upsample", [[1, 4], {"values": [1, 0.5]}], {}, "at least 1"),
        ("BitCast", [[4]], {"to": "int16"}, "from 32 bits to 16"),
        ("Pack", [[4]], {"bits": 2, "radix": 3}, "either bits, or radix and group_size"),
        ("Unpack", [[4], {"values": 3}], {"bits": 4}, "X must have shape [2]"),
        ("DequantizePacked", [[18]], {"format": "gguf:q4_0", "shape": [16]}, "a multiple of 32"),
        ("Det", [[2, 3]], {}, "square matrices"),
    ],
)
def test_refusals(op, inputs, attrs, words):
    assert words in refusal(op=op, inputs=inputs, attrs=attrs)


def test_a_pool_of_ngrams_needs_their_counts():
    attrs = {"mode": "TF", "pool_int64s": [2], "ngram_counts": [], "ngram_indexes": [0]}
    attrs |= {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    assert "ngram_counts is empty" in refusal(op="TfIdfVectorizer", dtype="int64", inputs=[[3]], attrs=attrs)
