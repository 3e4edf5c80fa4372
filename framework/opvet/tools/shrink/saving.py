"""Writes a failure as a suite, and loses nothing that was in its folder."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from opvet.suite.export import Export
from opvet.suite.files import write_keeping
from opvet.suite.sweeps import id_text
from opvet.tools.shrink.specimen import Specimen

INLINE_ELEMENTS = 2048
TENSOR_FOLDER = "tensors"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.notices: list[str] = []

    def write(self, name: str, content: bytes) -> Path:
        """A different file of that name is first moved aside. `name` never comes from a suite unfiltered."""
        file = self.path / name
        if (spare := write_keeping(file, content)) is not None:
            self.notices.append(f"the earlier {file.name} is kept as {spare}")
        return file

    def write_suite(self, suite: str, test: str, specimen: Specimen, remarks: Iterable[str]) -> Path:
        suite = id_text(suite)
        keys = {"suite": suite, "name": id_text(test), **specimen.test()}
        expected = sum(each.expected.size for each in specimen.outputs if each.expected is not None)
        export = Export([keys], TENSOR_FOLDER if specimen.elements + expected > INLINE_ELEMENTS else None)
        for name, content in export.files.items():
            self.write(name, content)
        return self.write(f"{suite}.yaml", (comment(remarks) + export.text).encode())


def comment(paragraphs: Iterable[str]) -> str:
    """For YAML and Python alike. Nothing in the text can end a line."""
    lines = []
    for paragraph in paragraphs:
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in " ".join(paragraph.split()))
        lines += textwrap.wrap(text[:1500], 116, break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines)
