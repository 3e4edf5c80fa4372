import random
from pathlib import Path

import numpy as np
import pytest

from opvet.core.errors import InvalidCase, SuiteError
from opvet.gradients.lowering import lowered
from opvet.importers.layers import Window
from opvet.runner.engine import Engine, Request
from support import command, evaluate, executor, job_of, jobs_of, shared_data, write

SAMPLES = Path(__file__).parent / "samples"


def cases(tmp_path, text, folder="conv", **request):
    return jobs_of(write(tmp_path, f"{folder}/shapes_mine", text), **request)


def shapes(job):
    return [list(tensor.shape) for tensor in (*job.case.inputs, job.case.outputs[0])]


@pytest.mark.parametrize(
    ("driver", "descriptor", "tensors", "pads"),
    [
        ("conv", "ic3iw9oc4kw3", [[2, 3, 9], [4, 3, 3], [4], [2, 4, 7]], [0, 0]),
        ("conv", "g2mb1ic4ih8oc6oh4kh3sh2", [[1, 4, 8, 8], [6, 2, 3, 3], [6], [1, 6, 4, 4]], [0, 0, 1, 1]),
        ("conv", "ic1id5oc1kd2dd1pd1", [[2, 1, 5, 5, 5], [1, 1, 2, 2, 2], [1], [2, 1, 5, 5, 5]], [1] * 6),
        ("conv", "mb9mb1ic1iw10oc1kw3sw2_n1*4", [[1, 1, 10], [1, 1, 3], [1], [1, 1, 4]], [0, 0]),
        ("conv", "ic1iw20oc1ow4kw3sw2pw0", [[2, 1, 10], [1, 1, 3], [1], [2, 1, 4]], [0, 0]),  # cropped
        ("conv", "ic1iw9oc1ow4kw1", [[2, 1, 4], [1, 1, 1], [1], [2, 1, 4]], [0, 0]),  # cropped at both ends
        ("conv", "ic1iw2oc1kw3sw2", [[2, 1, 2], [1, 1, 3], [1], [2, 1, 1]], [0, 1]),  # division truncates
        ("deconv", "g2ic4iw4oc6kw3sw2pw1", [[2, 4, 4], [4, 3, 3], [6], [2, 6, 7]], [1, 1]),
        ("deconv", "ic1iw4oc1ow10kw3sw2", [[2, 1, 4], [1, 1, 3], [1], [2, 1, 10]], [0, 0]),
        ("pool", "ic2ih6oh7kh2ph1dh4dw4", [[2, 2, 6, 6], [2, 2, 7, 7]], [1, 1, 5, 5]),
        ("ip", "mb3ic2ih3oc5", [[3, 18], [5, 18], [5], [3, 5]], None),
        ("matmul", "4x1x2x3:1x5x3x6", [[4, 1, 2, 3], [1, 5, 3, 6], [4, 5, 2, 6]], None),
        ("binary", "4x3x5:4", [[4, 3, 5], [4, 1, 1], [4, 3, 5]], None),
        ("reduction", "4x3x5:1x3", [[4, 3, 5], [2], [1, 3, 1]], None),
        ("bnorm", "ic3iw4", [[2, 3, 4], [3], [3], [3], [3], [2, 3, 4]], None),
    ],
)
def test_a_descriptor_gives_benchdnns_shapes(driver, descriptor, tensors, pads):
    (job,) = jobs_of(descriptor, ops=[driver])
    assert (shapes(job), job.case.attrs.get("pads"), job.unsupported) == (tensors, pads, "")


def test_defaults_are_benchdnns():
    assert jobs_of("2x3x4", ops=["softmax"])[0].case.attrs["axis"] == 1
    assert jobs_of("ic3iw4")[0].case.attrs["epsilon"] == 1 / 16


def test_options_persist_multiply_and_reset(tmp_path):
    write(tmp_path, "conv/inner", "--mb=5 ic2iw4oc2kw1")
    text = """
        --dt=f32,bf16 --dir=FWD_I,\\
            BWD_D  # a comment
        --stag=abx,any
        ic1iw4oc1kw1
        --dt= --batch=inner
        ic3iw4oc3kw1
        --reset ic4iw4oc4kw1
    """
    found = sorted((job.case.inputs[0].shape[:2], job.case.gradients, job.dtype) for job in cases(tmp_path, text))
    both = ((), ("X",))
    assert found == [
        *(((2, 1), op, dtype) for op in both for dtype in ("bfloat16", "float32")),
        ((2, 4), (), "float32"),
        *(((5, channels), op, "float32") for channels in (2, 3) for op in both),
    ]


