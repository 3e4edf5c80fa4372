from collections import Counter
from pathlib import Path

import pytest

from opvet.core.errors import SuiteError
from support import inputs_of, jobs_of, shared_data, write

SAMPLES = Path(__file__).parent / "samples"
ONE = '{"in": [{"shape": [2, 3]}], "arg": {"a": 0.25, "b": 0.5}}'


def test_sgemm_has_its_defaults_and_its_data():
    plain, full = jobs_of(SAMPLES / "sgemm")
    assert (len(plain.case.inputs), full.case.inputs[2].shape, full.origin.line) == (2, (1, 3), 3)
    assert (full.case.attrs["alpha"], full.case.attrs["beta"]) == (2.5, 1)
    a, b, _ = inputs_of(full)
    assert -1 <= a.min() < 0 <= b.min() < b.max() < 1 < a.max() < 2


def test_sdwns_pools_channels_last_images():
    (job,) = jobs_of(SAMPLES / "sdwns")
    assert (job.case.op, job.case.inputs[0].shape, job.case.outputs[0].shape) == ("MaxPool", (1, 4, 8, 7), (1, 4, 3, 3))


def test_only_the_folder_or_op_tells_sscal_from_sclmp(tmp_path):
    (job,) = jobs_of(write(tmp_path, "sclmp/a.json", f"[{ONE}]"))
    assert (job.case.op, job.sources[1], job.sources[2]) == ("Clip", 0.25, 0.5)
    file = write(tmp_path, "a.json", f"[{ONE}]")
    assert dict(jobs_of(file, ops=["sscal"])[0].case.attrs) == {"alpha": 0.25, "beta": 0.5}
    with pytest.raises(SuiteError, match="whether it is sscal or sclmp"):
        jobs_of(file)


def test_a_file_as_people_save_it_keeps_every_case(tmp_path):
    file = tmp_path / "a.json"
    file.write_bytes(f"\ufeffhttps://example.org/a.json\r\n[{ONE},\r\n|\r\n\r\n{ONE},\r\n]".encode())
    jobs = jobs_of(file, ops=["sscal"])
    assert [(job.origin.line, job.case.id) for job in jobs] == [
        (2, "a/sscal[2x3-a0.25-b0.5-float32]"),
        (5, "a/sscal[2x3-a0.25-b0.5-float32-2]"),
    ]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('{"in": [{"shape": [2, 3]}], "args": {}}]', "unknown key 'args'; did you mean 'arg'"),
        ('{"in": [{"shape": [2, -3]}]}]', "a shape is a list"),
        ('{"in": [{"shape": [2], "a": "3"}]}]', "a is a number"),
        ('{"in": [], "in": []}]', "not valid JSON: a key is given twice"),
        (f"{ONE} {ONE}]", "not valid JSON: Expecting ','"),
        (f"{ONE}] [{ONE}]", "not valid JSON: Extra data"),
        (ONE, "not valid JSON"),
    ],
)
def test_a_mistake_gives_its_line_and_cause(tmp_path, second, message):
    with pytest.raises(SuiteError, match=f"a.json:2: {message}"):
        jobs_of(write(tmp_path, "sscal/a.json", f"[{ONE},\n{second}"))


def test_cases_that_fit_one_operation_name_it_even_beside_a_mistake(tmp_path):
    product = '{"in": [{"shape": [2.0, 3]}, {"shape": [3, %s]}]}'
    assert jobs_of(write(tmp_path, "a.json", f"[{product % 4}]"))[0].case.outputs[0].shape == (2, 4)
    with pytest.raises(SuiteError, match=r"a\.json:2: a shape is a list"):
        jobs_of(write(tmp_path, "a.json", f"[{product % 4},\n{product % 'null'}]"))


def test_weblas_has_195_cases():
    counts = Counter(job.case.op for job in jobs_of(shared_data("weblas")))
    assert (counts.total(), counts["Affine"], len(counts)) == (195, 48, 4)
