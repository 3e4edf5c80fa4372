"""Follows docs/tutorial.md: its commands must print what it shows."""

import re
import shlex
import subprocess
import sys

from support import ROOT


def words(text):
    """Times, counts of runs and the last digits of floats differ between machines, and wrapping follows them."""
    return re.sub(r"[0-9]+\.[0-9]+(e-?[0-9]+)?|[0-9]+ runs", "N", " ".join(text.split()))


def test_the_tutorial_goes_from_red_to_green(tmp_path):
    codes = []
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            backend = tmp_path / "my_backend.py"
            before, _, after = re.split(r"(def matmul.*?\n)(?=\n\n)", backend.read_text(), maxsplit=1, flags=re.DOTALL)
            backend.write_text(before + block + after)
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$\n].*\n|\n)*)", block, re.MULTILINE):
            arguments = [sys.executable, "-m", *shlex.split(command)]
            done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=300)
            for passage in re.split(r"^ *\.\.\.\n", shown, flags=re.MULTILINE):
                assert words(passage) in words(done.stdout), done.stderr
            codes.append(done.returncode)
    assert codes == [0, 0, 1, 0, 0, 0]
