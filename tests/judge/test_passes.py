"""A large output is skimmed in float32 and in threads, and only the tiles left in doubt are judged in full."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import opvet
from opvet.core.tolerance import AUTO
from opvet.judge import passes
from opvet.judge.expectation import Expectation
from opvet.judge.quick import QuickTally
from opvet.judge.tally import Tally
from opvet.judge.verdict import judge
from opvet.numerics.formats import DTYPES, FLOAT32, as_type, convert, ulp
from opvet.numerics.precision import FULL_PRECISION, computing_with
from support import OPERATORS, inputs_of, job_of

LARGE = {
    "Add": ([[1024, 1024]] * 2, {}),
    "Softmax": ([[1024, 1024]], {}),
    "Gelu": ([[1024, 1024]], {}),
    "LayerNormalization": ([[1024, 1024], [1024], [1024]], {}),
    "MatMul": ([[1100, 64], [64, 1000]], {}),
    "Conv": ([[6, 16, 80, 80], [32, 16, 3, 3]], {}),
    "Attention": ([[1, 4, 600, 32]] * 3, {"is_causal": 1}),
}


def right_output(op, dtype):
    job = job_of(op=op, dtype=dtype, inputs=LARGE[op][0], attrs=LARGE[op][1])
    inputs = inputs_of(job)
    return Expectation(OPERATORS[op], job.case, inputs), OPERATORS[op].evaluate(job.case, inputs)[0]


@pytest.fixture
def judged_in_full(monkeypatch):
    """The sizes of the tiles."""
    sizes, add = [], Tally.add

    def counting(self, got, want):
        sizes.extend([got.size] * passes.arithmetic().thorough)
        return add(self, got, want)

    monkeypatch.setattr(Tally, "add", counting)
    return sizes


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("op", LARGE)
def test_one_wrong_element_costs_one_tile(op, dtype, judged_in_full):
    expectation, y = right_output(op, dtype)
    place = np.unravel_index(y.size * 5 // 7, y.shape)
    with threadpool_limits(2):
        assert (judge(expectation, [y], [AUTO]).passed, judged_in_full) == (True, [])
        y[place] += 0.25
        verdict = judge(expectation, [y], [AUTO])
    assert (verdict.passed, verdict.mismatch.wrong, verdict.mismatch.worst) == (False, 1, place)
    assert len(judged_in_full) == 1
    assert judged_in_full[0] < y.size / 4


def test_a_gain_that_no_tile_shows_alone_still_fails():
    expectation, y = right_output("Softmax", "bfloat16")
    exact = OPERATORS["Softmax"].evaluate(job_of(op="Softmax", inputs=LARGE["Softmax"][0]).case, expectation.inputs)[0]
    verdict = judge(expectation, [(exact * 1.0005).astype(y.dtype)], [AUTO], explains=False)
    assert not verdict.passed


def test_a_fault_in_late_tiles_is_diagnosed():
    expectation, y = right_output("LayerNormalization", "float32")
    y[-32:] -= expectation.inputs[2]
    verdict = judge(expectation, [y], [AUTO])
    assert verdict.tags == ("ignored-input",)
    assert 0.99 * y[-32:].size < verdict.mismatch.wrong <= y[-32:].size


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("wrong", [np.nan, np.inf, "next"])
def test_a_narrow_element_that_is_not_correctly_rounded_is_looked_at(dtype, wrong):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 300, 300)).astype(DTYPES[dtype])
    b[7, 7] = a[7, 7]
    y = a + b
    opvet.assert_correct("Add", [a, b], y)
    y[7, 7] = np.nextafter(y[7, 7], y.dtype.type(0)) if wrong == "next" else wrong
    with pytest.raises(AssertionError, match="1 of 90,000 elements is wrong"):
        opvet.assert_correct("Add", [a, b], y)


def test_a_kept_case_takes_new_values_and_new_attributes():
    x = np.linspace(-2, 2, 12, dtype=np.float32)
    opvet.assert_correct("LeakyRelu", [x], np.where(x < 0, x / 2, x), {"alpha": 0.5})
    for inputs, attrs in (([-x], {"alpha": 0.5}), ([x], {"alpha": 0.25})):
        with pytest.raises(AssertionError, match="LeakyRelu is wrong"):
            opvet.assert_correct("LeakyRelu", inputs, np.where(x < 0, x / 2, x), attrs)


@pytest.mark.parametrize("leading", [1, 0])
def test_a_long_product_that_is_added_up_in_turn_needs_no_full_allowance(leading, judged_in_full):
    a, b = np.random.default_rng(0).standard_normal((2, 40, 4096), np.float32)
    a[:, :1024] *= leading
    y = (a[:, None] * b).cumsum(-1)[..., -1]
    opvet.assert_correct("MatMul", [a, b.T], y)
    assert not judged_in_full
    with pytest.raises(AssertionError, match="MatMul is wrong"):
        opvet.assert_correct("MatMul", [a, b.T], y * np.float32(1.0001))


def test_a_skimmed_formula_is_inconclusive_where_zeros_would_pass():
    x = np.random.default_rng(0).uniform(-7, -6, (300, 300)).astype(np.float32)
    with pytest.raises(opvet.Inconclusive):
        opvet.assert_correct("Gelu", [x], np.zeros_like(x) - 1e-9)


@pytest.mark.parametrize("op", ["LayerNormalization", "Add"])
def test_rows_that_are_all_wrong_are_only_counted(op, judged_in_full):
    expectation, y = right_output(op, "float32")
    y[:992] *= 1.01
    verdict = judge(expectation, [y], [AUTO])
    assert "about 1,020,000 of 1,048,576 elements are wrong" in verdict.message
    assert verdict.mismatch.wrong == pytest.approx(y[:992].size, rel=0.005)
    assert sum(judged_in_full) == 3 * 32 * 1024


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_tail_in_every_row_is_only_counted_and_a_new_place_is_not(dtype, judged_in_full):
    expectation, y = right_output("LayerNormalization", dtype)
    y[:, -24:] = np.nan
    verdict = judge(expectation, [y], [AUTO])
    assert (verdict.mismatch.wrong, verdict.tags, len(judged_in_full)) == (24 * 1024, ("nan", "tail"), 2)
    y[500, 3] += 1
    assert (judge(expectation, [y], [AUTO]).mismatch.wrong, len(judged_in_full)) == (24 * 1024 + 1, 5)


def test_rounded_operands_of_a_large_formula_are_diagnosed():
    expectation, _ = right_output("Softmax", "float32")
    rounded = [expectation.inputs[0].astype(np.float16).astype(np.float32)]
    y = expectation.operator.evaluate(expectation.case, rounded)
    assert judge(expectation, y, [AUTO]).tags == ("float16",)


@pytest.mark.parametrize(("op", "gain"), [("Gelu", 1.1), ("Softmax", 1.2)])
def test_an_estimated_count_is_near_the_true_one_where_errors_are_near_their_limit(
    op, gain, judged_in_full, monkeypatch
):
    x = np.random.default_rng(0).normal(0, 3, (256, 1024)).astype(DTYPES["bfloat16"])
    expectation = expectation_of(op, [x])
    y = convert(OPERATORS[op].evaluate(expectation.case, [x])[0].astype(np.float32) * gain, x.dtype)
    true = judge(expectation, [y], [AUTO]).mismatch.wrong
    judged_in_full.clear()
    monkeypatch.setattr(passes, "_WORTH_ESTIMATING", 1)
    assert judge(expectation, [y], [AUTO]).mismatch.wrong == pytest.approx(true, rel=0.05)
    assert len(judged_in_full) == 2


def expectation_of(op, inputs, **attrs):
    return Expectation(OPERATORS[op], job_of(op=op, inputs=[{"values": x} for x in inputs], attrs=attrs).case, inputs)


def only_tile(expectation, **changes):
    """With the settings under which it was made."""
    with computing_with(settings := expectation.arithmetic(FULL_PRECISION)._replace(**changes)):
        ((_, _, want),) = expectation.tiles()
    return want, settings


ACTIVATIONS = [
    *((op, {}) for op in ("Sigmoid", "Softplus", "Softsign", "Selu", "Gelu", "Mish", "HardSwish")),
    *((op, {"alpha": alpha}) for op in ("Elu", "Celu", "Swish") for alpha in (1.702, -4.0, 100.0)),
    ("Gelu", {"approximate": "tanh"}),
]


@pytest.mark.parametrize(("op", "attrs"), ACTIVATIONS)
def test_the_most_that_a_skim_clears_of_an_activation_passes_in_full(op, attrs):
    expectation = expectation_of(op, [np.linspace(-20, 20, 2000, dtype=np.float32)], **attrs)
    skimmed, quick = only_tile(expectation, thorough=False, work=FLOAT32)
    want, thorough = only_tile(expectation)
    for way in (1, -1):
        got, tally = skimmed.value + way * (0.749 * skimmed.bound - ulp(skimmed.value, FLOAT32)), Tally(AUTO, FLOAT32)
        with computing_with(quick):
            assert QuickTally(AUTO, FLOAT32).clears(got, skimmed)
            assert not QuickTally(AUTO, FLOAT32).clears(skimmed.value + way * 0.9 * skimmed.bound, skimmed)
        with computing_with(thorough):
            tally.add(got, want)
        assert tally.used < 0.8


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("op", "attrs"),
    [*(each for each in ACTIVATIONS if each[1].get("alpha", 1) > 0), ("Softmax", {}), ("RMSNormalization", {})]
    + [(op, {}) for op in ("LayerNormalization", "InstanceNormalization")],
)
def test_zero_is_far_from_a_steady_value(op, attrs, dtype):
    """Each row has another mean and another deviation, up to where all digits cancel."""
    random, sizes = np.random.default_rng(0), 10.0 ** np.arange(-4, 9)
    x = random.normal(np.r_[0, sizes, -sizes][:, None, None], sizes[::2, None], (27, 7, 16))
    affine = {"RMSNormalization": [16], "LayerNormalization": [16, 16], "InstanceNormalization": [7, 7]}.get(op, [])
    inputs = [convert(each, DTYPES[dtype]) for each in (x, *(random.normal(size=size) for size in affine))]
    expectation = expectation_of(op, inputs, **attrs)
    quick, want = only_tile(expectation, thorough=False)[0], only_tile(expectation)[0]
    is_steady = quick.is_steady() & (np.abs(quick.value) > 16 * quick.worst + 1e-30)
    assert is_steady.any()
    assert (want.worst < np.abs(want.value) / 2)[is_steady].all()
    assert all((other != 0)[is_steady].all() for other in want.others)


def test_a_formula_within_another_is_not_taken_for_steady():
    x, ones = np.ones((1, 4, 16), np.float32), np.ones(16, np.float32)
    want = only_tile(expectation_of("com.microsoft.SkipLayerNormalization", [x, x, ones]), thorough=False)[0]
    assert want.is_steady is None


@pytest.mark.parametrize("flushes", [False, True])
def test_every_float16_is_widened_exactly(flushes):
    torch = pytest.importorskip("torch")
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    pairs = [(x, x.astype(np.float32)) for x in (every, every[np.isfinite(every)], every[: 0x7C00 + 1], every[0x7E01:])]
    torch.set_flush_denormal(flushes)
    try:
        assert all(as_type(x, FLOAT32).tobytes() == wide.tobytes() for x, wide in pairs)
    finally:
        torch.set_flush_denormal(False)


def most_cleared(expectation, spoilt, monkeypatch):
    """The largest error, in roundings and to within 10%, with which an output passes without the full allowance."""
    low, high = -2, 12
    with monkeypatch.context() as patch:
        patch.setattr(passes.Passes, "_thorough", lambda *_: passes.Outcome(np.inf, True))
        patch.setattr(QuickTally, "_clears_by_reruns", lambda *_: False)
        while high - low > 0.125:
            middle = (low + high) / 2
            is_cleared = judge(expectation, [spoilt(2**middle)], [AUTO], explains=False).passed
            low, high = (middle, high) if is_cleared else (low, middle)
    return 2**low


@pytest.mark.parametrize("op", ["RMSNormalization", "LayerNormalization", "Softmax", "LogSoftmax"])
@pytest.mark.parametrize(
    ("shape", "size", "pattern"),
    [
        ((2, 32768), 0.1, "scatter"),
        ((8, 8192), 1e-4, "scatter"),
        ((512, 128), 1, "scatter"),
        ((512, 128), 1, "one row"),
    ],
)
def test_the_most_that_a_skim_clears_of_rows_passes_in_full(op, shape, size, pattern, monkeypatch):
    """A long sum's error is one gain for its row, and no room for scatter. A large epsilon hides even that."""
    random = np.random.default_rng(0)
    inputs = [random.normal(0, size, shape), *[random.normal(size=shape[1])] * ("Norm" in op)]
    inputs = [x.astype(np.float32) for x in inputs]
    expectation, wide = expectation_of(op, inputs), [x.astype(float) for x in inputs]
    y = expectation.operator.evaluate(expectation_of(op, wide).case, wide)[0]
    signs = random.choice([-1, 1], shape) if pattern == "scatter" else np.eye(len(y), 1)

    def spoilt(roundings):
        return (y * (1 + signs * roundings * 2.0**-24)).astype(np.float32)

    most = most_cleared(expectation, spoilt, monkeypatch)
    assert most > 0.5
    monkeypatch.setattr(passes.Passes, "_quick_settings", lambda *_: [])
    assert judge(expectation, [spoilt(most)], [AUTO], explains=False).passed
