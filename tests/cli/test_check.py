"""`opvet check`, on files of our own in KernelBench's form."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from support import cli, command, write

REFERENCE = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        {layers}

    def forward(self, x):
        return {result}

rows, width = 6, 48
shape = (rows, width)

def get_inputs():
    return [torch.rand(shape)]

def get_init_inputs():
    return [width]
"""
LINEAR = "self.linear = nn.Linear(width, 20)"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


def files(reference, kernel=None, layers="", kernel_layers=None, preamble=""):
    write(Path(), "ref.py", REFERENCE.format(layers=layers, result=reference))
    text = REFERENCE.format(layers=layers if kernel_layers is None else kernel_layers, result=kernel or reference)
    write(Path(), "new.py", text.replace("class Model", f"{preamble}\nclass ModelNew"))


def check(options=""):
    """The exit code, each kind of data's status, and the output."""
    code, output = command(f"check ref.py new.py --in-process --device cpu --seeds 1 --json r.json {options}")
    return code, {result["test"]: result["status"] for result in results()}, output


def results():
    return json.loads(Path("r.json").read_text())["results"] if Path("r.json").exists() else []


def test_a_sound_kernel_passes_in_every_type_and_leaves_only_its_reports():
    files("self.linear(x).relu()", "(x @ self.linear.weight.T + self.linear.bias).clamp(min=0)", LINEAR)
    code, statuses, _ = check("--dtype float32,bfloat16 --dtype float16 --seeds 2 --junit r.xml --html r.html")
    assert (code, statuses) == (0, dict.fromkeys(["given", "zero-mean", "negative", "large"], "pass"))
    assert len(results()) == 15
    assert {result["dtype"] for result in results()} == {"float32", "float16", "bfloat16"}
    assert {path.name for path in Path().iterdir()} == {"ref.py", "new.py", "r.json", "r.xml", "r.html"}


@pytest.mark.parametrize(
    ("reference", "kernel", "layers", "exposed_by"),
    [
        ("x.relu()", "x + 0", "", "zero-mean"),
        ("x[:, :3].amax(1)", "x[:, :3].amax(1).relu()", "", "negative"),
        ("x.softmax(1)", "x.exp() / x.exp().sum(1, True)", "", "large"),
        ("self.norm(x)", "nn.functional.layer_norm(x, [width])", "self.norm = nn.LayerNorm(width)", "weights"),
    ],
)
def test_a_kernel_that_is_right_only_on_the_given_data(reference, kernel, layers, exposed_by):
    files(reference, kernel, layers)
    code, statuses, _ = check()
    assert (code, statuses["given"], statuses[exposed_by]) == (1, "pass", "fail")


def test_the_rerun_command_gives_the_same_failure():
    files("self.linear(x)", "self.linear(x) * 1.0002", LINEAR)
    assert check("--set rows=3 --seed 5 --seeds 4 --dtype float32")[0] == 1
    first = next(result for result in results() if "draw4" in result["id"])
    assert first["inputs"][0]["shape"] == [3, 48]
    assert command(f"{first['rerun'].removeprefix('opvet')} --in-process --json r.json")[0] == 1
    assert [(result["id"], result["message"]) for result in results()] == [(first["id"], first["message"])]


def test_data_on_which_the_reference_is_not_finite_is_left_out():
    files("(x + 0.01).log()")
    code, statuses, output = check()
    assert (code, statuses) == (0, {"given": "pass", "large": "pass"})
    assert "ref/negative[draw1] is left out: the reference has no finite result" in output


@pytest.mark.parametrize(
    ("layers", "result"),
    [
        (
            "self.w, self.b = nn.Parameter(torch.ones(20, width)), nn.Parameter(torch.ones(1, 20))",
            "x @ self.w.T + self.b",
        ),
        ("torch.rand(9); " + LINEAR, "self.linear(x)"),
        (
            "a = nn.Linear(width, 20); self.w, self.b = nn.Parameter(a.weight.T.contiguous()), a.bias",
            "x @ self.w + self.b",
        ),
        (LINEAR + "; self.linear.weight.data *= 2", "self.linear(x / 2)"),
    ],
    ids=["other names", "other draws", "transposed", "folded"],
)
def test_weights_are_equal_however_the_kernel_holds_them(layers, result):
    files("self.linear(x)", result, LINEAR, layers)
    assert check("--case ref/given[draw1]")[:2] == (0, {"given": "pass"})


def test_dropout_is_off_and_a_batch_norm_takes_the_batch_s_statistics():
    layers = "self.norm, self.drop = nn.BatchNorm1d(width), nn.Dropout(0.5)"
    files("self.drop(self.norm(x))", "nn.functional.batch_norm(x, None, None, training=True)", layers, "")
    code, statuses, output = check()
    assert (code, set(statuses.values())) == (0, {"pass"})
    assert "ModelNew has no parameter to match norm.weight, norm.bias" in output
    files("nn.functional.dropout(x, 0.5, self.training) * 2", "x + x")
    assert check()[0] == 0


def test_every_call_starts_from_the_same_state():
    files("setattr(self, 'h', self.h + x) or self.h * 2", layers="self.h = torch.randn(width)")
    assert check()[0] == 0


@pytest.mark.parametrize(
    ("layers", "result"),
    [
        ("self.kept = {}", "self.kept.setdefault(0, x * 2)"),
        ("self.total = torch.zeros(shape)", "self.total.add_(x) * 2"),
    ],
)
def test_a_kernel_that_is_right_only_when_first_called(layers, result):
    files("x * 2", result, kernel_layers=layers)
    assert check("--case ref/given[draw1]")[:2] == (1, {"given": "fail"})


