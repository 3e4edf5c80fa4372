"""The search itself, on backends in this process."""

import itertools
import math

import numpy as np
import pytest

import opvet
from opvet.runner.request import Request
from opvet.tools.explore.cases import drawn_jobs
from opvet.tools.shrink.search import Shrinker
from opvet.tools.shrink.start import as_failure, cheapest_failure
from opvet.tools.shrink.trials import Trials
from opvet.tools.shrink.validity import Validator
from opvet.workers.outcome import BackendInfo
from support import OPERATORS, job_of

SEEN = []
KERNEL = []


class Planted(opvet.Backend):
    name = "planted"

    def run(self, case, inputs):
        SEEN.append(inputs)
        return KERNEL[0](case, inputs)


@pytest.fixture(scope="module")
def trials():
    with pytest.MonkeyPatch.context() as patch:
        # The class stays the one of this module, with the lists that the tests fill.
        patch.setattr("opvet.workers.execution.start_backend", lambda *_: (Planted(), BackendInfo(None, {})))
        with Trials(Request(backends=["numpy"], in_process=True, jobs=1)) as started:
            started.start()
            yield started


def shrunk(trials, kernel, job):
    KERNEL[:], SEEN[:] = [kernel], []
    first, obstacle = as_failure(trials, *cheapest_failure(trials, [job], math.inf))
    assert not obstacle
    shrinker = Shrinker(trials, Validator(trials.settings, "test"), first, lambda _: None)
    assert shrinker.shrink(math.inf)
    assert shrinker.confirm()
    return shrinker


def smallest(trials, kernel, **test):
    return shrunk(trials, kernel, job_of(**test)).best.case.specimen


def shapes(specimen):
    return [list(values.shape) for values in specimen.arrays.values()]


def wrong_if(condition):
    def kernel(case, inputs):
        outputs = opvet.reference(case, inputs)
        return [y + y.dtype.type(3) for y in outputs] if condition(case, *inputs) else outputs

    return kernel


def raises(case, inputs):
    raise RuntimeError(f"no kernel for {case.input(0).shape}")


@pytest.mark.parametrize("op", sorted(OPERATORS.keys() - {"Table"}))  # a table has a fixed size
def test_every_operator_shrinks_to_almost_nothing(trials, op):
    jobs = drawn_jobs([OPERATORS[op]], trials.settings)
    job = next(job for job in jobs if not isinstance(job, str) and not job.case.steps)
    specimen = shrunk(trials, raises, job).best.case.specimen
    most = 256 if op == "DequantizePacked" else 12  # it cannot have less than one block
    assert max(values.size for values in specimen.arrays.values()) <= most, specimen


def test_groups_shrink_with_their_channels(trials):
    kernel = wrong_if(lambda case, x, w, *_: case.attrs["group"] > 1 and w.shape[1] > 1)
    attrs = {"group": 6, "strides": [2, 3], "pads": [1, 2, 1, 0], "kernel_shape": [3, 5]}
    specimen = smallest(trials, kernel, op="Conv", inputs=[[2, 30, 17, 19], [42, 5, 3, 5], [42]], attrs=attrs)
    assert shapes(specimen) == [[1, 4, 1], [2, 2, 1]]
    assert specimen.attrs == {"group": 2}


def test_a_reshape_shrinks_with_its_target(trials):
    kernel = wrong_if(lambda case, x, shape: x.ndim == 2 and x.shape[0] % 3 == 0)
    specimen = smallest(trials, kernel, op="Reshape", inputs=[[24, 10], {"values": [16, 15]}])
    assert shapes(specimen)[0] == [3, 1]


def test_a_split_loses_outputs(trials):
    specimen = smallest(trials, raises, op="Split", inputs=[[62], {"values": [20, 2, 10, 25, 5]}])
    assert len(specimen.outputs) == 2


def test_the_failing_values_are_kept_wherever_they_lie(trials):
    x = np.linspace(-1, 1, 600, dtype=np.float32)
    x[[117, 490]] = 77.123, -55.5
    kernel = wrong_if(lambda case, x: (x == np.float32(77.123)).any() and (x < -50).any())
    specimen = smallest(trials, kernel, op="ReduceSum", inputs=[{"values": x}])
    assert specimen.arrays[0].tolist() == [np.float32(77.123), -64]


def test_indices_stay_in_range(trials):
    kernel = wrong_if(lambda case, x, indices: (indices < 0).any() and len(x) > 2)
    specimen = smallest(trials, kernel, op="Gather", inputs=[[100, 7], [20]])
    assert shapes(specimen) == [[3], [1]]
    assert all(((-len(x) <= indices) & (indices < len(x))).all() for x, indices in SEEN)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_no_divisor_becomes_zero(trials, dtype):
    smallest(trials, raises, op="Div", dtype=dtype, inputs=[[40], [40]])
    assert all(b.all() for _, b in SEEN)


