from pathlib import Path

import pytest

from opvet.core.errors import SuiteError
from opvet.runner.engine import Engine, Request
from support import jobs_of, write

SAMPLES = Path(__file__).parent / "samples" / "pasted"


def summary(job):
    return job.origin.line, job.case.op, job.dtype, list(job.case.outputs[0].shape), job.case.gradients


def test_a_script_gives_its_commands_cases():
    first, *miopen = jobs_of(SAMPLES / "commands.sh")
    assert (first.origin.line, first.case.steps[0].case.op, first.case.outputs[0].dtype) == (3, "ConvInteger", "uint8")
    assert "first_layer" in first.case.id
    assert [summary(job) for job in miopen] == [(5, "Conv", "float16", [2, 16, 5, 5], g) for g in ((), ("X",), ("W",))]
    assert {(job.case.attrs["group"], job.case.inputs[0].layout) for job in miopen} == {(2, "channels_last")}


def test_benchdnns_output_gives_each_problem_once_and_counts_the_rest():
    engine = Engine(Request())
    assert [summary(job) for job in engine.plan([str(SAMPLES / "results.log")])] == [
        (1, "MatMul", "bfloat16", [2, 6, 10], ()),
        (5, "AveragePool", "float32", [2, 3, 3, 3], ()),
    ]
    assert engine.notices[0].endswith("lines passed over: 1 of reorder, 2 with no problem")


def test_verbose_logs_of_three_ages_give_types_layouts_and_attributes():
    conv, matmul, gradient, relu = jobs_of(SAMPLES / "verbose.log")
    assert conv.case.op == "ConvInteger+Cast+Mul+Mul+Add+Relu+Add+QuantizeLinear"
    tensors = {x.name: (x.shape, x.layout) for x in conv.case.inputs}
    assert (tensors["X"], tensors["W_scale"][0]) == (((1, 4, 8, 8), "channels_last"), (8, 1, 1))
    assert (tensors["X_scale"][0], tensors["add"][0]) == ((), (1, 8, 1, 1))
    assert [(x.shape, x.layout) for x in matmul.case.inputs[1:]] == [((2, 4, 10), "channels_last"), ((1, 1, 10), None)]
    assert matmul.case.precision == "bfloat16-operands"
    assert summary(gradient) == (7, "Gemm", "float32", [3, 7], ("B", "C"))
    assert (relu.case.op, relu.case.attrs["alpha"]) == ("LeakyRelu", pytest.approx(0.1))


@pytest.mark.parametrize(
    ("target", "op", "output"),
    [
        ("ONEDNN_VERBOSE=1 ./benchdnn --dir=FWD_I ic3iw8oc9kw3", "Conv", [2, 9, 6]),
        (r"C:\build\benchdnn.exe --ip -v5 mb3ic4oc5 > out.txt", "Gemm", [3, 5]),
        ("--matmul --dt=f16 4x4:4x4", "MatMul", [4, 4]),
        ("./benchdnn --deconv " + "--dt=f32 " * 40 + "ic3iw8oc9kw3  # long", "ConvTranspose", [2, 9, 10]),
        (
            "MIOpenDriver conv -n 1 -c 4 -k 6 -H 5 -W 7 -u 2 -v 2 -p 1 -Y 1 -m trans -F 1",
            "ConvTranspose",
            [1, 6, 10, 15],
        ),
        ("MIOpenDriver conv -n 1 -_ 3 -! 5 -H 6 -W 7 -@ 2 -# 2 -$ 1 -l 2 -F 1", "Conv", [1, 32, 3, 2, 5]),
        ("MIOpenDriver convint8 -n 1 -H 6 -W 6 -z same", "ConvInteger", [1, 32, 6, 6]),
    ],
)
def test_a_command_is_a_target(target, op, output):
    (job,) = jobs_of(target)
    assert (job.case.op, list(job.case.outputs[0].shape), job.origin.target) == (op, output, target)


@pytest.mark.parametrize("pasted", [lambda line: line.replace(" ", "\xa0"), "\x1b[1;32m{}\x1b[0m".format])
@pytest.mark.parametrize("line", ["MIOpenDriver conv -n 2 -c 3 -k 4 -F 1", "./benchdnn --conv mb2ic3oc4ih5kh3"])
def test_colours_and_no_break_spaces_change_nothing(tmp_path, pasted, line):
    (clean,) = jobs_of(write(tmp_path, "a.log", line))
    assert [job.case for job in jobs_of(write(tmp_path, "a.log", pasted(line)))] == [clean.case]


def test_a_command_in_a_comment_is_not_run(tmp_path):
    (job,) = jobs_of(write(tmp_path, "shapes_mine", "# ./benchdnn --matmul 2x3:3x4\nic1iw4oc1kw1"))
    assert job.case.op == "Conv"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("benchdnn --conv 'ic1iw4oc1kw1", "a quotation mark is not closed"),
        ("benchdnn --conv --dt=f16", "this line has no problem"),
        ("benchdnn --conv $SHAPE", "is not a key and a whole number"),
        ("MIOpenDriver conv -n 2 -c", "takes a value"),
        ("MIOpenDriver conv -n two", "--batchsize takes a whole number"),
        ("MIOpenDriver conv --in_hh 2", "did you mean '--in_h'"),
        ("onednn_verbose,exec,cpu,matmul,ref,undef,src_f32::blocked:ab:f0,,,2x3:3x4", "cut short"),
        ("onednn_verbose,exec,cpu,matmul,ref,undef,src_f32::blocked:ab:f0,,,2x3:3x4,0.1", "has no tensor wei"),
    ],
)
def test_a_mistake_gives_its_line_and_cause(tmp_path, line, message):
    with pytest.raises(SuiteError, match=f"pasted.txt:2: .*{message}"):
        jobs_of(write(tmp_path, "pasted.txt", f"benchdnn --conv ic1iw4oc1kw1\n{line}\n"))
