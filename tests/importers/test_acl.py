from pathlib import Path

import pytest

from opvet.core.errors import SuiteError
from support import jobs_of, shared_data, write

SAMPLE = Path(__file__).parent / "samples" / "SampleDataset.h"


def header(tmp_path, base, arguments, name="Mine"):
    return write(tmp_path, "mine.h", f"class {name} final : public {base}\n{{\nadd_config({arguments});\n}};")


def pool(tmp_path, size, info):
    arguments = f"TensorShape({size}U, {size}U), PoolingLayerInfo(PoolingType::{info})"
    return jobs_of(header(tmp_path, "PoolingLayerDataset", arguments))[0]


def test_every_class_gives_its_operator_with_the_axes_reversed():
    jobs = jobs_of(SAMPLE)
    assert [
        (job.origin.line, job.case.op, [t.shape for t in (*job.case.inputs, *job.case.outputs)]) for job in jobs
    ] == [
        (8, "Gemm", [(5, 7), (7, 3), (5, 3), (5, 3)]),
        (10, "Gemm", [(6, 7), (7, 4), (4,), (6, 4)]),
        (19, "Conv", [(2, 4, 8, 9), (6, 2, 2, 3), (6,), (2, 6, 9, 5)]),
        (29, "Conv", [(1, 4, 7, 8), (4, 1, 3, 3), (4,), (1, 4, 3, 4)]),
        (38, "AveragePool", [(1, 3, 7, 8), (1, 3, 4, 5)]),
        (39, "GlobalMaxPool", [(1, 3, 7, 8), (1, 3, 1, 1)]),
        (48, "Gemm", [(5, 24), (7, 24), (7,), (5, 7)]),
        (57, "MatMulInteger", [(5, 7), (7, 3), (), (), (5, 3)]),
    ]
    assert (jobs[0].case.attrs["alpha"], jobs[0].case.attrs["beta"]) == (0.5, 2)
    assert [jobs[2].case.attrs[name] for name in ("strides", "pads", "dilations", "group")] == [
        [1, 2],
        [0, 2, 3, 0],
        [2, 1],
        2,
    ]
    assert [source.item() for source in jobs[7].sources[2:]] == [2, -13]


@pytest.mark.parametrize(
    ("size", "info", "output", "attrs"),
    [
        (8, "MAX, 3, PadStrideInfo(2, 2, 0, 0, DimensionRoundingType::CEIL)", 4, {"ceil_mode": 1, "pads": [0] * 4}),
        (8, "AVG, 3, DataLayout::NCHW, PadStrideInfo(2, 2, 1, 1)", 4, {"count_include_pad": 1, "pads": [1] * 4}),
        (8, "AVG, 3, DataLayout::NCHW, PadStrideInfo(2, 2), true", 3, {"count_include_pad": 0}),
        (
            5,
            "MAX, 2, PadStrideInfo(2, 2, 1, 1, DimensionRoundingType::CEIL)",
            4,
            {"ceil_mode": 0, "pads": [1, 1, 2, 2]},
        ),
        (2, "MAX, 5, PadStrideInfo()", 1, {"pads": [0, 0, 3, 3]}),
    ],
)
def test_pools_have_acls_output_size(tmp_path, size, info, output, attrs):
    job = pool(tmp_path, size, info)
    assert (job.case.outputs[0].shape, job.unsupported) == ((1, 1, output, output), "")
    assert attrs.items() <= job.case.attrs.items()


def test_what_onnx_lacks_is_unsupported(tmp_path):
    assert "averages the squares" in pool(tmp_path, 8, "L2, 2, PadStrideInfo()").unsupported
    assert "hangs over" in pool(tmp_path, 2, "AVG, 5, PadStrideInfo()").unsupported
    (job,) = jobs_of(header(tmp_path, "RNNLayerDataset", "TensorShape(2U), ActivationLayerInfo()"))
    assert job.unsupported == "opvet cannot import a RNNLayerDataset"


WRONG_OUTPUT = "TensorShape(8U, 8U), TensorShape(3U, 3U), TensorShape(1U), TensorShape(8U, 8U), PadStrideInfo()"


def test_a_test_that_pads_first_is_unsupported(tmp_path):
    (job,) = jobs_of(header(tmp_path, "ConvolutionLayerDataset", WRONG_OUTPUT, "SmallPrePaddingDataset"))
    assert "pads the input first" in job.unsupported


