"""The manual's examples run, and its links lead somewhere. The tutorial and the reports page have their own tests."""

import re
import shlex
import subprocess
import sys

import pytest

import opvet
from opvet.suite.targets import builtin_suites
from support import ROOT, cli, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted(ROOT.glob("plugins/*/README.md"))]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.S | re.M)
    assert found
    return found


def succeeds(command, folder):
    words = [sys.executable, "-m", *shlex.split(command, comments=True)]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_suites(tmp_path):
    files = [write(tmp_path, f"s{index}.yaml", text) for index, text in enumerate(blocks("suites.md", "yaml"))]
    results = opvet.run(files, "onnxruntime", in_process=True)
    others = {(result.status, result.message) for result in results if result.status != "pass"}
    assert others == {("unsupported", "the backend computes no gradients")}
    assert sum(result.test == "scaled" for result in results) == 16


def test_every_built_in_suite_is_listed():
    text = (ROOT / "docs" / "suites.md").read_text(encoding="utf-8")
    assert [name for name in builtin_suites() if f"`{name}`" not in text] == []


def test_the_backend_and_the_operator(tmp_path):
    backend, operator = blocks("backends.md", "python")
    write(tmp_path, "mine.py", backend)
    succeeds(blocks("backends.md", "sh")[0], tmp_path)
    suite = write(tmp_path, "s.yaml", "tests: [{op: Gated, inputs: {gate: [3, 4], up: [4]}}]")
    assert opvet.run(suite, "numpy", plugins=write(tmp_path, "gated.py", operator))[0].status == "pass"


def test_pytest_and_python(tmp_path):
    succeeds(blocks("cli.md", "sh")[0], tmp_path)
    write(tmp_path, "example.py", "".join(blocks("cli.md", "python")[:2]))
    succeeds("example", tmp_path)


def test_ci(tmp_path):
    succeeds(blocks("ci.md", "sh")[0], tmp_path)
    assert (tmp_path / "results" / "junit.xml").exists()


def test_every_command_and_every_option_of_run_is_documented():
    text = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    commands = re.findall(r"^  (\w+)", cli("--help").stdout.partition("Commands:")[2], re.M)
    options = set(re.findall(r"--[a-z-]+", cli("run", "--help").stdout)) - {"--help", "--backend", "--jobs", "--lf"}
    assert len(commands) > 10
    assert [word for word in (*commands, *options) if not re.search(rf"[` ]{word}[` ]", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        file, _, anchor = target.partition("#")
        path = page.parent / file if file else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target