def test_a_case_points_at_the_file_that_holds_its_descriptor():
    job = jobs_of(SAMPLES / "conv" / "test_small")[0]
    assert (Path(job.origin.file).name, job.origin.line, Path(job.origin.target).name) == (
        "shapes_small",
        2,
        "test_small",
    )


def test_match_sees_the_regenerated_descriptor(tmp_path):
    (job,) = cases(tmp_path, "--match=ic1ih5oc1oh3kh3ph0$ mb2_ic1_oc1_ih5iw5_kh3kw3 ic1ih6oc1kh3")
    assert job.case.outputs[0].shape == (2, 1, 3, 3)


@pytest.mark.parametrize(
    ("folder", "text", "reason"),
    [
        ("conv", "--attr-post-ops=relu+dw:k3s1p1 ic1iw4oc1kw1", "a depthwise convolution"),
        ("conv", "--attr-dropout=0.5 --attr-post-ops=relu ic1iw4oc1kw1", "--attr-dropout=0.5"),
        ("conv", "--attr-scales=src1:common:2 ic1iw4oc1kw1", "no src1"),
        ("conv", "--dir=BWD_W --dt=u8:s8:u8 ic1iw4oc1kw1", "have gradients"),
        ("deconv", "ic1iw2oc1ow20kw3sw2pw0", "a border that no input reaches"),
        ("pool", "--dir=BWD_D --dt=s8 ic1iw4kw2", "have gradients"),
        ("matmul", "--dt=f4_e3m0 2x3:3x4", "no type for f4_e3m0"),
        ("eltwise", "--alg=soft_relu --alpha=0 2x3", "soft_relu with alpha 0"),
        ("eltwise", "--alg=clip --dt=s8 --dir=BWD_D 2x3", "have gradients"),
        ("lnorm", "--flags=G 2x3", "given statistics"),
        ("reduction", "--alg=norm_lp_sum --p=3 2x3:2x1", "p 3"),
    ],
)
def test_what_cannot_be_honoured_is_unsupported(tmp_path, folder, text, reason):
    (job,) = cases(tmp_path, text, folder)
    assert reason in job.unsupported
    assert job.case.outputs[0].size


@pytest.mark.parametrize(
    ("options", "op", "types"),
    [
        ("--dir=FWD_I --dt=u8:s8:s32", "ConvInteger", ["uint8", "int8", "int32"]),
        ("--cfg=u8s8s32", "ConvIntegerBias", ["uint8", "int8", "int32", "int32"]),
        ("--dir=BWD_D --dt=f32:bf16:bf16", "Conv", ["float32", "bfloat16", "bfloat16", "bfloat16", "float32"]),
        ("--dir=BWD_D --dt=s32:s8:u8", "ConvTranspose", ["uint8", "int8", "int32"]),
        ("--dir=BWD_W --dt=f16:f32:f16", "Conv", ["float16", "float32", "float16", "float16", "float32"]),
    ],
)
def test_types_follow_the_direction(tmp_path, options, op, types):
    (job,) = cases(tmp_path, f"{options} ic1iw4oc1kw1")
    assert (job.case.op, [tensor.dtype.name for tensor in (*job.case.inputs, *job.case.outputs)]) == (op, types)


def test_the_driver_comes_from_the_suite_the_option_the_folder_or_the_descriptors(tmp_path):
    text = "ic2iw4oc2kw3"
    assert cases(tmp_path, text, "mine")[0].case.op == "Conv"
    assert cases(tmp_path, text, "deconv")[0].case.op == "ConvTranspose"
    assert cases(tmp_path, text, "conv", ops=["deconv"])[0].case.op == "ConvTranspose"
    suite = write(tmp_path, "s.yaml", "tests: [{name: t, from: {benchdnn: conv/shapes_mine, driver: deconv}}]")
    assert jobs_of(suite)[0].case.op == "ConvTranspose"
    assert [job.case.op for job in cases(tmp_path, "4x4:4x4 2x3:3x5", "mine")] == ["MatMul"] * 2
    assert jobs_of("2x3", ops=["Tanh"])[0].case.op == "Tanh"
    with pytest.raises(SuiteError, match="could be binary or matmul"):
        jobs_of("4x4:4x4")


