"""Types and attributes as users of other libraries write them."""

import re

import pytest

from judging import refusal
from support import job_of, jobs_of, write


@pytest.mark.parametrize(
    ("written", "dtype"),
    [
        ("torch.float16", "float16"),
        ("np.float32", "float32"),
        ("ml_dtypes.float8_e4m3fn", "float8_e4m3fn"),
        ("torch.float", "float32"),
        ("np.float_", "float64"),
        ("torch.long", "int64"),
        ("np.bool_", "bool"),
    ],
)
def test_a_type_may_have_its_librarys_name(written, dtype):
    assert job_of(op="Identity", dtype=written, inputs=[[2]]).dtype == dtype


def test_a_misspelt_type_gets_the_nearest():
    assert "did you mean 'float16'" in refusal(op="Identity", dtype="torch.flaot16", inputs=[[2]])


@pytest.mark.parametrize("name", ["pads", "strides"])
def test_the_advice_for_a_number_in_place_of_a_list_works(tmp_path, name):
    advice = refusal(op="Conv", inputs=[[1, 1, 4, 4], [1, 1, 2, 2]], attrs={name: 1})
    plain, nested = re.search(r"write `(.*?)`.*write (\S.*) there", advice).groups()
    for keys in (f"attrs: {{{plain}}}", f"matrix: {{v: {nested}}}, attrs: {{{name}: $v}}"):
        (job,) = jobs_of(
            write(tmp_path, "s.yaml", f"tests: [{{op: Conv, inputs: [[1, 1, 4, 4], [1, 1, 2, 2]], {keys}}}]")
        )
        assert set(job.case.attrs[name]) == {1}
