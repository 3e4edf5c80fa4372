import numpy as np
import pytest
import torch

import opvet
from opvet.cases.inputs import make_inputs
from opvet.runner.engine import Engine, Request
from opvet_torch import Torch
from opvet_torch.standalone import source


def test_the_source_gives_what_the_backend_gives():
    engine, backend, checked = Engine(Request()), Torch(), set()
    for job in engine.plan(["smoke"]):
        inputs = make_inputs(engine.registry.operators[job.case.op], job.case, job.sources, 0)
        try:
            expected = backend.prepare(job.case, inputs)()
        except opvet.Unsupported:
            continue
        source, names = backend.standalone(job.case, inputs), {"np": np}
        assert "opvet" not in source
        exec(source, names)
        for got, want in zip(names["run"](inputs), expected, strict=True):
            assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes()), source
        checked.add(job.case.op)
    assert len(checked) >= 100


def test_a_call_that_raises_is_recorded_and_raises_again():
    x = opvet.Tensor("A", np.dtype(np.float32), (2, 3))
    case = opvet.Case("bad", "MatMul", 24, {}, (x, x._replace(name="B")), (x._replace(name="Y"),))
    inputs, names = [np.ones(x.shape, x.dtype)] * 2, {}
    exec(Torch().standalone(case, inputs), names)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        names["run"](inputs)


def test_on_another_device_it_keeps_the_layout_too():
    x, namespace = np.arange(12, dtype=np.float32).reshape(3, 4)[:, 1::2], {}
    exec(source(lambda x: [x.neg()], [torch.from_numpy(x)], "cpu:0", None, []), namespace)
    namespace["compute"] = lambda x: [torch.tensor([*x.stride(), x.data_ptr() % 16])]
    assert namespace["run"]([x])[0].tolist() == [4, 2, 4]
