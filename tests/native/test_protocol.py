"""Programs and libraries that do not keep to the interface."""

import sys

import pytest

import opvet
from opvet.native import Library, Program, program
from opvet.native.protocol import ProtocolError
from opvet.runner.engine import Engine, Request
from support import cli, inputs_of, job_of, write

# An Identity of 4 floats, with each part of its reply open to change.
PROGRAM = """
import json, os, sys, time
def say(*parts):
    os.write(1, b"".join(parts))
say(b"opvet 1 a board\\n")
for line in sys.stdin.buffer:
    _, tag, size = line.split()
    case, memory = json.loads(sys.stdin.buffer.readline()), bytearray(sys.stdin.buffer.read(int(size)))
    x, y = case["inputs"][0]["offset"], case["outputs"][0]["offset"]
    memory[y : y + 16] = memory[x : x + 16]
    ok, end = b"ok %s\\n" % tag, b"end %s\\n" % tag
    {reply}
{last}
"""
JOB = job_of(op="Identity", inputs=[[4]])


def started(tmp_path, reply="say(ok, memory, end)", last=""):
    return Program(
        f"'{sys.executable}' -S '{write(tmp_path, 'my program.py', PROGRAM.format(reply=reply, last=last))}'"
    )


def test_a_reply_may_come_in_any_pieces(tmp_path):
    backend = started(tmp_path, "[(say(bytes([byte])), time.sleep(0)) for byte in ok + memory + end]")
    (x,) = inputs_of(JOB)
    assert [backend.run(JOB.case, [x])[0].tolist() for _ in range(2)] == [x.tolist()] * 2
    assert backend.describe()["device"] == "a board"
    backend.close()


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("say(b'ok\\n', memory, end)", "it wrote 'ok' in place of its reply"),
        ("say(b'x = 1', ok, memory, end)", "it wrote 'x = 1ok "),
        ("say(b'.' * 10000)", r"it wrote '\.+' in place of its reply"),
        ("say(b'ok 0123456789abcdef\\n', memory, end)", "its reply is to another request"),
        ("say(ok, memory[y : y + 16], end)", "its reply holds 16 bytes of memory, and must hold all 1,152"),
        ("say(ok, memory[:99], b'debug', memory[99:], end)", "its reply holds 1,157 bytes of memory"),
        ("say(ok, memory, b'finished, and all is well')", "its reply has no `end` after 1,152 bytes"),
        ("say(ok, memory[:100]); break", "its reply stops after 100 of 1,173 bytes"),
        ("say(ok, memory)", "its reply stops after 1,152 of 1,173 bytes"),
        ("say(ok[:5]); break", "it ended before its reply, having written only 'ok "),
    ],
)
def test_a_broken_reply_is_an_error_and_the_program_is_replaced(tmp_path, monkeypatch, reply, message):
    backend = started(tmp_path, reply)
    monkeypatch.setattr(program, "STALLED_SECONDS", 1 if reply == "say(ok, memory)" else 30)
    monkeypatch.setattr(program, "_ENDING_SECONDS", 1)
    with pytest.raises(ProtocolError, match=f"the program broke the protocol: {message}"):
        backend.run(JOB.case, inputs_of(JOB))
    started(tmp_path).close()  # which mends the file
    assert backend.run(JOB.case, inputs_of(JOB))[0].shape == (4,)
    backend.close()


@pytest.mark.parametrize(
    ("last", "message"), [("print('bye')", "wrote 'bye.n' after its last reply"), ("sys.exit(3)", "exited with code 3")]
)
def test_trouble_after_the_last_reply_is_told(tmp_path, last, message):
    with pytest.raises(Exception, match=message):
        started(tmp_path, last=last).close()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("print('Welcome to the board')", "it wrote 'Welcome to the board' in place of `opvet 1`"),
        ("print('opvet 1', end='\\r\\n')", "a terminal or text mode is changing the line ends"),
        ("print('opvet 1 board', end='\\r\\n')", "a terminal or text mode is changing the line ends"),
        ("print('opvet 2')", "it has interface 2, and this opvet knows only 1"),
        ("raise SystemExit('no route')", r"it ended before `opvet 1` \(it exited with code 1\)\nno route"),
    ],
)
def test_a_program_that_does_not_start_says_why(tmp_path, code, message):
    with pytest.raises(opvet.Unusable, match=message):
        Program(f"'{sys.executable}' -S '{write(tmp_path, 'p.py', code)}'")


def test_a_program_that_never_speaks_is_given_up(monkeypatch):
    monkeypatch.setattr(program, "STARTING_SECONDS", 0.2)
    with pytest.raises(opvet.Unusable, match="does it flush its output"):
        Program(f"'{sys.executable}' -S -c 'input()'")


def test_no_shell_sees_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(opvet.Unusable, match=r"it wrote 'a; touch b > \$HOME'"):
        Program("echo a; touch b > $HOME")
    assert not list(tmp_path.iterdir())


def test_bad_options_are_refused(tmp_path, build):
    plain = build("-shared", "-fPIC", source=write(tmp_path, "plain.c", "int answer = 42;"))
    code = "int opvet_interface(void) { return 2; } void opvet_call(void) {}"
    newer = build("-shared", "-fPIC", source=write(tmp_path, "newer.c", code))
    for make, message in [
        (Library, "it needs a library"),
        (lambda: Library(str(tmp_path / "gone.so")), "does not load: .*gone.so"),
        (lambda: Library(plain), "has no `OPVET_BACKEND"),
        (lambda: Library(newer), "has interface 2"),
        (lambda: Library(plain, align=24), "align is a power of two"),
        (Program, "it needs a command"),
        (lambda: Program(str(tmp_path / "gone")), "cannot run .*gone: No such file"),
        (lambda: Program("'open"), "cannot be split into words"),
        (lambda: Program("x", workers=0), "workers is a number from 1 up"),
    ]:
        with pytest.raises(opvet.Unusable, match=message):
            make()


def test_a_run_that_names_no_backend_does_not_mention_these(tmp_path):
    with Engine(Request(in_process=True)) as engine:
        engine.registry.backends = {name: engine.registry.backends[name] for name in ("numpy", "c", "exec", "vectors")}
        assert (engine.backends(), engine.notices) == (["numpy"], [])
    assert "it needs a library" in cli("run", "weblas-sscal", "-b", "c", cwd=tmp_path).stderr
