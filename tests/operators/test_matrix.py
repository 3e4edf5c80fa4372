import numpy as np
import pytest

from judging import passes, refusal
from support import OPERATORS, evaluate, inputs_of, job_of, sampled_jobs
from torch_comparison import assert_every_tile_is_judged, assert_matches, torch


def torch_gemm(case, a, b, c=0):
    a = a.transpose(-1, -2) if case.attrs["transA"] and a.ndim > 1 else a
    return case.attrs["alpha"] * (a @ (b.T if case.attrs["transB"] else b)) + case.attrs["beta"] * c


def torch_einsum(case, *operands):
    return torch.einsum(case.attrs["equation"], *operands)


@pytest.mark.parametrize(
    ("op", "compute"), [("MatMul", lambda case, a, b: a @ b), ("Gemm", torch_gemm), ("Einsum", torch_einsum)]
)
def test_it_matches_pytorch(op, compute):
    assert_matches(sampled_jobs(op, "float64", 100), compute)


@pytest.mark.parametrize(("a", "flip"), [([9], 0), ([9], 1), ([2, 3, 9], 0), ([2, 9, 3], 1)])
def test_gemm_takes_other_ranks_from_opset_29(a, flip):
    test = {"op": "Gemm", "dtype": "float64", "inputs": [a, [9, 5], [5]], "attrs": {"transA": flip, "beta": 0.5}}
    assert_matches([job_of(**test, opset=29)], torch_gemm)
    assert "two matrices" in refusal(**test)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "compute"),
    [
        ("MatMul", [[2, 1, 301, 130], [2, 130, 611]], {}, lambda case, a, b: a @ b),
        ("Gemm", [[130, 701], [603, 130], [701, 1]], {"transA": 1, "transB": 1, "alpha": 0.3, "beta": 2}, torch_gemm),
        ("Einsum", [[3, 301, 2, 33], [3, 257, 2, 33]], {"equation": "bqhd,bkhd->bhkq"}, torch_einsum),
    ],
)
def test_large_products_are_right_in_every_tile(op, inputs, attrs, compute):
    assert_every_tile_is_judged(compute, 0.002, op=op, inputs=inputs, attrs=attrs)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
@pytest.mark.parametrize("equation", ["ik,kj->ij", "ik,kj->", "ik,kj,ik->j"])
def test_integer_products_are_exact(dtype, equation):
    shapes = [[17, 67], [67, 33], [17, 67]][: equation.count(",") + 1]
    job = job_of(op="Einsum", dtype=dtype, inputs=shapes, attrs={"equation": equation})
    inputs = inputs_of(job)
    wanted = np.einsum(equation, *(x.astype(object) for x in inputs))
    assert OPERATORS["Einsum"].evaluate(job.case, inputs)[0].tolist() == np.asarray(wanted, object).tolist()


def test_matmul_integer_matches_python_integers():
    for job in sampled_jobs("MatMulInteger", "uint8", 25):
        inputs = inputs_of(job)
        a, b, a_zero, b_zero = [*(x.astype(object) for x in inputs), 0, 0][:4]
        wanted = np.asarray((a - a_zero) @ (b - b_zero), np.int64)
        np.testing.assert_array_equal(OPERATORS["MatMulInteger"].evaluate(job.case, inputs)[0], wanted)


def test_a_vector_of_zero_points_is_per_row_for_a_and_per_column_for_b():
    a, b = np.uint8([[255, 255], [3, 4]]), np.int8([[127, -128], [127, -128]])
    (y,) = evaluate("MatMulInteger", [a, b, np.uint8([0, 2]), np.int8([0, 1])])
    assert y.tolist() == [[64770, -65790], [381, -387]]


def test_an_empty_sum_is_zero():
    a, b = np.zeros((2, 0), np.float32), np.zeros((0, 3), np.float32)
    assert evaluate("Gemm", [a, b, np.float32([2, 4, 6])], attrs={"beta": 0.5})[0].tolist() == [[1, 2, 3]] * 2
    assert evaluate("Einsum", [a, b], attrs={"equation": "ik,kj"})[0].tolist() == [[0, 0, 0]] * 2


def test_implicit_output_puts_capitals_first():
    x = np.float32([[1, 2, 3], [4, 5, 6]])
    np.testing.assert_array_equal(evaluate("Einsum", [x], attrs={"equation": "aB"})[0], x.T)


def test_einsum_broadcasts_axes_of_length_1():
    job = job_of(op="Einsum", dtype="float64", inputs=[[2, 1, 4, 1], [1, 3, 9, 5]], attrs={"equation": "...ik,...kj"})
    assert_matches([job], torch_einsum)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_chain_may_be_taken_in_either_order(dtype):
    test = {"op": "Einsum", "dtype": dtype, "inputs": [[9, 33], [33, 65], [65, 7]], "attrs": {"equation": "ij,jk,kl"}}

    def times(a, b):
        return (a.astype(np.float32) @ b.astype(np.float32)).astype(dtype)

    assert passes(lambda a, b, c: times(times(a, b), c), **test)
    assert passes(lambda a, b, c: times(a, times(b, c)), **test)
    assert not passes(lambda a, b, c: times(times(a, b)[:, :-1], c[:-1]), **test)


@pytest.mark.parametrize(
    ("equation", "inputs", "words"),
    [
        ("ij,jk", [[2, 3]], "2 term(s) for 1 input(s)"),
        ("ij,jk", [[2, 3], [4, 5]], "'j' has the lengths 3 and 4"),
        ("ii", [[1, 3]], "'i' has the lengths"),
        ("ijk", [[2, 3]], "does not fit"),
        ("i1", [[2, 3]], "must be letters"),
        ("ij->ii", [[2, 2]], "once"),
        ("ij->k", [[2, 3]], "no others"),
        ("...i,...i", [[2, 3], [3]], "same number of axes"),
    ],
)
def test_bad_equations_are_refused(equation, inputs, words):
    assert words in refusal(op="Einsum", inputs=inputs, attrs={"equation": equation})
