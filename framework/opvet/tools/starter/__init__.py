"""The files that `opvet init` writes. Here they end in .txt, so that pytest and type checkers pass them over."""

import contextlib
import os
from pathlib import Path

from opvet.core.errors import UsageError

SUITE, BACKEND, SCHEMA = "kernels.opvet.yaml", "my_backend.py", "opvet.schema.json"


def write_starter(folder: Path, schema: str) -> list[Path]:
    """Writes all of them or none. A schema that is there already stays."""
    texts = {folder / name: Path(__file__).with_name(f"{name}.txt").read_text("utf-8") for name in (SUITE, BACKEND)}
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
