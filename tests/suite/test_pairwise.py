"""`pairwise: true`."""

import itertools

import pytest

from opvet.cases import limits
from opvet.core.errors import SuiteError
from support import jobs_of, write

SUITE = """
tests:
  - op: MatMul
    dtype: [fp16, float32]
    pairwise: {pairwise}
    shapes: [{{batch: [1, 2]}}]
    matrix: {{m: [1, 2, 3, 4], k: [1, 2, 3, 4], n: [1, 2, 3], wide: [{{label: w1, by: $n}}, {{label: w2, by: 2 * $n}}]}}
    where: {where}
    inputs: [[batch, m, k], [k, by]]
"""


def ids(tmp_path, pairwise="true", where="true", **request):
    suite = write(tmp_path, "s.yaml", SUITE.format(pairwise=pairwise, where=where))
    return [job.case.id for job in jobs_of(suite, **request)]


def pairs(case_ids):
    words = [case_id.partition("[")[2][:-1].split("-") for case_id in case_ids]
    return {(row, pair) for row, *rest in words for pair in itertools.combinations(rest, 2)}


@pytest.mark.parametrize("where", ["true", "m * k * by < 9", "[m != k, dtype == 'float16' or n + batch > m]"])
def test_each_row_has_every_pair_that_the_whole_sweep_has_in_far_fewer_cases(tmp_path, where):
    few, whole = ids(tmp_path, where=where), ids(tmp_path, "false", where)
    assert set(few) < set(whole)
    assert pairs(few) == pairs(whole)
    assert len(few) == len(set(few)) <= 44


def test_rows_get_other_combinations_and_runs_the_same(tmp_path):
    found = ids(tmp_path)
    assert len({case_id.partition("-")[2] for case_id in found}) > 0.75 * len(found)
    assert ids(tmp_path, seed=5) == found


def test_a_dtype_that_is_asked_for_gets_every_pair(tmp_path):
    assert pairs(ids(tmp_path, dtypes=["float64"])) == pairs(ids(tmp_path, "false", dtypes=["float64"]))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("matrix: {m: [1, 2]}", "s.yaml:4: `pairwise` needs a matrix of several entries"),
        ("matrix: {m: {range: [1, 999]}, n: {range: [1, 999]}}", "s.yaml:4: the matrix has 998,001 pairs"),
        ("matrix: {m: [1, 2], n: [1, 2]}\n    where: mm > 1", "s.yaml:6: unknown variable 'mm'"),
        ("matrix: {m: [1, 2]}\n    dtype: [float32, flaot16]", "s.yaml:6: unknown dtype 'flaot16'"),
        ("matrix: {m: [1, 2], t: [int8]}\n    dtype: $t", "s.yaml:6: with `pairwise`, a dtype that varies"),
        ("matrix: {m: &r {range: [1, 9]}, n: *r, k: *r}\n    where: m + n + k < 0", "s.yaml:6: `where` allows too few"),
    ],
)
def test_mistakes_name_their_line(tmp_path, monkeypatch, keys, message):
    monkeypatch.setattr(limits, "PAIR_TRIES", 500)
    suite = write(tmp_path, "s.yaml", f"tests:\n  - op: Relu\n    inputs: [[m]]\n    pairwise: true\n    {keys}\n")
    with pytest.raises(SuiteError) as caught:
        jobs_of(suite)
    assert message in str(caught.value)
