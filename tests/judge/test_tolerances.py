import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opvet
from opvet.numerics.allowance import one_step
from opvet.numerics.expected import Expected
from opvet.numerics.formats import DTYPES, round_to
from support import evaluate, executor, job_of

INF, NAN = np.inf, np.nan


def passes(op, inputs, got, tolerance=None, dtype=np.float32, **options):
    """Whether nothing is found wrong, even if zeros would pass too."""
    arrays = [np.array(x, dtype) for x in inputs]
    try:
        opvet.assert_correct(op, arrays, np.array(got, dtype), tolerance=tolerance, **options)
    except opvet.Inconclusive:
        return True
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize(
    ("tolerance", "error", "verdict"),
    [
        ("exact", 0, True),
        ("exact", 2**-23, False),
        ("auto", 2**-23, False),
        ("auto", -(2**-24), False),
        ({"ulp": 2}, 2 * 2**-23, True),
        ({"ulp": 2}, 3 * 2**-23, False),
        ({"rtol": 1e-3}, 0.9e-3, True),
        ({"rtol": 1e-3}, 1.1e-3, False),
        ({"rtol": 1e-3, "atol": 1e-3}, 1.9e-3, True),
        ({"rtol": 1e-3, "atol": 1e-3}, 2.1e-3, False),
        ({"norm": 1e-3}, 1.9e-3, True),
        ({"norm": 1e-3}, 2.1e-3, False),
    ],
)
def test_each_kind_at_its_limit(tolerance, error, verdict):
    assert passes("Add", [[0.5] * 4, [0.5] * 4], [1, 1, 1, 1 + error], tolerance) == verdict


@pytest.mark.parametrize("tolerance", ["auto", "exact", {"ulp": 1e9}, {"rtol": 1e9, "atol": 1e9}, {"norm": 1e9}])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_nan_and_infinities_must_meet_their_like(tolerance, dtype):
    values = [NAN, INF, -INF, 1]
    for right in values:
        for got in values:
            for op, other in (("Add", [0, 0]), ("MatMul", [[1]])):
                inputs = [[right, 1], other] if op == "Add" else [[[right], [1]], other]
                output = [got, 1] if op == "Add" else [[got], [1]]
                assert passes(op, inputs, output, tolerance, dtype) == (got is right), (op, right, got)


@pytest.mark.parametrize("tolerance", ["auto", "exact", {"ulp": 0}, {"rtol": 0}, {"norm": 0}])
@pytest.mark.parametrize(("dtype", "large"), [(np.int64, 2**62 + 1), (np.uint64, 2**64 - 2)])
def test_integers_are_never_compared_through_floats(tolerance, dtype, large):
    assert passes("Add", [[large], [0]], [large], tolerance, dtype)
    assert not passes("Add", [[large], [0]], [large + 1], tolerance, dtype)


def test_integer_overflow_may_wrap_or_saturate_and_nothing_else():
    assert [passes("Add", [[100], [100]], [got], dtype=np.int8) for got in (-56, 127, 0)] == [True, True, False]


def test_the_edge_of_overflow():
    row, ones = [[32768, 32752 - 2**-4 * 256]], [[1], [1]]
    assert not passes("MatMul", [[[30000, 30000]], ones], [[INF]], dtype=np.float16)
    assert passes("MatMul", [[[40000, 40000]], ones], [[INF]], dtype=np.float16)
    assert not passes("MatMul", [[[40000, 40000]], ones], [[65504]], dtype=np.float16)
    assert passes("MatMul", [row, ones], [[65504]], dtype=np.float16)


def test_an_overflowing_intermediate_excuses_nothing_else():
    hundreds = [np.full(1000, 100)]
    assert [passes("ReduceMean", hundreds, [got], dtype=np.float16) for got in (100, 0, 7, INF)] == [
        True,
        False,
        False,
        False,
    ]


def test_subnormals_may_be_flushed_by_arithmetic_but_not_by_moves():
    assert passes("Mul", [[1e-30], [1e-10]], [0])
    assert passes("Mul", [[1e-40], [1e30]], [0])
    assert not passes("Mul", [[1e-20], [1e-10]], [0])
    assert not passes("Identity", [[1e-40]], [0])