def test_a_driver_picks_its_folder_in_a_tree(tmp_path):
    write(tmp_path, "pool/shapes_a", "ic1iw4kw2")
    write(tmp_path, "softmax/shapes_a", "2x3")
    assert [job.case.op for job in jobs_of(tmp_path, ops=["pool"])] == ["MaxPool"]


def test_a_file_as_people_save_it_gives_the_clean_files_cases(tmp_path):
    clean = [job.case for job in cases(tmp_path, "ic1iw4oc1kw1\nic2iw4oc2kw3\n")]
    file = tmp_path / "shapes_mine.txt"
    file.write_bytes("\ufeffoneDNN/shapes at v2.5 · GitHub\r\n\r\nic1iw4oc1kw1\r\n|\r\n ic2iw4oc2kw3".encode())
    engine = Engine(Request())
    assert [job.case for job in engine.plan([str(file)])] == clean
    assert [notice.partition(": ")[2] for notice in engine.notices] == [
        "passed over as a title: oneDNN/shapes at v2.5 · GitHub"
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mv2ic1iw4oc1kw1\nic1iw4oc1kw1", ":1: conv has no key 'mv'"),
        ("ic1iw4oc1kw1\nthe end", ":2: 'the' is not a key"),
        ("only words", ":1: this is neither"),
        ("\nic1iw4oc1", ":2: kw is missing"),
        ("ic1iw4oc1kw9", ":1: these sizes leave no output"),
        ("g2ic3iw4oc2kw1", ":1: g2 does not divide"),
        ("--dtt=f32 ic1iw4oc1kw1", ":1: unknown option --dtt; did you mean '--dt'"),
        ("--dt=f31\nic1iw4oc1kw1", ":2: unknown data type 'f31'"),
        ("--axis=1 ic1iw4oc1kw1", ":1: conv has no option --axis"),
        pytest.param("--dt=" + "a\\ " * 50_000, ":1: a file may hold", id="long-line"),
        pytest.param("\n" * 600_000, ":500001: a file may hold", id="many-lines"),
        ("--batch=gone", ":1: there is no file 'gone'"),
        ("\n--batch=shapes_mine", ":2: 'shapes_mine' includes this file in turn"),
        (" ".join(f"--attr-{i}={'a,' * 99}" for i in range(9)) + " ic1iw4oc1kw1", ":1: the batch grows past"),
    ],
)
def test_a_mistake_gives_its_line_and_cause(tmp_path, text, message):
    file = tmp_path / "shapes_mine"
    file.write_text(text)
    with pytest.raises(SuiteError, match=f"shapes_mine{message}"):
        jobs_of(file, ops=["conv"])


def test_batches_that_double_at_every_level_are_refused(tmp_path):
    for level in range(40):
        write(tmp_path, f"conv/set_{level}", f"--batch=set_{level + 1} " * 2)
    write(tmp_path, "conv/set_40", "ic1iw4oc1kw1")
    with pytest.raises(SuiteError, match="the batch grows past"):
        jobs_of(tmp_path / "conv" / "set_0")


def test_the_samples_pass_on_onnx_runtime():
    pytest.importorskip("onnxruntime")
    jobs = [job for job in jobs_of(*(SAMPLES / name for name in ("conv", "eltwise", "binary"))) if not job.unsupported]
    assert len(jobs) == 51
    assert {executor("onnxruntime").run(job).status for job in jobs} == {"pass"}


def torch_passes(torch, x, w, dy, groups, windows, transposed):
    """The forward result and both gradients, with benchdnn's padding done by hand."""
    x, w = torch.tensor(x, requires_grad=True), torch.tensor(w, requires_grad=True)
    pads = [pad for each in reversed(windows) for pad in (each.before, each.after)]
    options = {"stride": [each.stride for each in windows], "dilation": [each.dilation for each in windows]}
    if transposed:
        y = torch.nn.functional.pad(torch.conv_transpose2d(x, w, groups=groups, **options), [-pad for pad in pads])
    else:
        y = torch.conv2d(torch.nn.functional.pad(x, pads), w, groups=groups, **options)
    y.backward(torch.tensor(dy))
    return y.detach().numpy(), x.grad.numpy(), w.grad.numpy()


