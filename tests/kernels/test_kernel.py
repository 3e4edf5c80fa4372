"""`@opvet.kernel`: what it accepts, what its suites may say, its verdicts, and the commands that take it."""

import math
import re
import sys
from pathlib import Path

import pytest

import opvet
from opvet.core.errors import SuiteError
from opvet.runner.engine import Request
from opvet.runner.plugins import Registry
from opvet.suite.jobs import Settings, build_job
from opvet.tools.exporting import export
from opvet.tools.shrink.saving import Folder
from opvet.tools.shrink.search import Shrinker
from opvet.tools.shrink.start import as_failure
from opvet.tools.shrink.trials import Trials
from opvet.tools.shrink.validity import Validator
from opvet.workers.execution import Executor
from opvet.workers.options import RunOptions, parse_backend
from support import ROOT, command, jobs_of, write

torch = pytest.importorskip("torch")
PLUGIN = str(Path(__file__).with_name("planted_kernels.py"))
PAIR = [[4, 6], [4, 6]]
LABELS = {"shape": [4], "dtype": "int64", "data": {"integers": [0, 8]}}


@pytest.fixture(scope="module")
def registry():
    return Registry([PLUGIN])


@pytest.fixture
def calls(registry):
    found = registry.backends["kernels"].declared["silu"].module.calls
    found.clear()
    return found


def run(registry, test, backend="kernels", **options):
    job = build_job(test, Settings(registry.operators), "test")
    return Executor(parse_backend(backend), registry, RunOptions(in_process=True, **options), threads=1).run(job)


def planted(op, fault, inputs=PAIR, **keys):
    return {"op": op, "inputs": inputs[:1] if op == "silu" else inputs, "attrs": {"fault": fault}, **keys}


@pytest.mark.parametrize(
    "test",
    [
        {"op": "norm", "inputs": {"w": [9], "x": [3, 9]}, "attrs": {"eps": 0.5}, "grad": True, "dtype": "bfloat16"},
        {"op": "norm", "inputs": [[3, 9], [9]], "layout": "broadcast", "grad": ["w"]},
        {"op": "loss", "inputs": [[4, 9], LABELS], "attrs": {"weight": None, "out": "torch.float16"}},
        {"op": "softmax", "inputs": [[4, 9]], "attrs": {"dim": 0}},
        {"op": "accumulate", "inputs": PAIR, "layout": "pitched", "grad": True},
        {"op": "declared", "inputs": [[8, 32], [32, 8]]},
        {"op": "lossy", "inputs": [[8, 32], [32, 8]], "precision": "bfloat16"},
        planted("product", None, grad=True, layout="transposed"),
        planted("product", "missing", grad=["a"]),
        planted("product", "dense", grad=True),
        planted("silu", "gain", tolerance={"rtol": 0.02}),
        planted("silu", None, [[0, 3]]),
    ],
)
def test_a_sound_kernel_passes(registry, test):
    outcome = run(registry, test)
    assert outcome.status == "pass", outcome.message


@pytest.mark.parametrize(
    ("test", "status", "words"),
    [
        ({"op": "norm", "inputs": [[3, 9], [9]], "attrs": {"block": 8}}, "fail", "output: 27 of 27"),
        ({"op": "lossy", "inputs": [[8, 32], [32, 8]]}, "fail", "output: "),
        (planted("silu", "gain"), "fail", "gain of 1.01"),
        (planted("silu", "unwritten"), "fail", "got nan"),
        (planted("silu", "overrun"), "fail", "it wrote to the memory around x"),
        (planted("silu", "dense", layout="pitched"), "fail", "got nan"),
        (planted("silu", "raise"), "error", "^ValueError: too long"),
        (planted("silu", "refuse"), "unsupported", "only even lengths"),
        *[
            (planted("product", "gain", grad=True, dtype=t), "fail", "^the gradient of b: ")
            for t in ("f32", "f16", "bf16")
        ],
        (planted("product", "dense", grad=True, layout="transposed"), "fail", "^the gradient of a: "),
        (planted("product", "missing", grad=True), "fail", r"the gradient of b is missing.*`grad: \[x\]`"),
        (planted("product", "raise", grad=True), "error", "^ValueError: in backward"),
        ({"op": "largest", "inputs": [[3, 4]], "grad": True}, "unsupported", "largest's reference has a gradient"),
        ({"op": "silu", "inputs": [[3]], "dtype": "int4"}, "unsupported", "PyTorch has no int4 tensors"),
        ({"op": "Relu", "inputs": [[3]]}, "unsupported", "only the functions marked"),
    ],
)
def test_a_fault_is_named(registry, test, status, words):
    outcome = run(registry, test)
    assert outcome.status == status
    assert re.search(words, outcome.message), outcome.message