@pytest.mark.parametrize("scale", [1e-18, 1, 1e18])
def test_huge_and_tiny_data_are_judged_alike(scale):
    a = (np.random.default_rng(0).uniform(-1, 1, (200, 200)) * scale).astype(np.float32)
    right = a.astype(np.float64) @ np.ones((200, 200))
    assert passes("MatMul", [a, np.ones((200, 200))], right)
    right[7, 9] += 1e-3 * scale
    assert not passes("MatMul", [a, np.ones((200, 200))], right)


@pytest.mark.parametrize(
    "terms", [np.linspace(-1, 1, 100_000), np.full(100_000, 0.1), np.r_[1e4, np.full(30_000, 1e-4)]]
)
def test_ordered_constant_and_lopsided_sums_pass_in_sequence(terms):
    terms = terms.astype(np.float32)
    in_sequence = np.cumsum(terms)[-1:]
    assert passes("ReduceSum", [terms], in_sequence)
    assert passes("MatMul", [terms[None], np.ones(len(terms))], in_sequence)


@pytest.mark.parametrize(("op", "others"), [("Softmax", []), ("LayerNormalization", [np.ones(4608)])])
def test_a_small_gain_fails_on_long_rows(op, others):
    x = np.random.default_rng(0).uniform(-1, 1, (4, 4608)).astype(np.float32).astype(np.float64)
    right = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    if others:
        right = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    assert passes(op, [x, *others], right)
    assert not passes(op, [x, *others], right * (1 + 5e-5))


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    dtype=st.sampled_from(["float32", "float16", "bfloat16", "float64"]),
    pairs=st.lists(st.tuples(st.floats(), st.floats()), min_size=1, max_size=8),
    op=st.sampled_from(["Add", "Mul"]),
)
def test_correctly_rounded_arithmetic_always_passes(dtype, pairs, op):
    with np.errstate(all="ignore"):
        a, b = np.array(pairs).T.astype(DTYPES[dtype])
        assert passes(op, [a, b], a + b if op == "Add" else a * b, dtype=DTYPES[dtype])


def test_a_case_that_cannot_tell_is_inconclusive():
    def status(op="Relu", **test):
        return executor("numpy").run(job_of(op=op, **{"inputs": [[50]], **test})).status

    assert status() == "pass"
    assert status(data={"uniform": [-2, -1]}) == "pass"  # zeros are right
    assert status(tolerance={"atol": 1}) == "inconclusive"
    assert status("ReduceMax", data={"constant": NAN}) == "inconclusive"
    assert status("ReduceSum", inputs=[{"values": [1e8, 1, -1e8]}]) == "inconclusive"
    with pytest.raises(opvet.Inconclusive, match="zeros would pass too"):
        opvet.assert_correct("Mul", [np.float32([1e-30]), np.float32([1e-10])], np.float32([1e-40]))


def test_expect_replaces_the_reference():
    def status(values):
        return (
            executor("numpy").run(job_of(op="Relu", inputs=[{"values": [-1, 2]}], expect=[{"values": values}])).status
        )

    assert (status([0, 2]), status([0, 2.001])) == ("pass", "fail")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_one_infinite_pixel_excuses_no_finite_output(dtype):
    random = np.random.default_rng(0)
    x, w = random.uniform(-1, 1, (1, 2, 12, 12)).astype(dtype), random.uniform(-1, 1, (3, 2, 3, 3)).astype(dtype)
    x[0, 0, 0, 0] = INF
    (right,) = evaluate("Conv", [x, w])
    assert passes("Conv", [x, w], right, dtype=dtype)
    assert not passes("Conv", [x, w], np.where(np.isfinite(right), 1234, right), dtype=dtype)


@pytest.mark.parametrize(("dtype", "scale"), [(np.float32, 1e10), (ml_dtypes.bfloat16, 1e10), (np.float64, 1e80)])
def test_squares_that_overflow_in_the_screen_clear_nothing(dtype, scale):
    a, b = (np.random.default_rng(0).uniform(-1, 1, (2, 170, 170)) * scale).astype(dtype)
    (right,) = evaluate("MatMul", [a, b])
    assert passes("MatMul", [a, b], right, dtype=dtype)
    assert not passes("MatMul", [a, b], -right, dtype=dtype)


@pytest.mark.parametrize("tolerance", [{"ulp": 4}, {"atol": 2}, {"norm": 10}])
def test_no_tolerance_loosens_truth_values_or_indices(tolerance):
    x = np.array([1, 3, 2], np.float32)
    for op, inputs, wrong in (("Less", [x, x[::-1]], np.array([False, True, True])), ("ArgMax", [x], np.array([2]))):
        with pytest.raises(AssertionError):
            opvet.assert_correct(op, inputs, wrong, tolerance=tolerance)


