"""Graphs are compared with oneDNN's formulas, written out in numpy."""

import math
from pathlib import Path

import numpy as np
import pytest

import opvet
from opvet.cases.inputs import make_inputs
from opvet.core.data import uniform
from opvet.core.errors import SuiteError
from opvet.operators.lookup import operator_of
from opvet.runner.engine import Engine, Request
from support import OPERATORS, command, evaluate, executor, jobs_of, shared_data, write

SAMPLE = Path(__file__).parent / "samples" / "matmul" / "test_attributes"


def drawn(job):
    return make_inputs(operator_of(job.case, OPERATORS), job.case, job.sources, 0)


def computed(line):
    """The inputs by name, in float64, and the reference's outputs."""
    (job,) = jobs_of(line)
    inputs = drawn(job)
    outputs = operator_of(job.case, OPERATORS).evaluate(job.case, inputs)
    named = {tensor.name: x.astype(np.float64) for tensor, x in zip(job.case.inputs, inputs, strict=True)}
    return named, *(y.astype(np.float64) for y in outputs)


def test_the_zero_point_is_added_before_the_result_is_rounded():
    t, y = computed(
        "--matmul --dt=u8:s8:s8 --attr-scales=src:common:0.5+dst:common:2 --attr-zero-points=src:common:3+dst:common:1"
        " --attr-post-ops=sum:0.5:2+relu:0.25 16x32:32x16"
    )
    sums = (t["A"] - 3) @ t["B"] * 0.5 + 0.5 * (t["prior"] - 2)
    real = np.where(sums > 0, sums, sums / 4) / 2 + 1
    assert (real % 1 == 0.5).any()
    np.testing.assert_array_equal(y, np.rint(real).clip(-128, 127))


@pytest.mark.parametrize(("driver", "op"), [("conv", "Conv"), ("deconv", "ConvTranspose")])
@pytest.mark.parametrize("policy", ["common:2", "per_dim_1"])
def test_a_convolution_is_scaled_by_channel_and_pads_with_its_zero_point(driver, op, policy):
    line = f"--{driver} --dt=s8:s8:f32 --attr-scales=wei:per_oc --attr-zero-points=src:{policy} g2ic4iw5oc6kw3pw1"
    t, y = computed(line)
    (sums,) = evaluate(op, [t["X"] - t["X_zero_point"], t["W"]], attrs={"group": 2, "pads": [1, 1]})
    np.testing.assert_allclose(y, sums * t["W_scale"].reshape(6, 1) + t["B"].reshape(6, 1), rtol=1e-6)


