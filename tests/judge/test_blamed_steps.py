"""In a graph, the diagnosis names the step that explains the error."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from opvet.core.declarations import parse_precision
from opvet.core.tolerance import AUTO
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.operators.lookup import operator_of
from opvet.runner.plugins import Registry
from opvet.suite.jobs import Settings, build_job

OPERATORS = Registry().operators
RANDOM = torch.Generator().manual_seed(0)
SHAPES = {"X": (24, 96), "U": (96, 80), "B": (80,), "D": (80, 96), "G": (96,)}
X, U, B, D, G = (torch.randn(shape, generator=RANDOM) / (9 if name in "UD" else 1) for name, shape in SHAPES.items())
STEPS = [
    {"op": "RMSNormalization", "inputs": ["X", "G"], "attrs": {"epsilon": 0.01}},
    {"op": "MatMul", "inputs": ["_", "U"]},
    {"op": "Add", "inputs": ["_", "B"]},
    "Gelu",
    {"op": "MatMul", "inputs": ["_", "D"]},
]


def verdict(steps, inputs, y, precision=None, **options):
    arrays = {name: x.numpy() for name, x in inputs.items()}
    test = {"steps": steps, "inputs": {name: {"values": x} for name, x in arrays.items()}}
    case = build_job(test, Settings(OPERATORS), "graph").case
    expectation = Expectation(operator_of(case, OPERATORS), case, list(arrays.values()))
    return judge(expectation, [y.numpy()], [AUTO], parse_precision(precision), **options)


def block(epsilon=0.01, up=lambda h: h @ U, bias=lambda h: h + B, act=F.gelu):
    return act(bias(up(F.rms_norm(X, [96], G, epsilon)))) @ D


def without(terms):
    return lambda h: h.index_fill(1, torch.tensor(terms), 0) @ U


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (block(epsilon=1e-5), "step 1 (RMSNormalization): the output is as if epsilon were 1e-05"),
        (
            block(up=lambda h: h @ U * 1.003),
            "(RMSNormalization) or step 2 (MatMul) is off by a constant gain of 1 + 0.003",
        ),
        (block(up=without(range(32, 48))), "step 2 (MatMul): each sum lacks numbers 32 to 47 of its 96 terms"),
        (block(bias=lambda h: h), "step 3 (Add) were skipped, and B ignored"),
        (block(bias=lambda h: h, act=lambda h: F.gelu(h) + B), "step 3 (Add) came after step 4 (Gelu)"),
        (block(act=lambda h: h), "step 4 (Gelu) were skipped"),
        (block(act=F.silu), "step 4 (Gelu): the output is as if Gelu were computed as Swish"),
        (
            block(act=lambda h: F.gelu(h, approximate="tanh")),
            "step 4 (Gelu): the output is as if approximate were tanh",
        ),
        (
            block(act=lambda h: F.gelu(h).bfloat16().float()),
            "step 5 (MatMul): the output is as if A were rounded to bf",
        ),
    ],
)
def test_it_names_the_step(y, words):
    assert words in verdict(STEPS, {"X": X, "G": G, "U": U, "B": B, "D": D}, y).message


def test_noise_blames_no_step():
    y = block() + 1e-3 * torch.randn(24, 96, generator=RANDOM)
    result = verdict(STEPS, {"X": X, "G": G, "U": U, "B": B, "D": D}, y)
    assert (result.passed, result.tags) == (False, ())


EPILOGUE = [{"op": "MatMul", "inputs": ["X", "U"]}, "Gelu"]


@pytest.mark.parametrize("is_fused", [True, False])
def test_the_other_gelu_in_a_16_bit_graph(is_fused):
    x, u = X.half(), U.half()
    h = x.float() @ u.float()
    h = h if is_fused else h.half().float()
    assert verdict(EPILOGUE, {"X": x, "U": u}, F.gelu(h).half()).passed
    assert not verdict(EPILOGUE, {"X": x, "U": u}, F.gelu(h, approximate="tanh").half(), explains=False).passed


def test_a_lost_term_before_an_epilogue_under_a_declared_accumulator():
    x, u = (torch.from_numpy(np.random.default_rng(0).normal(size=shape)).half() for shape in ((16, 4096), (4096, 40)))
    inputs, steps = {"X": x, "U": u}, [EPILOGUE[0], "Relu"]
    assert verdict(steps, inputs, (x.float() @ u.float()).relu().half(), "float16-accumulate").passed
    y = (x.float().index_fill(1, torch.tensor(77), 0) @ u.float()).relu().half()
    assert "lacks number 77 of" in verdict(steps, inputs, y, "float16-accumulate").message