def test_declaring_tf32_means_nothing_for_other_types():
    a = np.random.default_rng(0).uniform(-1, 1, (20, 20))
    assert not passes("MatMul", [a, a], a @ a * (1 + 1e-6), dtype=np.float64, precision="tf32")


def test_a_sum_that_may_overflow_on_the_way_is_still_bounded():
    terms = [[3e38, 3e38, -3e38, -3e38]]
    assert [passes("ReduceSum", terms, [got]) for got in (0, INF, NAN, 1e38)] == [True, True, True, False]


def test_expect_does_not_borrow_the_allowance_of_an_infinity():
    job = job_of(op="Exp", inputs=[{"values": [100]}], expect=[{"values": [5]}])
    assert executor("numpy").run(job).status == "fail"


def test_float16_keeps_its_subnormals_unless_flushing_is_declared():
    x = np.linspace(1e-3, 2e-2, 8).astype(np.float16)
    right = x * np.float16(0.01)
    flushed = np.where(right < 2**-14, 0, right)
    assert not passes("Mul", [x, [0.01]], flushed, dtype=np.float16)
    assert passes("Mul", [x, [0.01]], flushed, dtype=np.float16, precision="float16-flush")


def test_flushing_is_a_second_answer_and_not_an_interval():
    assert [passes("Mul", [[1e-40], [2.0**100]], [got]) for got in (0, np.float32(1e-40) * 2.0**100, 6e-11)] == [
        True,
        True,
        False,
    ]
    assert not passes("Exp", [[-100]], [5e-39])


@pytest.mark.parametrize("period", [(0.3, -0.1, -0.17), (0.7, -0.6), (0.1, 0.2, -0.29)])
def test_a_long_periodic_sum_that_partly_cancels_passes_in_sequence(period):
    terms = np.resize(np.array(period, np.float32), 131_072)
    assert passes("ReduceSum", [terms], np.cumsum(terms)[-1:])
    assert passes("MatMul", [terms[None], np.ones(len(terms))], np.cumsum(terms)[-1:])


@pytest.mark.parametrize("deviation", [1, 3])
def test_a_small_gain_fails_on_a_long_softmax_of_normal_logits(deviation):
    x = np.random.default_rng(0).normal(0, deviation, (8, 4608)).astype(np.float32)
    assert not passes("Softmax", [x], evaluate("Softmax", [x])[0] * (1 + 5e-5))


def test_a_float64_kernel_may_take_its_attribute_as_typed():
    a = np.random.default_rng(0).uniform(-1, 1, (5, 5))
    for alpha, verdict in ((0.3, True), (float(np.float32(0.3)), True), (0.3000001, False)):
        assert passes("Gemm", [a, a], alpha * (a @ a), dtype=np.float64, attrs={"alpha": 0.3}) == verdict


def test_a_sum_that_may_overflow_on_the_way_passes_under_a_stated_tolerance_too():
    terms = np.float32([3e38, 3e38, -3e38, -3e38, 1])
    opvet.assert_correct("ReduceSum", [terms], np.float32([np.inf]), tolerance={"rtol": 1e-3})
    with pytest.raises(AssertionError):
        opvet.assert_correct("ReduceSum", [terms], np.float32([2]), tolerance={"rtol": 1e-3})


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_rounding_a_large_array_agrees_with_the_cast_at_every_tie(name):
    dtype = DTYPES[name]
    with np.errstate(all="ignore"):
        every = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float64)
        finite = np.sort(every[np.isfinite(every)])
        ties = np.append((finite[1:] + finite[:-1]) / 2, 1.5 * finite[-1] - 0.5 * finite[-2])
        values = np.concatenate(
            [every, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [1e308, -1e-320]]
        )
        np.testing.assert_array_equal(round_to(values, dtype), values.astype(dtype).astype(np.float64))


def test_a_bound_of_minus_zero_allows_nothing():
    operator = opvet.Operator("Same", lambda case, x: Expected(x, -0.0 * np.abs(x)), one_step)
    x = np.ones(4, np.float32)
    with pytest.raises(AssertionError, match="4 of 4 elements are wrong"):
        opvet.assert_correct(operator, [x], 2 * x)
