import json
import shlex

import numpy as np
import pytest

from opvet.core.errors import SuiteError, UsageError
from opvet.runner.engine import Engine, Request
from support import cli, cli_json, inputs_of, jobs_of, write

PLUGIN = """
    import numpy as np
    import opvet

    def read(reading):
        if reading.target == "squares":
            yield opvet.Entry({"op": "Add", "inputs": [[2, 2], [2, 2]]}, reading.target)
            return
        op = "Mul" if "times" in reading.ops else "Add"
        for line, word in enumerate(reading.path.read_text().split(), 1):
            if word == "odd":
                test = {"op": "Oddity", "unsupported": "it is odd", "inputs": [[3]], "outputs": [{"shape": [4]}]}
                yield opvet.Entry(test, reading.path, line)
            elif word == "stored":
                x = np.arange(100, dtype=np.float32) / 7
                test = {"name": "stored", "op": "Add", "inputs": [{"values": x}, {"values": x[1:2]}]}
                yield opvet.Entry(test | {"expect": [{"values": x + x[1]}]}, reading.path, line)
            elif word == "?":
                reading.mistake(reading.path, line, "not a size")
            else:
                reading.notice("sizes are read")
                size = reading.dims[word] if word in reading.dims else int(word)
                yield opvet.Entry({"name": "sum", "op": op, "inputs": [["n"], ["n"]]}, reading.path, line, {"n": size})

    @opvet.hookimpl
    def opvet_importers():
        is_mine = lambda path: path.suffix == ".sizes"
        return [opvet.Importer("sizes", read, is_mine, knows_name="squares".__eq__, operations=("times",))]

    class Wrong(opvet.Backend):
        name = "wrong"

        def run(self, case, inputs):
            return [inputs[0] - inputs[1]]

    @opvet.hookimpl
    def opvet_backends():
        return [Wrong]
"""


@pytest.fixture
def plugin(tmp_path):
    return str(write(tmp_path, "sizes.py", PLUGIN))


def test_entries_become_cases_that_know_their_lines(tmp_path, plugin):
    engine = Engine(Request(plugins=[plugin]))
    jobs = list(engine.plan([str(write(tmp_path, "my.sizes", "3\nodd\n5\n3"))]))
    assert [(job.case.id, job.origin.line) for job in jobs] == [
        ("my/sum[n3-float32]", 1),
        ("my/sum[n5-float32]", 3),
        ("my/sum[n3-float32-2]", 4),
        ("my/Oddity[float32]", 2),
    ]
    assert (jobs[3].unsupported, jobs[3].case.outputs[0].shape) == ("it is odd", (4,))
    assert engine.notices == ["sizes are read"]


@pytest.mark.parametrize(
    ("text", "message"), [("3\n?", "my.sizes:2: not a size"), ("3\n4\n-1", "my.sizes:3: a size is")]
)
def test_mistakes_name_the_outside_line(tmp_path, plugin, text, message):
    with pytest.raises(SuiteError, match=message):
        jobs_of(write(tmp_path, "my.sizes", text), plugins=[plugin])


def test_op_names_the_operation_or_filters(tmp_path, plugin):
    file = write(tmp_path, "my.sizes", "3 odd")
    assert [job.case.op for job in jobs_of(file, plugins=[plugin], ops=["times"])] == ["Mul", "Oddity"]
    assert [job.case.op for job in jobs_of(file, plugins=[plugin], ops=["add"])] == ["Add"]


def test_trees_and_names_are_targets(tmp_path, plugin):
    write(tmp_path, "tree/a/one.sizes", "1")
    write(tmp_path, "tree/b/c/two.sizes", "2")
    jobs = jobs_of(tmp_path / "tree", "squares", plugins=[plugin])
    assert [job.case.id for job in jobs] == ["one/sum[n1-float32]", "two/sum[n2-float32]", "sizes/Add[float32]"]


