"""Tells suites from the other YAML in a project. pytest asks of any project's files, so it imports nothing."""

import re
from pathlib import Path

SUFFIXES = (".yaml", ".yml")
# By its text, so that a suite with a slip in it is reported and another tool's syntax is not.
_SIGNS = re.compile(rb"""^\W{0,4}(suite|shape_sets|tests)["']?:|(^|[\s{,])["']?op["']?:""", re.M | re.I)
# Text in no encoding has these, save for the odd one, and for UTF-16 and UTF-32, which start with a mark.
_NOT_TEXT = re.compile(rb"[\x01-\x08\x0e-\x1a]|\0\0\0\0")


def is_binary(source: Path | bytes) -> bool:
    if isinstance(source, Path):
        with source.open("rb") as file:
            source = file.read(4096)
    return not source.startswith((b"\xff\xfe", b"\xfe\xff")) and len(_NOT_TEXT.findall(source[:4096])) > 1


def looks_like_suite(path: Path) -> bool:
    if path.stem.endswith(".opvet"):
        return True
    try:
        with path.open("rb") as file:
            return _SIGNS.search(file.read(1 << 20).replace(b"\0", b"")) is not None
    except OSError:
        return True  # reading it again reports why