@pytest.mark.parametrize("result", ["torch.empty_like(x)", "torch.empty(x.shape).add_(x * 2)"])
def test_new_memory_is_poisoned(result):
    files("x * 2", result)
    assert set(check()[1].values()) == {"fail"}
    assert all("nan" in result["message"].lower() for result in results())


@pytest.mark.parametrize("result", ["x.softmax(1).sum(1)", "(x - x.amax(1, True)).amax(1)"])
def test_an_output_that_does_not_depend_on_the_input_is_inconclusive(result):
    files(result)
    code, statuses, output = check()
    assert (code, set(statuses.values())) == (5, {"inconclusive"})
    assert "hardly depends on the input" in output


def test_gradients_of_parameters_are_judged_under_the_reference_s_names():
    layers = "self.w, self.b = nn.Parameter(torch.ones(20, width)), nn.Parameter(torch.ones(20))"
    files("self.linear(x)", "x @ self.w.T + self.b", LINEAR, layers)
    assert check("--grad")[0] == 0
    files("self.linear(x)", "x @ self.w.T + (2 * self.b - self.b.detach())", LINEAR, layers)
    assert check("--case ref/given[draw1]")[0] == 0
    assert check("--grad --case ref/given[draw1]")[0] == 1
    assert "linear.bias" in results()[0]["message"]


def test_a_gradient_that_cannot_be_paired_is_not_a_pass():
    layers = "a = nn.Linear(width, 20); self.w, self.b = nn.Parameter(a.weight.T.contiguous()), a.bias"
    files("self.linear(x)", "x @ self.w + self.b", LINEAR, layers)
    code, _, output = check("--grad --case ref/given[draw1]")
    assert code == 5
    assert "the gradient of linear.weight is not checked" in output


def test_a_tolerance_and_a_precision_are_taken():
    files("self.linear(x)", "self.linear.half()(x.half()).float()", LINEAR)
    case = "--case ref/given[draw1]"
    assert [
        check(f"{case} {options}")[0] for options in ("", "--tolerance rtol=0,atol=0.01", "--precision float16")
    ] == [1, 0, 0]


@pytest.mark.parametrize(
    ("preamble", "result", "message"),
    [("def (", "x", "SyntaxError"), ("import absent_library", "x", "ModuleNotFoundError"), ("", "x.nope", "nope")],
)
def test_a_kernel_that_does_not_load_or_raises_is_a_result(preamble, result, message):
    files("x * 2", result, preamble=preamble)
    code, statuses, _ = check()
    assert (code, set(statuses.values())) == (1, {"error"})
    assert message in results()[0]["message"]


def test_a_crash_and_a_hang_in_the_backward_each_cost_one_result():
    preamble = """
import ctypes, time
class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.is_large = x.max() > 2
        if x.max() <= 0:
            ctypes.string_at(0)
        return x * 2
    @staticmethod
    def backward(context, dy):
        time.sleep(600 * context.is_large.item())
        return dy * 2
"""
    files("x * 2", "Double.apply(x)", preamble=preamble)
    done = cli(*shlex.split("check ref.py new.py --grad --device cpu --seeds 1 --timeout 5 --json r.json"))
    statuses = {result["test"]: result["status"] for result in results()}
    assert statuses == {"given": "pass", "zero-mean": "pass", "negative": "crash", "large": "timeout"}, done.stderr
    assert done.returncode == 1
    assert "outside the backend" not in done.stdout
    assert "the backend did not finish within 5 s" in done.stdout


def test_a_triton_kernel_runs_without_a_gpu(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    preamble = """
import triton, triton.language as tl
@triton.jit
def squares(X, Y, n):
    x = tl.load(X + tl.program_id(0) * n + tl.arange(0, 64), tl.arange(0, 64) < n, 0.0)
    tl.store(Y + tl.program_id(0), tl.sum((x * x).to(tl.float32)))
def launch(x):
    squares[(len(x),)](x, y := x.new_empty(len(x)), x.shape[1])
    return y
"""
    files("x.square().sum(1)", "launch(x)", preamble=preamble)
    done = cli(*shlex.split("check ref.py new.py --device cpu --seeds 1 --dtype bfloat16 --set rows=40"))
    assert (done.returncode, "4 pass" in done.stdout) == (0, True), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set row=2", "ref.py assigns no 'row' at its top level; did you mean 'rows'?"),
        ("--set rows", "write a name and a value"),
        ("--set rows=two", "a Python literal"),
        ("--set rows=-1", "ref.py:16: RuntimeError"),
        ("--dtype int8", "choose from float32"),
        ("--device nowhere", "the device nowhere"),
        ("--precision tf23", "did you mean 'tf32'"),
        ("--case ref/given", "did you mean 'ref/given[draw1]'"),
        ("--seeds 0", "at least 1"),
        ("--html new.py", "would replace new.py"),
    ],
)
def test_bad_usage(options, message):
    files("x * 2")
    code, _, output = check(options)
    assert code == 2
    assert message in output


def test_bad_files():
    files("x * 2")
    done = cli("check", "new.py", "ref.py", "--in-process")
    assert (done.returncode, done.stderr) == (2, "opvet: new.py: LookupError: new.py defines no Model\n")
    assert command("check ref.py absent.py") == (2, "opvet: absent.py: no such file\n")
    files("x * * 2")
    assert command("check ref.py new.py") == (2, "opvet: ref.py:10: invalid syntax\n")


def test_files_as_windows_saves_them():
    files("x * 2  # é")
    for path in map(Path, ("ref.py", "new.py")):
        path.write_bytes(path.read_text(encoding="utf-8").replace("\n", "\r\n").encode("utf-8-sig"))
    assert check("--case ref/given[draw1]")[0] == 0
