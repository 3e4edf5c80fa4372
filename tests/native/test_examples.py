"""The C starter, and the backends in examples/."""

import importlib.util
import json
import shlex
import subprocess
from collections import Counter

import pytest

import opvet
from programs import installed_apart, program, require
from support import ROOT, cli, write

EXAMPLES = ROOT / "examples"


def statuses(*arguments, **options):
    results = opvet.run(*arguments, **options)
    assert [(result.id, result.message) for result in results if result.is_bad] == []
    return Counter(result.status for result in results)


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starter")
    assert "next: make check" in cli("init", "--language", "c", cwd=folder).stdout
    made = subprocess.run([program("make")], cwd=folder, capture_output=True, text=True, check=True)
    assert "warning" not in made.stderr
    return folder


@pytest.mark.parametrize("backend", ["c:library=./kernels.so", "exec:command=./kernels"])
def test_the_starter_passes(starter, monkeypatch, backend):
    monkeypatch.chdir(starter)
    assert statuses("kernels.opvet.yaml", backend, jobs=1) == {"pass": 9}


def test_the_starter_passes_from_exported_vectors(starter):
    assert cli("export", "kernels.opvet.yaml", "-o", "vectors", cwd=starter).returncode == 0
    subprocess.run(["./kernels", "vectors"], cwd=starter, check=True)
    assert cli("judge", "vectors", "--json", "report.json", cwd=starter).returncode == 0
    assert [each["status"] for each in json.loads((starter / "report.json").read_text())["results"]] == ["pass"] * 9


def test_the_starter_passes_under_qemu(tmp_path):
    cli("init", "--language", "c", tmp_path)
    making = [program("make"), "kernels", f"CC={program('aarch64-linux-gnu-gcc')}", "LDFLAGS=-static"]
    subprocess.run(making, cwd=tmp_path, check=True)
    backend = f"exec:command={program('qemu-aarch64')} {tmp_path / 'kernels'}"
    assert statuses(tmp_path / "kernels.opvet.yaml", backend, in_process=True) == {"pass": 9}


def test_the_starter_replaces_nothing(tmp_path):
    write(tmp_path, "Makefile", "mine")
    assert cli("init", "--language", "c", tmp_path).returncode == 2
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("Makefile", "mine")]


def test_openblas(build, tmp_path):
    probe = subprocess.run([program("cc"), "-E", "-"], input=b"#include <openblas_config.h>", capture_output=True)
    require(probe.returncode == 0, "OpenBLAS and its headers are not installed")
    backend = f"c:library={build('-shared', '-fPIC', '-lopenblas', source=EXAMPLES / 'openblas.c')}"
    suite = """
        tests:
          - op: Gemm
            matrix: {a: [transposed, misaligned], b: [transposed, misaligned], flip: [0, 1], c: [[], [7], [5, 1]]}
            inputs: [{shape: [5, 5], layout: $a}, {shape: [5, 7], layout: $b}, c]
            attrs: {transA: $flip, alpha: 0.5, beta: 2}
    """
    assert statuses(["googlenet-gemm", "weblas-sscal", write(tmp_path, "s.yaml", suite)], backend, jobs=1) == {
        "pass": 64 + 48 + 24
    }


def test_javascript(starter):
    backend = f"exec:command={program('node')} '{EXAMPLES / 'kernels.js'}'"
    targets = ["weblas-sscal", starter / "kernels.opvet.yaml"]
    assert statuses(targets, backend, in_process=True) == {"pass": 48 + 3, "unsupported": 6}


def test_tract():
    require(importlib.util.find_spec("tract"), "tract is not installed")
    options = {"plugins": EXAMPLES / "tract_backend.py", "jobs": 1}
    ops = "Conv,Gemm,Softmax,Reshape,ReduceSum,Slice,Col2Im"
    found = {result.op: result for result in opvet.run("smoke", "tract", op=ops, dtype="float32", **options)}
    assert {op: result.status for op, result in found.items() if result.status != "pass"} == {"Col2Im": "unsupported"}
    assert (len(found), found["Reshape"].notes) == (7, ("made constant: shape",))


def test_the_tosa_reference_model_agrees():
    python = installed_apart("tosa-tools") / "bin" / "python"
    backend = f"exec:command={json.dumps(shlex.join([str(python), str(EXAMPLES / 'tosa_reference.py')]))}"
    assert statuses("tosa-conv3d", backend, in_process=True) == {"pass": 109}
    pools = opvet.run("tosa-max-pool2d", backend, in_process=True)
    is_dilated = [max(result.attrs.get("dilations", [1])) > 1 for result in pools]  # which TOSA's pools cannot be
    assert Counter(zip((result.status for result in pools), is_dilated, strict=True)) == {
        ("pass", False): 118,
        ("unsupported", True): 105,
    }


@pytest.mark.parametrize(("name", "limit"), [("openblas.c", 40), ("kernels.js", 40), ("tract_backend.py", 10)])
def test_an_example_is_short(name, limit):
    assert sum(bool(line.strip()) for line in (EXAMPLES / name).read_text().splitlines()) < limit


def test_the_manuals_examples(build, tmp_path):
    manual = (ROOT / "docs" / "other-languages.md").read_text(encoding="utf-8")
    source = write(tmp_path, "leaky.c", manual.partition("```c\n")[2].partition("```")[0])
    backend = f"c:library={build('-shared', '-fPIC', source=source)}"
    assert statuses("smoke", backend, op="LeakyRelu", dtype="float32", in_process=True).keys() == {"pass"}
    assert (EXAMPLES / "tract_backend.py").read_text() in (ROOT / "docs" / "backends.md").read_text(encoding="utf-8")