def test_a_case_that_the_reference_refuses_never_reaches_the_kernel(registry, calls):
    outcome = run(registry, {"op": "norm", "inputs": [[3, 9], [7]]})
    assert outcome.message.startswith("the reference, not the backend, raised RuntimeError")
    assert calls == []
    # PyTorch's own function has no line to show but the one that names it.
    assert 'name="lossy"' in run(registry, {"op": "lossy", "inputs": PAIR}).detail


def test_a_layout_reaches_the_kernel(registry, calls):
    for layout in ("transposed", "broadcast", "misaligned"):
        assert run(registry, planted("silu", None, layout=layout)).status == "pass"
    assert [(x.stride(), x.data_ptr() % 16) for x in calls] == [((1, 4), 0), ((0, 1), 0), ((6, 1), 4)]


def test_every_repeat_is_judged(registry, calls):
    assert run(registry, planted("silu", "second"), repeat=3).message.startswith("Run 2 of 3: ")


def test_no_other_backend_passes_it(registry):
    assert run(registry, planted("silu", None), "numpy").status == "unsupported"


def test_only_what_passes_is_timed(registry, calls):
    assert run(registry, planted("silu", "gain"), timing=0.001).timing is None
    calls.clear()
    timing = run(registry, planted("silu", "gain"), "kernels:use=eager", timing=0.001).timing
    assert (timing.bytes, calls) == (2 * 24 * 4, [])
    assert run(registry, {"op": "accumulate", "inputs": PAIR, "grad": True}, timing=0.001).timing.bytes == 5 * 24 * 4


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("inputs: {x: [3, 4]}", "norm needs 'w'"),
        ("inputs: {x: [3, 4], W2: [4]}", "unknown input 'W2'"),
        ("inputs: [[3, 4], [4]], attrs: {epss: 1}", "did you mean 'eps'"),
        ("inputs: [[3, 4], [4]], attrs: {w: 1}", "'w' is under both"),
        ("attrs: {x: 1, w: 1}", "at least one tensor"),
        ("inputs: [[3, 4], [4]], grad: [eps]", "no input with a gradient is named 'eps'"),
        ("inputs: [[3, 4], [4]], expect: {values: 1}", "`expect` cannot name one"),
        ("inputs: [[3, 4], [4]], grad: true, overrides: [{output: x.grad, tolerance: exact}]", "`overrides` cannot"),
    ],
)
def test_a_mistake_in_a_suite_names_its_line(tmp_path, keys, words):
    with pytest.raises(SuiteError, match=f"a.yaml:2.*{words}"):
        jobs_of(write(tmp_path, "a.yaml", f"tests:\n- {{op: norm, {keys}}}"), plugins=[PLUGIN], in_process=True)


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        ("opvet.kernel(f)", "needs its PyTorch reference"),
        ("opvet.kernel(f, reference='relu')", "the reference is a str, not a function"),
        ("opvet.kernel(f, reference=lambda x, y: x)", r"needs 'y', which the kernel\(x\) does not take"),
        ("opvet.kernel(f, reference=torch.nn.Linear(2, 2))", "whose weights a suite cannot draw"),
        ("opvet.kernel(f, reference=f, precision='tf33')", "tf33"),
        ("opvet.kernel(lambda x: x, reference=f)", "set name="),
        ("opvet.kernel(torch.relu, reference=torch.relu)", "names its parameters"),
        ("[opvet.kernel(f, reference=f) for _ in 'ab']", "'f' is already registered"),
    ],
)
def test_a_mistake_in_a_plugin_is_refused(tmp_path, declaration, words):
    file = write(tmp_path, "mine.py", f"import opvet, torch\ndef f(x): return x\n{declaration}")
    (broken,) = Registry([str(file)]).broken
    assert re.search(words, broken.reason)
    assert "registered" in words or broken.reason.endswith("mine.py:3)")


