"""A test that pins no opset gets the one that has its operator and attributes."""

import sys
import types
from importlib.metadata import EntryPoint

import pytest

import opvet
from judging import refusal
from opvet.runner import plugins
from support import command, executor, job_of, write

HEADS = [[1, 1, 5, 2]] * 3
WINDOW = {"is_causal": 1, "left_window_size": 3}
LINEAR = {"op": "LinearAttention", "inputs": [[1, 2, 4]] * 3}
LINEAR["attrs"] = {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear"}


@pytest.mark.parametrize(
    ("test", "opset"),
    [
        ({"op": "Attention", "inputs": HEADS, "attrs": {"is_causal": 1}}, 24),
        ({"op": "Attention", "inputs": HEADS, "attrs": WINDOW}, 25),
        ({"op": "ScatterND", "inputs": [[4], [3, 1], [3]], "attrs": {"reduction": "mean"}}, 29),
        ({"op": "swiglu", "inputs": [[4], [4]]}, 28),
        ({"op": "Upsample", "inputs": [[4], {"values": [2]}]}, 9),
        (LINEAR, 27),
        ({**LINEAR, "outputs": ["states"]}, 29),
        ({"inputs": {"A": [4], "B": [4]}, "steps": ["SwiGLU", "Relu"]}, 28),
        ({"inputs": dict(zip("QKV", HEADS, strict=True)), "steps": ["Attention", "Relu"], "attrs": WINDOW}, 25),
    ],
)
def test_the_nearest_opset_is_taken(test, opset):
    job = job_of(**test)
    assert {job.case.opset, *(step.case.opset for step in job.case.graph)} == {opset}
    assert executor("numpy").run(job).status == "pass"


def test_a_pinned_opset_stays_and_the_refusal_names_the_right_one():
    assert "left_window_size from opset 25 on" in refusal(op="Attention", opset=24, inputs=HEADS, attrs=WINDOW)
    assert "SwiGLU from opset 28 on" in refusal(op="SwiGLU", opset=24, inputs=[[4], [4]])
    assert "did you mean 'is_causal'" in refusal(op="Attention", inputs=HEADS, attrs={"is_casual": 1})


def test_a_fused_kernel_may_keep_a_name_that_onnx_took_later():
    job = job_of(
        op="SwiGLU",
        inputs={"x": [4], "up": [4]},
        steps=[{"op": "Swish", "inputs": ["x"]}, {"op": "Mul", "inputs": ["_", "up"]}],
    )
    assert (job.case.op, job.case.opset) == ("SwiGLU", 24)


@pytest.mark.parametrize(("name", "is_taken_over"), [("SwiGLU", True), ("LSTM", True), ("Conv", False)])
def test_an_installed_plugin_keeps_a_name_that_opvet_took_later(monkeypatch, name, is_taken_over):
    own, module = opvet.Operator(name, lambda case, x: x), types.ModuleType("own_operator")
    module.opvet_operators = opvet.hookimpl(lambda: [own])
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(plugins, "installed_plugins", lambda: (EntryPoint("own", module.__name__, "opvet"),))
    monkeypatch.setattr(plugins, "_active", [])
    registry = plugins.Registry()
    assert (registry.operators[name] is own, not registry.broken) == (is_taken_over, is_taken_over)


def test_such_a_case_shrinks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plugin = """
        import opvet

        class NoWindow(opvet.Backend):
            name = "no-window"
            def run(self, case, inputs):
                return opvet.reference(case._replace(attrs={**case.attrs, "left_window_size": -1}), inputs)

        @opvet.hookimpl
        def opvet_backends():
            return [NoWindow]
    """
    write(tmp_path, "mine.py", plugin)
    write(tmp_path, "s.yaml", f"tests: [{{op: Attention, inputs: {HEADS}, attrs: {WINDOW}}}]")
    _, output = command("shrink s.yaml --plugin mine.py -b no-window -o small")
    assert command("run small --plugin mine.py -b no-window --in-process")[0] == 1, output