def test_from_takes_the_other_keys_of_its_test(tmp_path, plugin):
    write(tmp_path, "s/my.sizes", "batch")
    text = """
        defaults: {dtype: [float16, float64]}
        tests:
          - {name: mine, from: {sizes: my.sizes, dims: {batch: 4}}, data: {constant: 2}, tolerance: {ulp: 3}}
    """
    write(tmp_path, "s/suite.yaml", text)
    jobs = jobs_of(tmp_path / "s", plugins=[plugin])
    assert [job.case.id for job in jobs] == ["suite/mine[sum-n4-float16]", "suite/mine[sum-n4-float64]"]
    assert inputs_of(jobs[0])[0].tolist() == [2] * 4
    assert jobs[0].rule_for("", "C").tolerance.kind == "ulp"
    (job,) = jobs_of(tmp_path / "s", plugins=[plugin], dtypes=["int8"], dims=["batch=9"])
    assert job.case.id == "suite/mine[sum-n9-int8]"


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("from: {size: my.sizes}", "did you mean 'sizes'"),
        ("from: {sizes: gone.sizes}", "there is no file"),
        ("from: {sizes: my.sizes, dim: 3}", "unknown key 'dim'"),
        ("from: {sizes: my.sizes}, inputs: [[1]]", "`inputs` comes from the file"),
        ("from: {sizes: my.sizes}, tolerance: loose", "a tolerance is"),
    ],
)
def test_mistakes_in_from_name_the_suite(tmp_path, plugin, test, message):
    write(tmp_path, "my.sizes", "3")
    with pytest.raises(SuiteError, match=f"suite.yaml:2: .*{message}"):
        jobs_of(write(tmp_path, "suite.yaml", f"tests:\n  - {{{test}}}"), plugins=[plugin])


def test_a_bad_dim_is_refused():
    with pytest.raises(UsageError, match="batch=8"):
        jobs_of("weblas-sscal", dims=["batch"])


def test_the_rerun_command_repeats_an_imported_failure(tmp_path, plugin):
    write(tmp_path, "my shapes.sizes", "batch odd")
    options = ["--plugin", plugin, "-b", "wrong", "--op", "times", "--dim", "batch=6", "--in-process"]
    _, report = cli_json(tmp_path, "my shapes.sizes", *options)
    failure, unsupported = report["results"]
    assert (failure["status"], unsupported["status"], unsupported["message"]) == ("fail", "unsupported", "it is odd")
    _, again = cli_json(tmp_path, *shlex.split(failure["rerun"])[2:], "--in-process")
    assert [result["message"] for result in again["results"]] == [failure["message"]]


def test_import_keeps_ids_tensors_and_reasons(tmp_path, plugin):
    file, suite = write(tmp_path, "my.sizes", "3 odd stored 5"), tmp_path / "out" / "copy.yaml"
    assert cli("import", file, "-o", suite, "--plugin", plugin).returncode == 0
    before, after = jobs_of(file, plugins=[plugin]), jobs_of(suite)
    assert [(job.case, job.unsupported) for job in after] == [(job.case, job.unsupported) for job in before]
    np.testing.assert_array_equal(after[-1].expect[0], before[-1].expect[0])
    np.testing.assert_array_equal(after[-1].sources[1], before[-1].sources[1])
    assert len(list(suite.parent.glob("copy.tensors/*.npy"))) == 2
    assert "- {n: 5}" in suite.read_text()

    written = suite.read_text()
    assert cli("import", write(tmp_path, "bad.sizes", "3 -1"), "-o", suite, "--plugin", plugin).returncode == 2
    assert suite.read_text() == written


def test_pytest_collects_an_outside_file(pytester):
    write(pytester.path, "sizes.py", PLUGIN)
    write(pytester.path, "my.sizes", "batch odd")
    options = ["--opvet-plugin=sizes.py", "--opvet-backend=numpy", "--opvet-dim=batch=2", "--opvet-in-process"]
    pytester.runpytest("--opvet-suite=my.sizes", *options).assert_outcomes(passed=1, skipped=1)


def test_a_json_tensor_takes_the_stated_type(tmp_path):
    write(tmp_path, "x.json", json.dumps({"type": "int32", "data": [[1, -200]]}))
    text = "tests: [{op: Add, inputs: [{file: x.json, dtype: %s}, [1]]}]"
    (job,) = jobs_of(write(tmp_path, "s.yaml", text % "int16"))
    assert (job.sources[0].dtype, job.sources[0].tolist()) == (np.int16, [[1, -200]])
    with pytest.raises(SuiteError, match="-200 does not fit int8"):
        jobs_of(write(tmp_path, "s.yaml", text % "int8"))