@pytest.mark.parametrize(
    "other",
    [
        lambda y: [y[:0]],
        lambda y: [y * np.float32(np.nan)],
        lambda y: [np.nextafter(np.nextafter(y, 9), 9)],
        lambda y: 1 / 0,
    ],
    ids=["shape", "nan", "marginal", "error"],
)
def test_it_does_not_slip_into_another_failure(trials, other):
    def kernel(case, inputs):
        (y,) = opvet.reference(case, inputs)
        return [y + 1] if y.size > 20 else other(y)

    assert shapes(smallest(trials, kernel, op="Abs", inputs=[[100]], tolerance={"ulp": 1}))[0] == [21]


def test_errors_of_one_type_are_told_apart_by_their_words(trials):
    def kernel(case, inputs):
        raise RuntimeError(f"{inputs[0].size} is too many" if inputs[0].size > 9 else "something else")

    assert shapes(smallest(trials, kernel, op="Relu", inputs=[[300]])) == [[10]]


def test_an_intermittent_failure_shrinks_all_the_way(trials):
    coins = iter(np.random.default_rng(0).random(100_000) < 0.25)
    shrinker = shrunk(
        trials, wrong_if(lambda case, x: x.size > 32 and next(coins)), job_of(op="Relu", inputs=[[50, 60]])
    )
    assert shrinker.best.case.specimen.elements <= 36
    assert shrinker.tries > 1


def test_a_failure_that_was_chance_is_taken_back(trials):
    turns = itertools.count()
    kernel = wrong_if(lambda case, x: next(turns) == 2 or x.size >= 40)
    assert smallest(trials, kernel, op="Relu", inputs=[[40]]).elements == 40


def test_what_the_failure_needs_stays_and_the_rest_goes(trials):
    kernel = wrong_if(lambda case, a, b, *c: case.attrs["transB"] and case.input(1).constant)
    inputs = [{"shape": [5, 9], "layout": "transposed"}, {"shape": [7, 9], "constant": True}, [7]]
    specimen = smallest(trials, kernel, op="Gemm", opset=13, inputs=inputs, attrs={"transB": 1, "alpha": 2.5})
    assert (specimen.attrs, specimen.pinned_opset) == ({"transB": 1}, None)
    assert [(each.constant, each.layout) for each in specimen.inputs] == [(False, None), (True, None)]


def test_expected_values_give_way_to_the_reference_only_if_it_agrees(trials):
    test = {"op": "Neg", "inputs": [{"values": [1.0, 2.0]}]}
    assert smallest(trials, wrong_if(lambda *_: True), **test, expect=[{"values": [-1.0, -2.0]}]).elements == 1
    KERNEL[:] = [opvet.reference]
    job = job_of(**test, expect=[{"values": [-1.0, 5.0]}])
    failure, obstacle = as_failure(trials, *cheapest_failure(trials, [job], math.inf))
    assert "expect" in obstacle
    assert failure.case.job.expect[0].tolist() == [-1, 5]


def test_a_fused_case_keeps_its_steps(trials):
    steps = [{"op": "MatMul", "inputs": ["A", "B"]}, {"op": "Div", "inputs": ["_", "D"]}, "Relu"]
    inputs = {"A": [20, 70], "B": [70, 30], "D": [30]}
    shrinker = shrunk(trials, wrong_if(lambda case, a, *_: a.shape[1] > 4), job_of(inputs=inputs, steps=steps))
    assert shapes(shrinker.best.case.specimen) == [[1, 5], [5, 1], [1]]
    assert [step.case.op for step in shrinker.best.case.job.case.steps] == ["MatMul", "Div", "Relu"]
    assert all(divisor.all() for _, _, divisor in SEEN)


def test_a_step_keeps_its_several_results(trials):
    steps = [{"op": "Split", "attrs": {"axis": 1, "num_outputs": 2}, "output": ["left", "right"]}, "Neg"]
    job = job_of(inputs={"X": [20, 70]}, steps=steps, outputs=["right"])
    shrinker = shrunk(trials, wrong_if(lambda case, x: len(x) > 2), job)
    assert shapes(shrinker.best.case.specimen) == [[3, 2]]
    assert [y.name for y in shrinker.best.case.job.case.outputs] == ["Y", "right"]


def test_an_unsigned_difference_does_not_come_to_wrap(trials):
    smallest(trials, wrong_if(lambda case, a, b: (b > 50).any()), op="Sub", dtype="uint8", inputs=[[40], [40]])
    assert all((a >= b).all() for a, b in SEEN)


def test_an_empty_axis_stays_only_if_it_matters(trials):
    assert shapes(smallest(trials, raises, op="Relu", inputs=[[0, 5]])) == [[1]]
    kernel = lambda case, inputs: [inputs[0]] if inputs[0].size else 1 / 0  # noqa: E731
    assert shapes(smallest(trials, kernel, op="Identity", inputs=[[0, 5]])) == [[0]]


def test_simple_values_keep_the_diagnosis(trials):
    def kernel(case, inputs):
        return [inputs[0][:, :32] @ inputs[1][:32]]

    assert shrunk(trials, kernel, job_of(op="MatMul", inputs=[[9, 70], [70, 9]])).best.result.tags == ("missing-terms",)
