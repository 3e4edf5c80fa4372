"""The files that `opvet init` writes. Here most end in .txt, so that pytest and type checkers pass them over."""

import contextlib
import os
from pathlib import Path

from opvet.core.errors import UsageError

SUITE, BACKEND, KERNELS, SCHEMA = "kernels.opvet.yaml", "my_backend.py", "my_kernels.py", "opvet.schema.json"
_FILES = {
    "python": {SUITE: f"{SUITE}.txt", BACKEND: f"{BACKEND}.txt"},
    "torch": {SUITE: f"torch-{SUITE}.txt", KERNELS: f"{KERNELS}.txt"},
    "c": {SUITE: f"c-{SUITE}.txt", "kernels.c": "kernels.c.txt", "opvet.h": "opvet.h", "Makefile": "Makefile.txt"},
}


def write_starter(folder: Path, schema: str, language: str = "python") -> list[Path]:
    """Writes all of them or none. A schema that is there already stays."""
    texts = {
        folder / name: Path(__file__).with_name(source).read_text("utf-8") for name, source in _FILES[language].items()
    }
    if taken := [str(path) for path in texts if os.path.lexists(path)]:
        raise UsageError(f"nothing is written, so as to keep {' and '.join(taken)}; try `opvet init NEW_FOLDER`")
    if not os.path.lexists(folder / SCHEMA):
        texts[folder / SCHEMA] = schema
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as undo:
        for path, text in texts.items():
            with path.open("x", encoding="utf-8") as file:
                undo.callback(path.unlink)
                file.write(text)
        undo.pop_all()
    return list(texts)
