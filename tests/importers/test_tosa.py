import shutil
from pathlib import Path

import numpy as np
import pytest

from opvet.core.errors import SuiteError
from opvet.importers.tosa.node import unpacked
from opvet.numerics.formats import DTYPES
from opvet.suite.tensors import read_tensor
from support import OPERATORS, evaluate, executor, inputs_of, jobs_of, sampled_jobs, shared_data

SAMPLES = Path(__file__).parent / "samples" / "tosa"


@pytest.fixture
def conv(tmp_path):
    (folder,) = SAMPLES.glob("conv2d*")
    return Path(shutil.copytree(folder, tmp_path / folder.name))


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_both_versions_and_a_bare_name_match_their_stored_results():
    jobs = jobs_of(SAMPLES)
    assert [(job.origin.suite, job.case.op, job.dtype) for job in jobs] == [
        ("tosa", "AveragePoolInteger", "int16"),
        ("tosa-0.30", "ConvIntegerBias", "int8"),
        ("tosa-1.0", "Rescale", "uint8"),
    ]
    assert all(job.expect and executor("numpy").run(job).status == "pass" for job in jobs)


def test_a_stored_result_that_is_off_by_one_fails(conv):
    edit(conv / "Conformance-result-0.json", "490", "491")
    assert executor("numpy").run(jobs_of(conv)[0]).status == "fail"


@pytest.mark.parametrize("value", ["NaN", "1.5", "300", "-129"])
def test_a_zero_point_that_does_not_fit_is_refused(conv, value):
    edit(conv / "test.json", '"input_zp": -3', f'"input_zp": {value}')
    with pytest.raises(SuiteError, match="does not fit int8"):
        jobs_of(conv)


def test_a_file_stands_for_its_folder(conv):
    assert jobs_of(conv / "desc.json")[0].case == jobs_of(conv)[0].case


def test_without_its_graph_a_convolution_has_random_weights_and_the_stored_shape(conv):
    for name in ("desc.json", "test.json"):
        (conv / name).unlink()
    (job,) = jobs_of(conv)
    assert (job.expect, job.case.inputs[1].shape, job.case.attrs["pads"]) == ((), (1, 1, 1, 2), [0, 0, 0, 1])
    with pytest.raises(SuiteError, match=r"has shape \[1, 1, 1, 2\] here, not \[1, 1, 1, 3\]"):
        jobs_of(conv.rename(conv.with_name(conv.name.replace("pad0001", "pad0000"))))


@pytest.mark.parametrize(
    ("file", "old", "new", "reason"),
    [
        ("test.json", '"CONV2D"', '"FFT2D"', "cannot import TOSA's fft2d"),
        ("test.json", '"INT32"}', '"FP4E2M1"}', "no type for TOSA's FP4E2M1"),
        ("desc.json", "{", '{"expected_failure": true, ', "expects this graph to be refused"),
    ],
)
def test_other_tests_are_unsupported(conv, file, old, new, reason):
    edit(conv / file, old, new)
    assert reason in jobs_of(conv)[0].unsupported


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("test.json", '"blocks": [{', '"blocks": [{,', "test.json:3: not valid JSON"),
        ("test.json", '"stride"', '"step"', "test.json:1: .*'stride' is missing"),
        ("test.json", '"stride": [1, 1]', '"stride": ' + "[" * 600 + "]" * 600, "test.json:1: .*48 levels deep"),
        ("test.json", "[3, 255]", "[3]", "test.json:1: the data of const-0 does not fill"),
        ("input-0.json", "127", "128", "input-0.json:1: 128 does not fit int8"),
        ("input-0.json", ", [127]", "", r"input-0.json:1: it has shape \[1, 1, 2, 1\]"),
        ("desc.json", "input-0.npy", "gone.npy", "test.json:1: .*gone.npy is missing"),
    ],
)
def test_a_mistake_gives_its_file_and_cause(conv, file, old, new, message):
    edit(conv / file, old, new)
    with pytest.raises(SuiteError, match=message):
        jobs_of(conv)


def test_narrow_and_wide_integers_are_unpacked():
    assert unpacked([0x8F, 0x07], "INT4", 3).astype(int).tolist() == [-1, -8, 7]
    assert unpacked([*(-(2**47) + 5).to_bytes(6, "little", signed=True), 0, 0], "INT48", 1).tolist() == [-(2**47) + 5]