def test_a_plugin_offers_what_it_imports_each_time_that_it_loads(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = "import opvet\n@opvet.kernel(reference=abs)\ndef {}(x): return x\n"
    write(tmp_path, "by_module.py", source.format("first"))
    write(tmp_path, "by_name.py", source.format("second") + source.format("unnamed"))
    own = "import opvet, by_module\nfrom by_name import second\nopvet.kernel(second, reference=abs, name='third')"
    files = [str(write(tmp_path, "mine.py", own)), str(write(tmp_path, "more.py", source.format("fourth")))]
    for registry in (Registry(files), Registry(files)):
        assert sorted(registry.backends["kernels"].declared) == ["first", "fourth", "second", "third"]
        assert [registry.backends_of(file) for file in files] == [["kernels"]] * 2
    with pytest.raises(opvet.UsageError, match="name its file with --plugin"):
        Registry().backend("kernels")


def test_it_is_not_exported(tmp_path):
    suite = write(tmp_path, "a.yaml", "tests: [{op: third, inputs: [[3]]}, {op: Abs, inputs: [[3]]}]")
    plugin = write(tmp_path, "mine.py", "import opvet\nopvet.kernel(lambda x: x, reference=abs, name='third')")
    jobs = jobs_of(suite, plugins=[str(plugin)], in_process=True)
    assert export(jobs, tmp_path / "out", Registry([str(plugin)]).operators, 0) == (1, 1)


def test_a_failure_shrinks_with_its_settings_and_its_equal_axes(tmp_path):
    text = "tests: [{op: norm, inputs: [[3, 9], [9]], attrs: {block: 2, eps: 0.1}, tolerance: ulp=99, precision: tf32}]"
    options = {"plugins": [PLUGIN], "in_process": True}
    (job,) = jobs_of(write(tmp_path, "a.yaml", text), **options)
    with Trials(Request(backends=["kernels"], **options)) as trials:
        trials.start()
        first, obstacle = as_failure(trials, job, *trials.run([job]))
        shrinker = Shrinker(trials, Validator(trials.settings, job.case.id), first, lambda best: None)
        assert not obstacle
        assert shrinker.shrink(math.inf)
        (small,) = jobs_of(Folder(tmp_path).write_suite("case", "norm", shrinker.best.case.specimen, []), **options)
        (result,) = trials.run([small])
    assert [x.shape for x in small.case.inputs] == [(1, 3), (3,)]
    assert (result.status, small.case.attrs, small.rules) == ("fail", job.case.attrs, job.rules)
    assert small.case.precision == "tf32"


def test_a_crash_costs_one_item_in_pytest(pytester):
    tests = "[{op: silu, inputs: [[3]], matrix: {f: [segfault, raise]}, attrs: {fault: $f}}]"
    write(pytester.path, "k.opvet.yaml", f"tests: {tests}")
    done = pytester.runpytest_inprocess(f"--opvet-plugin={PLUGIN}", "--opvet-backend", "kernels", "--opvet-jobs", "1")
    done.assert_outcomes(failed=2)
    done.stdout.fnmatch_lines(["*killed by SIGSEGV*", "*ValueError: too long*"])


def test_the_starter_and_the_manual_pass(tmp_path):
    text = command(f"init {tmp_path} --language torch")[1]
    assert command(text.partition("next: opvet ")[2] + " --in-process -k 'n7 or m33-n64-layout_pitched'")[0] == 0
    page = (ROOT / "docs" / "kernels.md").read_text(encoding="utf-8")
    python, yaml = (re.search(f"```{language}\n(.*?)```", page, re.S)[1] for language in ("python", "yaml"))
    suite, plugin = write(tmp_path, "a.yaml", yaml), write(tmp_path, "a.py", python)
    results = opvet.run(suite, "kernels", plugins=plugin, in_process=True, keyword="m33-n64")
    assert [result.status for result in results] == ["pass"] * 2
