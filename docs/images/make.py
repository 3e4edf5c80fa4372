"""Makes terminal.svg and report.png from real runs of npu.py. Needs Chromium on PATH and ONNX Runtime."""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

HERE = Path(__file__).resolve().parent
COLUMNS = 104
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --disable-lcd-text --window-size=1280,560"
)


def run(command: str, folder: str) -> str:
    variables = {**os.environ, "FORCE_COLOR": "1", "COLUMNS": str(COLUMNS), "TERM": "xterm"}
    words = [sys.executable, "-m", *shlex.split(command)]
    done = subprocess.run(words, cwd=folder, env=variables, capture_output=True, encoding="utf-8", check=False)
    if done.returncode != 1:
        sys.exit(f"expected bad results, not exit code {done.returncode}\n{done.stderr}")
    return done.stdout


def terminal(folder: str) -> None:
    command = "opvet run kernels.yaml --plugin npu.py -b npu --dtype float32 -k 'not (m1- or mean100)'"
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text(f"$ {command}", "bold"), Text.from_ansi(run(command, folder).rstrip()), sep="\n")
    picture = console.export_svg(title="", unique_id="t")
    # A picture in a README may not fetch fonts.
    (HERE / "terminal.svg").write_text(re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL), "utf-8")


def report(folder: str) -> None:
    run("opvet run kernels.yaml --plugin npu.py -b npu -b onnxruntime --html report.html", folder)
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    places = [f"--user-data-dir={folder}/profile", f"--screenshot={HERE / 'report.png'}"]
    page = Path(folder, "report.html").as_uri()
    subprocess.run(["chromium", *CHROMIUM_FLAGS.split(), *as_root, *places, page], capture_output=True, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("npu.py", "kernels.yaml"):
            shutil.copy(HERE / name, scratch)
        terminal(scratch)
        report(scratch)