def computed(job, *inputs):
    """The reference of a forward case, or of a gradient's lowering, on as much of each input as the case has."""
    cropped = [x[tuple(map(slice, tensor.shape))] for x, tensor in zip(inputs, job.case.inputs, strict=True)]
    job = job._replace(sources=tuple(cropped))
    job = lowered(job)[0] if job.may_lower else job
    (y,) = evaluate(job.case.op, job.sources, attrs=job.case.attrs)
    assert y.shape == job.case.outputs[0].shape
    return y


@pytest.mark.parametrize("driver", ["conv", "deconv"])
def test_all_three_passes_agree_with_pytorch_autograd(tmp_path, driver):
    torch = pytest.importorskip("torch")
    chance, normal = random.Random(1), np.random.default_rng(1).standard_normal
    for _ in range(40):
        groups, transposed, windows = chance.randint(1, 3), driver == "deconv", []
        wide, narrow = groups * chance.randint(1, 3), groups * chance.randint(1, 3)
        text = f"g{groups}mb3" + (f"oc{wide}ic{narrow}" if transposed else f"ic{wide}oc{narrow}")
        for axis in "hw":
            size, kernel, stride, dilation, before = (
                chance.randint(*ends) for ends in ((7, 12), (1, 3), (1, 3), (1, 2), (0, 2))
            )
            output = (size + before + chance.randint(0, 2) - (kernel - 1) * dilation - 1) // stride + 1
            windows.append(Window(size, kernel, stride, dilation, before, output))
            first, second = (output, size) if transposed else (size, output)
            text += f"i{axis}{first}o{axis}{second}k{axis}{kernel}s{axis}{stride}d{axis}{dilation - 1}p{axis}{before}"
        forward, data, weights = cases(tmp_path, f"--dir=FWD_D,BWD_D,BWD_W {text}", driver)
        large, small = normal((3, wide, *(w.size for w in windows))), normal((3, narrow, *(w.output for w in windows)))
        w = normal((narrow, wide // groups, *(each.kernel for each in windows)))
        x, dy = (small, large) if transposed else (large, small)
        y, dx, dw = torch_passes(torch, x, w, dy, groups, windows, transposed)
        np.testing.assert_allclose(computed(forward, x, w), y, atol=1e-12, strict=True)
        np.testing.assert_allclose(computed(data, x, w, dy), dx, atol=1e-12, strict=True)
        found = computed(weights, x, w, dy)
        np.testing.assert_allclose(found.swapaxes(0, 1), dw, atol=1e-12, strict=True)


@pytest.mark.parametrize("flips", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_matrix_products_gradients_are_lowered(flips):
    a, b, dy = (np.random.default_rng(0).standard_normal(shape) for shape in ((2, 3), (3, 4), (2, 4)))
    given = [x.T if flip else x for x, flip in zip((a, b), flips, strict=True)]
    test = {"op": "Gemm", "inputs": [list(x.shape) for x in given], "attrs": {"transA": flips[0], "transB": flips[1]}}
    for name, flip, gradient in zip("AB", flips, (dy @ b.T, a.T @ dy), strict=True):
        found = computed(job_of(**test, grad={"inputs": [name], "lower": True}), *given, dy)
        np.testing.assert_allclose(found, gradient.T if flip else gradient, strict=True)
    with pytest.raises(InvalidCase, match="one factor"):
        job_of(**test, grad={"lower": True})


def test_backward_passes_reach_backward_kernels_or_say_that_they_are_lowered(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("onnxruntime")
    line = "--conv --dir=BWD_WB --stag=axb ic3ih5oc4kh3"
    (job,) = jobs_of(line)
    assert [y.name for y in job.case.outputs] == ["Y", "W.grad", "B.grad"]
    real, stand_in = (executor(backend).run(job) for backend in ("torch", "onnxruntime"))
    assert (real.status, real.notes, stand_in.status) == ("pass", (), "pass")
    assert stand_in.notes[0].endswith("lowered to a forward Conv, without the layouts; that of B is not checked")
    assert command(f"export 'benchdnn {line}' -o {tmp_path / 'out'}")[0] == 0
    assert shapes(*jobs_of(tmp_path / "out")) == [[3, 2, 5, 5], [4, 2, 3, 3], [3, 4, 3, 3]]
    for line in ("--pool --alg=avg_p --dir=BWD_D ic2iw6kw3pw1", "--lnorm --dir=BWD_DW --flags=CH 3x8"):
        assert executor("torch").run(*jobs_of(line)).status == "pass"


def test_the_built_in_backward_suite_has_the_gradients_of_the_forward_one():
    forward, backward = jobs_of("deepbench-conv"), jobs_of("deepbench-conv-backward")
    assert [job.case.forward[1:] for job in backward] == [job.case[1:] for job in forward] * 2
    assert [(job.case.gradients, lowered(job)[0].case.op) for job in backward[::94]] == [
        (("X",), "ConvTranspose"),
        (("W",), "Conv"),
    ]


def test_deepbench_has_benchdnns_outputs():
    jobs = jobs_of(shared_data("shapes/shapes_deepbench_training"))
    assert (len(jobs), sum(job.case.outputs[0].size for job in jobs)) == (94, 448_012_416)


def test_onednns_shape_files_give_one_case_for_each_descriptor():
    for file in shared_data("onednn/inputs").glob("*/shapes_*"):
        words = [word for line in file.read_text().splitlines() for word in line.partition("#")[0].split()]
        if len(words) < 100 and not any(word.startswith("--") for word in words):
            assert len(jobs_of(file)) == len(words), file


def test_one_deconvolution_puts_the_whole_file_in_doubt(tmp_path):
    text = "ic2ih8oc4oh8kh3ph1\nic2ih4oc4oh9kh3sh2\n"
    with pytest.raises(SuiteError, match="could be conv or deconv"):
        cases(tmp_path, text, folder="saved")
    assert {job.case.op for job in jobs_of(write(tmp_path, "shapes_deconv", text))} == {"ConvTranspose"}


def test_files_of_other_drivers_do_not_run_as_something_else(tmp_path):
    with pytest.raises(SuiteError, match="prelu problems"):
        cases(tmp_path, "4x3:1x3\n", folder="prelu")
    write(tmp_path, "conv/shapes_mine", "ic3iw9oc4kw3\n")
    assert [job.case.op for job in jobs_of(tmp_path)] == ["Conv"]


@pytest.mark.parametrize("start", ["--stag=abx \\\n", "1x1 (pointwise) convs\n"])
def test_what_precedes_a_descriptor_does_not_swallow_it(tmp_path, start):
    assert len(cases(tmp_path, f"{start}ic3iw9oc4kw3\nic3iw9oc5kw3\n")) == 2


@pytest.mark.parametrize("first", ["conv1: ic3iw9oc4kw3", "benchdnn --dt=f16"])
def test_a_first_line_that_holds_an_entry_is_no_title(tmp_path, first):
    with pytest.raises(SuiteError, match="shapes_mine:1"):
        cases(tmp_path, f"{first}\nic3iw9oc5kw3\n")


def test_a_folder_of_suites_tells_of_the_files_that_none_names(tmp_path):
    for name in ("shapes_named", "shapes_other"):
        write(tmp_path, f"conv/{name}", "ic3iw9oc4kw3\n")
    write(tmp_path, "s.yaml", "tests:\n- from: {benchdnn: conv/shapes_named}")
    engine = Engine(Request())
    assert len(list(engine.plan([str(tmp_path)]))) == 1
    (notice,) = engine.notices
    assert ("shapes_other" in notice, "shapes_named" in notice) == (True, False)


def test_a_list_goes_on_after_a_space_and_a_backslash(tmp_path):
    assert [job.dtype for job in cases(tmp_path, "--dt=f32, \\\n  f16\nic3iw9oc4kw3\n")] == ["float32", "float16"]


@pytest.mark.parametrize(
    ("driver", "text", "op", "reason"),
    [
        ("softmax", "--alg=SOFTMAX_INF_AS_ZERO 2x3", "Softmax", ""),
        ("softmax", "--alg=softmax_accurate_inf_as_zero 2x3", "Softmax", ""),
        ("bnorm", "--check-alg=alg_1 ic3iw4", "BatchNormalization", ""),
        ("binary", "--alg=select --sdt=f32:f32:boolean 2x3:2x3", "Where", ""),
        ("binary", "--alg=gt --sdt=f16:f16 --ddt=boolean 2x3:2x3", "Greater", ""),
        ("binary", "--sdt=boolean --ddt=boolean 2x3:2x3", "Add", "ONNX takes boolean only"),
        ("matmul", "--dt=boolean:boolean:s32 2x3:3x2", "MatMul", "ONNX takes boolean only"),
    ],
)
def test_rare_words_are_known(tmp_path, driver, text, op, reason):
    (job,) = cases(tmp_path, text, driver)
    assert (job.case.op, job.unsupported[:23]) == (op, reason)