def scaled(value, multiplier, shift, twice=False):
    nudge = (1 << 30) * (1 if value >= 0 else -1) if twice and shift > 31 else 0
    return (value * multiplier + (1 << (shift - 1)) + nudge) >> shift


def test_rescale_agrees_with_unbounded_integers():
    for job in (job for dtype in ("uint8", "int16", "int32", "int64") for job in sampled_jobs("Rescale", dtype, 8)):
        inputs, twice = inputs_of(job), job.case.attrs["rounding_mode"] == "DOUBLE_ROUND"
        (found,) = OPERATORS["Rescale"].evaluate(job.case, inputs)
        limits = np.iinfo(found.dtype)
        columns = zip(*(x.ravel().tolist() for x in np.broadcast_arrays(*inputs)), strict=True)
        wanted = [min(max(scaled(x - zero, m, s, twice) + y, limits.min), limits.max) for x, m, s, zero, y in columns]
        assert found.ravel().tolist() == wanted


def test_the_rounding_of_each_operator():
    x, two_roundings = np.array([-6, -2, 2, 5, 6], np.int32), {"rounding_mode": "DOUBLE_ROUND"}
    rescaling = [x, np.int32(1 << 30), np.int8(32), np.int32(0), np.int8(0)]
    assert evaluate("Rescale", rescaling)[0].tolist() == [-1, 0, 1, 1, 2]
    assert evaluate("Rescale", rescaling, attrs=two_roundings)[0].tolist() == [-2, -1, 1, 2, 2]
    assert evaluate("MulShift", [x, np.int32(1)], attrs={"shift": 2})[0].tolist() == [-1, 0, 1, 1, 2]
    lowest = np.int32(-(2**31))
    assert evaluate("MulShift", [lowest, lowest], attrs={"shift": 63})[0] == 1
    image = np.array([[[1, 2, -5, 127, 127]]], np.int8)
    pooled = evaluate(
        "AveragePoolInteger", [image, np.int8(0), np.int8(1)], attrs={"kernel_shape": [2], "pads": [1, 0]}
    )
    assert pooled[0].tolist() == [[[2, 3, -1, 62, 127]]]
    entries = np.arange(513, dtype=np.int16) * 3
    assert evaluate("Table", [np.array([-32768, 1, 32767], np.int16), entries])[0].tolist() == [0, 98307, 196605]


def test_arms_tests_match_their_stored_results():
    jobs = jobs_of(shared_data("tosa_1.0"))
    assert len(jobs) == 51
    for job in jobs:
        assert executor("numpy").run(job).status == "pass", job.case.id
        if job.expect:
            continue
        stored = read_tensor(Path(job.origin.target, "Reference-fp64-result-0.json"), None)
        stored = np.moveaxis(stored, -1, 1) if "Conv" in job.case.op or "Pool" in job.case.op else stored
        inputs = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs_of(job)]
        (ours,) = evaluate(job.case.op, inputs, attrs=job.case.attrs)
        np.testing.assert_allclose(ours, stored, rtol=1e-9, atol=1e-13 * np.abs(stored).max(), err_msg=job.case.id)


def test_the_published_files_are_read_by_their_names():
    conv3d, pool = jobs_of(shared_data("tosa_0.30"))
    assert (conv3d.case.outputs[0].shape, conv3d.case.outputs[0].dtype) == ((1, 1, 5, 7, 7), np.int64)
    assert pool.expect[0].shape == (1, 1, 6, 44)
    assert executor("numpy").run(pool).status == "pass"


@pytest.mark.parametrize(
    ("name", "dtype"), [("bf16", "bfloat16"), ("f8e4m3", "float8_e4m3fn"), ("f8e5m2", "float8_e5m2")]
)
def test_npy_inputs_of_types_that_numpy_lacks(tmp_path, name, dtype):
    folder = tmp_path / f"max_pool2d_1x2x2x1_{name}_st11_kern22_pad0000"
    folder.mkdir()
    np.save(folder / "input-0.npy", np.array([0.5, -3, 1.5, 2]).astype(DTYPES[dtype]).reshape(1, 2, 2, 1))
    (job,) = jobs_of(folder)
    assert (job.dtype, job.sources[0].astype(float).ravel().tolist()) == (dtype, [0.5, -3, 1.5, 2])
