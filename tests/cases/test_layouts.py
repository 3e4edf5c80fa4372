"""Layouts of inputs and outputs, and what a failure says about addressing."""

from typing import get_args

import numpy as np
import pytest

import opvet
from opvet.cases.mistakes import Invalid
from opvet.core.layouts import Layout, as_row_major
from opvet.numerics.formats import DTYPES
from support import inputs_of, job_of, write


def run(tmp_path, test, kernel):
    backend = type("Mine", (opvet.Backend,), {"name": "mine", "run": lambda self, case, inputs: kernel(case, inputs)})
    (result,) = opvet.run(write(tmp_path, "suite.yaml", f"tests: [{test}]"), [backend], in_process=True)
    return result


@pytest.mark.parametrize(
    ("layout", "strides", "offset"),
    [
        ("channels_last", (60, 1, 15, 3), 0),
        ("transposed", (60, 20, 1, 4), 0),
        ("permuted", (60, 5, 15, 1), 0),
        ("strided", (120, 40, 10, 2), 0),
        ("pitched", (96, 32, 8, 1), 0),
        ("sliced", (150, 30, 5, 1), 35 % 16),
        ("misaligned", (60, 20, 5, 1), 1),
        ("broadcast", (0, 20, 5, 1), 0),
    ],
)
def test_a_layout_has_its_strides_and_keeps_the_values(layout, strides, offset):
    (plain,), (x,) = (inputs_of(job_of(op="Relu", inputs=[[2, 3, 4, 5]], layout=each)) for each in (None, layout))
    assert (tuple(stride // 4 for stride in x.strides), x.ctypes.data % 64 // 4) == (strides, offset)
    assert (x == (plain[:1] if layout == "broadcast" else plain)).all()


@pytest.mark.parametrize("layout", get_args(Layout))
@pytest.mark.parametrize("shape", [[], [1], [0, 3], [5], [1, 1, 3]])
def test_every_layout_takes_every_shape_and_type(layout, shape):
    for dtype in DTYPES:
        (x,) = inputs_of(job_of(op="Identity", dtype=dtype, inputs=[shape], layout=layout))
        assert (list(x.shape), x.dtype) == (shape, DTYPES[dtype])


def test_gaps_spoil_sums_maxima_and_minima():
    (x,) = inputs_of(job_of(op="Relu", inputs=[[8, 4]], layout="pitched"))
    misread = as_row_major(x)
    assert (np.isnan(misread).any(), np.nanmax(misread) > 1e38, np.nanmin(misread) < -1e38) == (True, True, True)


def test_a_tests_layouts_go_to_drawn_inputs_that_state_none():
    inputs = [[2, 2], {"shape": [2, 2], "layout": "pitched"}, {"values": [1, 2]}, [2, 2], [2, 2]]
    job = job_of(op="Sum", inputs=inputs, layout=[None, "strided", "strided", "transposed"])
    assert [x.layout for x in job.case.inputs] == [None, "pitched", None, "transposed", "transposed"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"inputs": [[2]], "layout": "pitch"}, "did you mean 'pitched'"),
        ({"inputs": [[2]], "layout": [["strided"]]}, "unknown layout"),
        ({"inputs": [[2]], "outputs": [{"layout": "broadcast"}]}, "an output cannot be broadcast"),
        ({"inputs": [{"values": [1, 2], "layout": "broadcast"}]}, "must repeat"),
    ],
)
def test_mistakes(keys, message):
    with pytest.raises((opvet.InvalidCase, Invalid)) as caught:
        job_of(op="Relu", **keys)
    assert message in str(Invalid.of(caught.value).errors[0])


def into(case, inputs, *, is_dense):
    y, (right,) = opvet.allocate(case.outputs[0]), opvet.reference(case, inputs)
    np.lib.stride_tricks.as_strided(y, strides=right.strides if is_dense else None)[...] = right
    return [y]


@pytest.mark.parametrize("layout", ["pitched", "transposed", "strided"])
def test_an_outputs_layout_must_be_kept(tmp_path, layout):
    test = f"{{op: Neg, inputs: [[5, 6]], outputs: [{{layout: {layout}}}]}}"
    right, wrong = (run(tmp_path, test, lambda *given, d=d: into(*given, is_dense=d)) for d in (False, True))
    assert (right.status, "layout" in str(right.notes), wrong.status) == ("pass", False, "fail")
    assert ("strides" in wrong.tags) == (layout != "transposed")
    assert "chose the layout of Y" in str(run(tmp_path, test, opvet.reference).notes)


@pytest.mark.parametrize("is_dense", [False, True])
def test_guarded_memory_keeps_an_outputs_layout(is_dense):
    y = opvet.Guarded(opvet.Tensor("Y", DTYPES["float32"], (3, 2), layout="pitched"), keeps_layout=True)
    memory = bytearray(y.image(64, 64, 0))
    np.ndarray((3, 2), np.float32, memory, 64, None if is_dense else [4 * each for each in y.strides])[...] = 7
    if is_dense:
        with pytest.raises(opvet.Fault, match="gaps of Y"):
            y.check(bytes(memory))
    else:
        y.check(bytes(memory))
        assert (y.strides, y.result().tolist()) == ((4, 1), [[7, 7]] * 3)


@pytest.mark.parametrize("layout", ["strided", "pitched", "transposed", "channels_last", "sliced", "broadcast"])
def test_ignored_strides_are_named(tmp_path, layout):
    test = f"{{op: Conv, inputs: [[1, 4, 8, 8], {{shape: [3, 4, 3, 3], layout: {layout}}}]}}"
    result = run(tmp_path, test, lambda case, inputs: opvet.reference(case, list(map(as_row_major, inputs))))
    assert result.tags == ("strides",)
    assert "the strides of W" in result.message


def test_another_fault_on_a_strided_input_is_not_blamed_on_strides(tmp_path):
    result = run(tmp_path, "{op: Neg, inputs: [[8, 8]], layout: transposed}", lambda case, inputs: [inputs[0] * -2])
    assert (result.status, "strides" in result.tags) == ("fail", False)


@pytest.mark.parametrize(
    ("shape", "lost", "words"),
    [
        ([1, 65537, 3], np.s_[:, 65536:], "axis 1's index 65,536, as with a 16-bit index"),
        ([65537, 2], np.s_[65535:], "a grid that ends at 65,535"),
        ([40000], np.s_[32768:], "a signed 16-bit index"),
        ([260, 256, 2], np.s_[256:], "row 65,536"),
        ([70001], np.s_[69952:], None),
    ],
)
def test_a_narrow_index_is_named(tmp_path, shape, lost, words):
    def kernel(case, inputs):
        y = -inputs[0]
        y[lost] = 0
        return [y]

    result = run(tmp_path, f"{{op: Neg, inputs: [{shape}]}}", kernel)
    assert (result.status, "narrow-index" in result.tags) == ("fail", words is not None)
    assert (words or "") in result.message