@pytest.mark.parametrize(
    ("base", "arguments", "message"),
    [
        (
            "ConvolutionLayerDataset",
            WRONG_OUTPUT,
            r"the header states an output of \(8, 8\), but the rest gives \(6, 6",
        ),
        ("MatMulDataset", "TensorShape(3U, 2U), TensorShape(4U, 3U), TensorShape(2U, 4U)", "the header states"),
        ("MatMulDataset", "TensorShape(3U, 2U), TensorShape(4U, 5U), TensorShape(4U, 2U)", "A and B differ in K"),
        ("GEMMDataset", "TensorShape(3U, 2U)", r"expected add_config\(A, B, C"),
        ("GEMMDataset", "TensorShape(k, 2U)", "the arguments must be constants"),
        ("GEMMDataset", "TensorShape(010U, 2U)", "the arguments must be constants"),
        ("GEMMDataset", "TensorShape(3U, 2U", "a bracket of this add_config is not closed"),
    ],
)
def test_a_mistake_gives_its_line_and_cause(tmp_path, base, arguments, message):
    with pytest.raises(SuiteError, match=f"mine.h:3: {message}"):
        jobs_of(header(tmp_path, base, arguments))


def test_a_header_copied_from_a_web_page_gives_the_same_cases(tmp_path):
    file = tmp_path / "SampleDataset.txt"
    file.write_bytes(b"\xef\xbb\xbfArm's \"datasets\r\n" + b"\r\n|\r\n".join(SAMPLE.read_bytes().splitlines()))
    assert [job.case for job in jobs_of(file)] == [job.case for job in jobs_of(SAMPLE)]


def test_bare_calls_need_op(tmp_path):
    file = write(
        tmp_path, "calls.h", "add_config(TensorShape(6U, 2U), TensorShape(6U, 3U), TensorShape(3U), {3U, 2U});"
    )
    assert jobs_of(file, ops=["fc"])[0].case.outputs[0].shape == (2, 3)
    with pytest.raises(SuiteError, match="say what it holds"):
        jobs_of(file)


def test_the_googlenet_header_matches_the_built_in_suite():
    jobs = jobs_of(shared_data("shapes/GoogLeNetInceptionV1GEMMDataset.h"))
    assert [job.case.inputs[:2] for job in jobs] == [job.case.inputs for job in jobs_of("googlenet-gemm")]


def test_a_gemm_may_be_given_by_its_sizes(tmp_path):
    (job,) = jobs_of(header(tmp_path, "GEMMDataset", "5, 3, 7, 0.5f, 2.f"))
    assert [tensor.shape for tensor in job.case.inputs] == [(5, 7), (7, 3), (5, 3)]
    assert (job.case.attrs["alpha"], job.case.attrs["beta"]) == (0.5, 2)


def test_nothing_is_lost_in_a_comment_that_is_not_one(tmp_path):
    assert len(jobs_of(write(tmp_path, "a.h", "From datasets/*.h\n" + SAMPLE.read_text()))) == len(jobs_of(SAMPLE))
    with pytest.raises(SuiteError, match=r"b\.h:2.*comment is not closed"):
        jobs_of(write(tmp_path, "b.h", "add_config(5, 3, 7, 1, 0);\n/* more\nadd_config(1, 1, 1, 1, 0);"), ops=["gemm"])


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("#if 0 // slow|1|#endif|2", [2]),
        ("#ifndef GUARD|# if (0)|1|#ifdef X|2|#else|3|#endif|4|#else|5|#endif|6|#endif", [5, 6]),
        ("#if 1|1|#elif X|2|#else|3|#endif", [1]),
        ("#if false|1|#elif defined(X)|2|#else|3|#endif", [2, 3]),
        ("#if 0 or X|1|#endif|/*|#if 0|*/|2", [1, 2]),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_disabled_calls_are_left_out(tmp_path, text, kept, end):
    lines = [f"add_config({line}, 1, 1, 1, 0);" if line.isdigit() else line for line in text.split("|")]
    (tmp_path / "a.h").write_bytes(end.join(lines).encode())
    assert [job.case.inputs[0].shape[0] for job in jobs_of(tmp_path / "a.h", ops=["gemm"])] == kept


def test_nothing_is_lost_under_an_if_that_does_not_end(tmp_path):
    with pytest.raises(SuiteError, match=r"a\.h:2: this #if has no #endif"):
        jobs_of(write(tmp_path, "a.h", "add_config(5, 3, 7, 1, 0);\n#if 0\nadd_config(1, 1, 1, 1, 0);"), ops=["gemm"])
