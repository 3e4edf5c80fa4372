import json
from collections import Counter

import numpy as np

import opvet
from support import OPERATORS, evaluate, inputs_of, jobs_of, shared_data

BIAS = -50009601536732


def tosa_tensor(path):
    """In ONNX's layout."""
    return np.moveaxis(np.array(json.loads(path.read_text())["data"]), -1, 1)


def test_their_sizes_and_that_none_states_a_tolerance():
    jobs = jobs_of("deepbench-conv", "googlenet-gemm", "weblas-sscal", "tosa-max-pool2d", "tosa-conv3d")
    counts = Counter((job.origin.suite, job.dtype) for job in jobs)
    assert list(counts.values())[:3] == [94, 64, 48]
    assert [dtype for _, dtype in counts] == ["float32"] * 3 + ["int16"] * 2
    assert sum(job.case.outputs[0].size for job in jobs[:94]) == 448_012_416
    assert not any(job.rules for job in jobs)


def test_on_onnx_runtime():
    results = opvet.run(["googlenet-gemm", "weblas-sscal", "tosa-max-pool2d", "tosa-conv3d"], "onnxruntime")
    results += opvet.run("deepbench-conv", "onnxruntime", keyword="n8- and (h7- or h14-)")
    for result in results:
        assert result.status == ("unsupported" if result.suite == "tosa-conv3d" else "pass"), result
    assert all("through float32" in result.notes[0] for result in results if result.op == "MaxPool")
    assert all("int16×int8" in result.message for result in results if result.status == "unsupported")


def test_the_first_max_pool_is_the_published_one():
    folder = shared_data("tosa_0.30/max_pool2d_1x11x44x1_i16_st21_kern99_pad0880")
    job = jobs_of("tosa-max-pool2d")[0]
    published = tosa_tensor(folder / "Computed-result-0.json")
    assert np.array_equal(inputs_of(job)[0], tosa_tensor(folder / "input-0.json"))
    assert np.array_equal(job.expect[0], published)
    assert np.array_equal(OPERATORS["MaxPool"].evaluate(job.case, inputs_of(job))[0], published)


def first_conv3d():
    job = jobs_of("tosa-conv3d")[0]
    return job, OPERATORS["ConvIntegerBias"].evaluate(job.case, inputs_of(job))[0]


def test_the_first_conv3d_has_95_outputs_that_see_only_padding():
    _, output = first_conv3d()
    assert (output.shape, output.dtype, (output == BIAS).sum()) == ((1, 1, 5, 7, 7), np.int64, 95)


def test_they_are_where_the_published_result_has_them():
    (path,) = shared_data("tosa_0.30").glob("conv3d*/Conformance-result-0.json")
    assert np.array_equal(first_conv3d()[1] == BIAS, tosa_tensor(path) == BIAS)


def test_the_conv3d_reference_gives_the_result_of_the_same_shaped_tosa_test():
    (folder,) = shared_data("tosa_1.0").glob("conv3d_1x1x1_1x9x11x12x3_i16xi8*")
    tensors = json.loads((folder / "test.json").read_text())["regions"][0]["blocks"][0]["tensors"]
    raw = {tensor["name"]: bytes(tensor["data"]) for tensor in tensors}
    inputs = [
        tosa_tensor(folder / "input-0.json").astype(np.int16),
        np.frombuffer(raw["const-0"], np.int8).reshape(1, 3, 1, 1, 1),
        np.array([int.from_bytes(raw["const-1"], "little", signed=True)]),
        None,
        np.frombuffer(raw["const-3"], np.int8),
    ]
    (output,) = evaluate("ConvIntegerBias", inputs, attrs=first_conv3d()[0].case.attrs)
    assert np.array_equal(output, tosa_tensor(folder / "Conformance-result-0.json"))