@pytest.mark.parametrize("zero_points", ["wei:per_tensor:s4:8x1", "wei:per_tensor:s8:16x1"])
def test_blocks_share_their_scales_and_zero_points(zero_points):
    scales = "src:per_tensor:bf16:1x16+wei:per_tensor:f16:8x1"
    t, y = computed(f"--matmul --dt=s8:s4:f32 --attr-scales={scales} --attr-zero-points={zero_points} 2x3x32:1x32x5")
    weights = t["B"] - t["B_zero_point"].repeat(32 // t["B_zero_point"].shape[1], 1)
    np.testing.assert_allclose(y, (t["A"] * t["A_scale"].repeat(16, 2)) @ (weights * t["B_scale"].repeat(8, 1)), 1e-6)


def test_groups_have_their_own_weights_biases_and_factors():
    t, y = computed("--matmul --grouped=0:3:4+0+2 --bia-dt=f32 --attr-post-ops=mul:f32:0 6x8:3x8x5")
    expected = [(t["A"][row] @ t["B"][g] + t["C"][g]) * t["mul"][g] for row, g in enumerate([0, 0, 0, 0, 2, 2])]
    np.testing.assert_allclose(y, expected, 1e-6)
    t, y = computed("--matmul --grouped=1:2:3+5 6x8:8x5")
    np.testing.assert_allclose(y, [t["A"][:, :3] @ t["B"][:3], t["A"][:, 3:] @ t["B"][3:]], 1e-6)


def test_mx_scales_are_a_second_output():
    t, y, scales = computed("--matmul --dt=f32:f32:f8_e4m3 --attr-scales=dst:mx:e8m0:1x32 4x8:8x64")
    real = (t["A"] @ t["B"]).reshape(4, 2, 32)
    np.testing.assert_array_equal(scales, 2 ** (np.floor(np.log2(np.abs(real).max(-1))) - 8))
    np.testing.assert_allclose(y.reshape(real.shape), (real / scales[..., None]).clip(-448, 448), 1 / 16, 2**-9)


@pytest.mark.parametrize(
    ("post_op", "formula"),
    [
        ("linear:2:1", lambda y, t: 2 * y + 1),
        ("eltwise_soft_relu:-2", lambda y, t: np.log1p(np.exp(-2 * y)) / -2),
        ("hardswish:0.3:0.4", lambda y, t: y * (0.3 * y + 0.4).clip(0, 1)),
        ("pow:1.5:2", lambda y, t: 1.5 * y**2),
        ("clip_v2:-0.5:1e+0+abs", lambda y, t: np.abs(y.clip(-0.5, 1))),
        ("gelu_erf", lambda y, t: y * (1 + np.vectorize(math.erf)(y / 2**0.5)) / 2),
        ("prelu:per_oc", lambda y, t: np.where(y > 0, y, y * t["slope"].reshape(1, 4, 1))),
        ("binary_div:s8:5", lambda y, t: y / t["div"].reshape(2, 1, 5)),
        ("ne:f32+ge:f32:per_tensor", lambda y, t: (y != t["ne"]) >= t["ge"]),
        ("select:f32.per_oc", lambda y, t: np.where(t["condition"], y, t["select"].reshape(1, 4, 1))),
    ],
)
def test_post_ops(post_op, formula):
    t, y = computed(f"--matmul --attr-post-ops={post_op} 2x4x8:2x8x5")
    np.testing.assert_allclose(y, formula(t["A"] @ t["B"], t), rtol=1e-6, atol=1e-7)


def test_other_drivers_convert_scale_and_round():
    t, y = computed("--binary --alg=sub --sdt=u8:s8 --ddt=s8 --attr-scales=src:common:0.5+src1:common:4 4x5:4x1")
    np.testing.assert_array_equal(y, np.rint(t["A"] / 2 - 4 * t["B"]))
    t, y = computed("--eltwise --alg=pow --alpha=2 --beta=3 4x5")
    np.testing.assert_allclose(y, 2 * t["X"] ** 3, 1e-6)


@pytest.mark.parametrize("terms", [3, 500, 20_000])
@pytest.mark.parametrize("types", ["u8:s8:s8", "u8:u8:u8", "f16:f16:s8"])
@pytest.mark.parametrize("scales", ["", "wei:per_oc", "src:common:4+dst:common:2"])
def test_results_use_their_range_and_seldom_saturate(terms, types, scales):
    _, y = computed(f"--matmul --dt={types} --attr-scales={scales} 8x{terms}:{terms}x8")
    assert np.isin(y, (-128, 127, 255)).mean() < 0.1
    assert len(np.unique(y)) > 8


class Rounding(opvet.Backend):
    name = "rounding"

    def run(self, case, inputs):
        a, b = (x.astype("bfloat16").astype(np.float32) for x in inputs)
        return [a @ b]


def test_fpmath_permits_only_what_it_names(tmp_path):
    file = write(tmp_path, "matmul/test_math", "--attr-fpmath=strict,tf32,bf16 32x64:64x32")
    assert [result.status for result in opvet.run(file, [Rounding], in_process=True)] == ["fail", "fail", "pass"]


def test_a_permitted_precision_survives_export_and_is_checked(tmp_path):
    assert command(f"export './benchdnn --matmul --attr-fpmath=tf32 2x3:3x4' -o {tmp_path / 'out'}")[0] == 0
    assert jobs_of(tmp_path / "out")[0].case.precision == "tf32"
    with pytest.raises(SuiteError, match="unknown precision 'tf23'"):
        jobs_of(write(tmp_path, "s.yaml", "tests: [{op: MatMul, inputs: [[2, 3], [3, 4]], precision: tf23}]"))


@pytest.mark.parametrize(
    ("line", "layouts"),
    [
        ("--conv --stag=nhwc --wtag=gohwi --dtag=axb g2ic4ih5oc4kh3", ["channels_last"] * 2 + [None, "channels_last"]),
        ("--ip --stag=axb --wtag=ba --dtag=nc ic4oc5", [None, "transposed", None, None]),
        ("--matmul --stag=acbd --wtag=abdc 2x3x4x5:2x3x5x6", ["permuted", "transposed", None]),
        ("--matmul --strides=8x1:1x3:8x2 2x3:3x4", ["pitched", "transposed", "strided"]),
        ("--binary --stag=abx:axb 2x3x4:2x3x4", [None, "channels_last", None]),
        ("--conv --dir=BWD_W --stag=aBcd16b --dtag=nwc ic4iw5oc4kw3", [None, None, "channels_last", None, None]),
    ],
)
def test_tags_and_strides_become_layouts(line, layouts):
    (job,) = jobs_of(line)
    assert [tensor.layout for tensor in (*job.case.inputs, *job.case.outputs)] == layouts


def test_the_first_layout_keeps_the_plain_id_and_equal_ones_are_one_case():
    ids = [job.case.id for job in jobs_of("--conv --stag=axb,any,abx,nwc ic1iw4oc1kw1")]
    assert ids == [f"benchdnn/conv-bias[ic1iw4oc1kw1{label}-float32]" for label in ("", "-stag_any")]


def test_an_imported_suite_has_the_same_graphs_and_data(tmp_path):
    more = write(
        tmp_path,
        "test_more",
        "--softmax --dir=BWD_D --sdt=f16 --dtag=axb 2x3x4 --ip --dir=BWD_W,BWD_WB ic3oc4"
        " --bnorm --attr-post-ops=relu ic3iw4",
    )
    assert command(f"import {SAMPLE} {more} -o {tmp_path / 's.yaml'}")[0] == 0
    for job, again in zip(jobs_of(SAMPLE, more), jobs_of(tmp_path / "s.yaml"), strict=True):
        assert (again.case, again.may_lower) == (job.case, job.may_lower)
        assert [x.tobytes() for x in drawn(again)] == [x.tobytes() for x in drawn(job)]


def test_a_suite_and_the_command_line_set_a_graphs_type_data_and_tolerance(tmp_path):
    file = write(tmp_path, "matmul/test_relu", "--attr-post-ops=relu 2x3:3x4")
    assert jobs_of(file, dtypes=["float16"])[0].case.outputs[0].dtype == np.float16
    text = "tests: [{from: {benchdnn: matmul/test_relu}, dtype: [f64, bf16], data: {constant: 2}, tolerance: exact}]"
    jobs = jobs_of(write(tmp_path, "s.yaml", text))
    assert [(x.dtype.name, x.min()) for job in jobs for x in drawn(job)[:1]] == [("float64", 2), ("bfloat16", 2)]
    assert jobs[0].rule_for("", "Y").tolerance.kind == "exact"


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_the_sample_passes(backend):
    pytest.importorskip(backend)
    assert [executor(backend).run(job).status for job in jobs_of(SAMPLE)] == ["pass"] * 11


def test_a_rounded_int32_may_lie_between_the_reruns():
    pytest.importorskip("onnxruntime")
    (job,) = jobs_of("--matmul --dt=f32:f32:s32 --attr-scales=src:common:3e6 64x512:512x8")
    job = job._replace(sources=(uniform(0, 0.1), uniform(0, 1), *job.sources[2:]))
    assert executor("onnxruntime").run(job).status == "pass"


def test_onnx_is_told_of_a_mixed_products_type(tmp_path):
    pytest.importorskip("onnxruntime")
    steps = "[{op: MatMul, dtype: float32}, {op: Cast, attrs: {to: float64}}]"
    (job,) = jobs_of(
        write(tmp_path, "s.yaml", f"tests: [{{dtype: float16, inputs: {{A: [8, 9], B: [9, 8]}}, steps: {steps}}}]")
    )
    assert executor("onnxruntime").run(job).status == "unsupported"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--attr-post-ops=rellu", "unknown post-op 'rellu'; did you mean 'relu'"),
        ("--attr-post-ops=add", "add needs a type"),
        ("--attr-post-ops=linear:two", "'two' is no float32 number"),
        ("--attr-scales=weights:per_oc", "'weights' is not src"),
        ("--attr-scales=wei:per_co", "unknown policy 'per_co'"),
        ("--attr-scales=wei:per_tensor:f16:2x1", "the groups do not divide 3x4"),
        ("--attr-zero-points=src:common:0.5", "0.5 does not fit s32"),
        ("--attr-fpmath=bf17", "unknown --attr-fpmath=bf17"),
        ("--strides=4*1::", "strides read like 64x1"),
        ("--grouped=0:2:1+2", "the shapes read MxK:2xKxN"),
    ],
)
def test_a_mistaken_attribute_gives_its_line_and_cause(tmp_path, option, message):
    with pytest.raises(SuiteError, match=f"test_mine:2: .*{message}"):
        jobs_of(write(tmp_path, "matmul/test_mine", f"{option}\n2x3:3x4"))


def test_onednns_grouped_products_can_all_run():
    engine = Engine(Request())
    jobs = list(engine.plan([str(shared_data("onednn/inputs/matmul/test_matmul_grouped_ci"))]))
    assert (len(jobs), [job.unsupported for job in jobs if job.unsupported]) == (600, [])
