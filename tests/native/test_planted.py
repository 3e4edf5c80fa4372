"""One C file with planted faults: as a library, as a program, from exported vectors, and on another processor."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

import opvet
from opvet.cases.inputs import make_inputs
from opvet.core import guard_pages
from opvet.native import Library, Program
from opvet.operators.lookup import operator_of
from programs import program
from support import OPERATORS, cli, inputs_of, job_of, write

SUITE = Path(__file__).with_name("planted.yaml")
needs_pages = pytest.mark.skipif(not guard_pages.HAS_GUARD_PAGES, reason="guard pages need 64-bit Linux")


@pytest.fixture(scope="module", params=["library", "library without pages", "program", "vectors", "qemu", "c++"])
def results(request, build, library, kernels, tmp_path_factory):
    target, backend = SUITE, library
    if request.param == "program":
        # The sanitizers watch opvet.h itself.
        options = "-fsanitize=address,undefined", "-fno-sanitize-recover", "-DOPVET_BUFFER_SIZE=1000000"
        backend = f"exec:command={build(*options)}"
    elif request.param == "c++":
        backend = f"c:library={build('-xc++', '-pedantic', '-Wno-volatile', '-shared', '-fPIC', compiler='g++')}"
    elif request.param == "qemu":
        backend = f"exec:command={program('qemu-aarch64')} {build('-static', compiler='aarch64-linux-gnu-gcc')}"
    elif request.param == "vectors":
        target = tmp_path_factory.mktemp("vectors")
        assert cli("export", SUITE, "-o", target).returncode == 0
        subprocess.run([kernels, target], check=True)
        backend = f"vectors:folder={target}"
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "library without pages":
            patch.setattr(guard_pages, "HAS_GUARD_PAGES", False)
        found = opvet.run(target, backend, in_process=True)
    return lambda *tests: [result for result in found if result.test in tests]


@pytest.mark.parametrize(
    ("test", "tag", "message"),
    [
        ("past_the_end", "out-of-bounds", "outside output float32[3, 33]: 2 elements past its end, up to offset 100"),
        ("before_the_start", "out-of-bounds", "1 element before its start, back to offset -3"),
        ("beside_the_input", "out-of-bounds", "wrote outside input float32[3, 33]: 1 element past its end"),
        ("skips_the_tail", "unwritten", "[3, 33] unwritten: 5 elements, from [2, 28] to [2, 32]"),
        ("changes_its_input", "input-changed", "changed its input input float32[3, 33]: 1 element, at [0, 7]"),
        ("masks_for_true", "fault", "output bool[3, 33] must hold 0 to 1, and holds 255: 1 element, at [0, 0]"),
    ],
)
def test_a_fault_is_reported_by_name(results, test, tag, message):
    assert {(result.status, result.tags[0]) for result in results(test)} == {("fail", tag)}
    assert all(message in result.message for result in results(test))


def test_poison_that_is_used_and_a_loss_that_is_not_declared_fail(results):
    found = results("uses_what_is_past_the_end", "adds_to_its_output", "rounds")
    assert [result.status for result in found] == ["fail"] * 3


def test_sound_kernels_pass_in_every_type_and_layout(results):
    found = results("sound", "misaligned", "sound_at_any_size", "sound_with_every_byte", "rounds_and_says_so")
    assert len(found) == 59
    assert [(result.id, result.message) for result in found if result.status != "pass"] == []
    assert "declared precision bfloat16" in results("rounds_and_says_so")[0].notes[0]


def test_a_kernel_may_decline_or_report_an_error(results):
    declined, failed, careless = results("declines", "reports_an_error", "returns_zero")
    assert (declined.status, declined.message) == ("unsupported", "not today")
    assert (failed.status, failed.message) == ("error", "KernelError: status 7")
    assert (careless.status, "must return OPVET_DONE" in careless.message) == ("error", True)


def run(tmp_path, backend, *tests, **options):
    """Each test is followed by a sound one, which must be none the worse."""
    names = [name for i, test in enumerate(tests) for name in (test, f"sound{i}")]
    listed = ", ".join(f"{{name: {name}, op: Identity, inputs: [[3, 33]]}}" for name in names)
    found = opvet.run(write(tmp_path, "s.yaml", f"tests: [{listed}]"), backend, jobs=1, **options)
    assert [result.status for result in found[1::2]] == ["pass"] * len(tests)
    return found[::2]


@needs_pages
def test_guard_pages_catch_what_bands_cannot(tmp_path, library):
    found = run(tmp_path, library, "reads_past_the_end", "reads_before_the_start", "writes_far_past_the_end")
    assert [(result.status, result.message) for result in found] == [
        ("fail", "the kernel read outside input float32[3, 33]: past its end, at offset 99"),
        ("fail", "the kernel read outside input float32[3, 33]: before its start, at offset -1"),
        ("fail", "the kernel wrote outside output float32[3, 33]: 1 element past its end, up to offset 100099"),
    ]


@needs_pages
def test_a_librarys_crash_costs_one_result(tmp_path, library):
    wild, endless, sent = run(tmp_path, library, "crashes", "never_stops_writing", "signals_itself")
    assert (wild.status, endless.status, sent.status) == ("crash",) * 3
    assert "SIGSEGV" in wild.message
    assert "last words" in wild.detail
    assert "ran far outside output float32[3, 33], starting past its end" in endless.detail


@needs_pages
def test_strays_on_the_kernels_own_threads_are_caught(tmp_path, build):
    code = """
        #include "opvet.h"
        static opvet_status run(opvet_case *c) {
          const int64_t n = c->outputs->size, extra = strstr(c->id, "sound") ? 0 : 5000;
          #pragma omp parallel for num_threads(4) schedule(static, 1)
          for (int64_t i = 0; i < n + extra; i++) ((float *)c->outputs->data)[i] = ((float *)c->inputs->data)[i % n];
          return OPVET_DONE;
        }
        OPVET_BACKEND(run)
    """
    threaded = build("-shared", "-fPIC", "-fopenmp", source=write(tmp_path, "threaded.c", code))
    (result,) = run(tmp_path, f"c:library={threaded}", "overruns")
    assert (result.status, "wrote outside output float32[3, 33]" in result.message) == ("fail", True)


@needs_pages
def test_a_kernel_that_needs_alignment_can_ask_for_it(tmp_path, library):
    assert run(tmp_path, library, "needs_alignment", in_process=True)[0].status == "error"
    assert run(tmp_path, f"{library},align=64", "needs_alignment", in_process=True)[0].status == "pass"


def test_a_programs_crash_hang_or_print_costs_one_result(tmp_path, kernels):
    found = run(tmp_path, f"exec:command={kernels}", "crashes", "exits", "prints", "hangs", timeout=3)
    assert [result.status for result in found] == ["crash", "crash", "error", "timeout"]
    crashed, exited, printed, hung = found
    assert ("the program was killed by SIGSEGV" in crashed.message, crashed.detail.strip()) == (True, "last words")
    assert exited.message == "the program exited with code 0"
    assert "it wrote 'hello' in place of its reply; standard output is for replies alone" in printed.message
    assert "waiting" in hung.detail


def test_a_case_too_large_for_the_programs_buffer_is_declined(tmp_path, build):
    suite = write(tmp_path, "s.yaml", "tests: [{op: Identity, matrix: {n: {range: [270, 340]}}, inputs: [[n]]}]")
    small = build("-fsanitize=address", "-DOPVET_BUFFER_SIZE=4096")
    found = opvet.run(suite, f"exec:command={small}", in_process=True)
    assert {(result.status, result.message) for result in found} == {
        ("pass", ""),
        ("unsupported", "the case does not fit the program's buffer"),
    }


def test_the_header_needs_no_heap(kernels):
    used = subprocess.run([program("nm"), "-u", kernels], capture_output=True, text=True, check=True).stdout
    assert "fread" in used
    assert "alloc" not in used


@pytest.mark.parametrize("way", ["library", "program"])
def test_the_kernel_sees_the_whole_case(way, library, kernels, capfd):
    backend = Library(library.partition("=")[2]) if way == "library" else Program(str(kernels))

    def seen(job, **changes):
        inputs = make_inputs(operator_of(job.case, OPERATORS), job.case, job.sources, 0)
        with pytest.raises(opvet.Unsupported, match=r"it only\sdescribes this"):
            backend.prepare(job.case._replace(**changes), inputs)()
        backend.close()  # so that a program has said all
        return capfd.readouterr().err

    clip = job_of(op="Clip", inputs=[{"shape": [2, 3], "layout": "transposed"}, None, {"values": 1, "constant": True}])
    attrs = {'a "b", c}': "$(x) \\ é\n", "empty": [], "many": [-(2**63), 0.5], "far": -np.inf, "t": np.int8([[7]])}
    assert seen(clip, attrs=attrs) == (
        'Clip/24(input:1,2x1,3x2 none max!:1 output:1,2x3,3x1 a "b", c}=$(x) \\ é |0|0 '
        f"many={-(2**63)}|{-(2**63)}|-9.22337e+18 many=0.5|0|0.5 far=-Infinity|0|-inf t=7|7|7 )"
    )
    steps = ["Relu", {"op": "Add", "inputs": ["_", "x"], "output": "y"}]
    fused = job_of(op="Fused", inputs={"x": [2]}, steps=steps, dtype="int32")
    assert seen(fused) == (
        "Fused/24(x:9,2x1 y:9,2x1 Relu/24(x:9,2x1 step1?:9,2x1 )Add/24(step1?:9,2x1 x:9,2x1 y:9,2x1 ))"
    )


@needs_pages
@pytest.mark.parametrize(
    ("read", "written", "message"),
    [(0, 0, None), (0, 4, "wrote outside Y float32.5.: 1 element past its end"), (1, 0, "read outside X")],
)
def test_a_python_backend_can_guard_its_native_calls(read, written, message):
    job = job_of(op="Abs", inputs=[{"values": [1, 2, 3, 4, 5]}])

    def kernel(x, y):
        ctypes.memset(y.ctypes.data, 0, y.nbytes + written)
        ctypes.string_at(x.ctypes.data, x.nbytes + read)  # with the interpreter's lock held
        y[...] = x

    if message is None:
        assert opvet.call_guarded(job.case, inputs_of(job), kernel)[0].tolist() == [1, 2, 3, 4, 5]
    else:
        with pytest.raises(opvet.Fault, match=message):
            opvet.call_guarded(job.case, inputs_of(job), kernel)
