"""The reference's large products run on the backend's device. Without a GPU, CPU tensors take the same path."""

import pytest

import opvet
from opvet.workers import execution
from support import write

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu("torch:device=cuda"))]


@pytest.mark.parametrize("device", DEVICES)
def test_large_products_run_there_and_give_the_same_verdicts(device, tmp_path, monkeypatch):
    class Mine(opvet.Backend):
        name, reference_device = "mine", device

        def run(self, case, inputs):
            y = inputs[0] @ inputs[1]
            y[3, 5] += "wrong" in case.id
            return [y]

    shapes, product_on = [], execution.product_on

    def watched(*arguments):
        shapes.append((result := product_on(*arguments)).shape)
        return result

    monkeypatch.setattr(execution, "product_on", watched)
    tests = [("small", 64), ("right", 1024), ("wrong", 1024)]
    lines = [f"- {{name: {name}, op: MatMul, inputs: [[512, {k}], [{k}, 512]]}}" for name, k in tests]
    results = opvet.run(write(tmp_path, "s.yaml", "\n".join(["tests:", *lines])), [Mine], in_process=True)
    assert [result.status for result in results] == ["pass", "pass", "fail"]
    assert (results[2].mismatch.worst, set(shapes)) == ((3, 5), {(512, 512)})
