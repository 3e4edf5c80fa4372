"""The `vectors` backend: gives what a program wrote for exported cases."""

import io
import json
from collections.abc import Mapping

import numpy as np

from opvet.core.backend import Backend
from opvet.core.case import Case
from opvet.core.errors import Crash, SuiteError, Unusable
from opvet.core.guards import WIDENED
from opvet.native.description import case_of
from opvet.native.protocol import Ended, Memory, ProtocolError, Replies, shown, tag_of
from opvet.native.vectors import Vectors
from opvet.numerics.formats import Array, is_float


class NoAnswer(Exception):
    """The folder holds no output for this very case."""


class Answers(Backend):
    name = "vectors"
    needs_options = True

    def __init__(self, folder: str | None = None) -> None:
        if folder is None:
            raise Unusable("it needs a folder from `opvet export`; `opvet judge FOLDER` gives it one")
        try:
            self._vectors = Vectors(str(folder))
        except SuiteError as error:
            raise Unusable(str(error)) from None
        self._precision: str | None = None

    def describe(self) -> Mapping[str, str]:
        return {"folder": self._vectors.target}

    def precision(self, case: Case) -> str | None:
        return self._precision

    def survives(self, error: BaseException) -> bool:
        return True

    def run(self, case: Case, inputs: list[Array | None]) -> list[Array]:
        if "number" not in (entry := self._vectors.entries.get(case.id, {})):
            raise NoAnswer(f"this case is not in {self._vectors.target}")
        memory, path = Memory(case, inputs), self._vectors.file(entry, "out")
        tag = _tag_of_request(self._vectors.file(entry, "in").read_bytes(), memory, inputs, path.stem)
        if not path.is_file():
            raise NoAnswer(f"there is no {path}; has the program run on this folder, and were its outputs copied back?")
        rest = io.BytesIO(path.read_bytes())
        replies = Replies(lambda is_mid_reply: rest.read())
        try:
            replies.greeting()
            returned, self._precision = replies.reply(tag, memory.size)
        except ProtocolError as error:
            if isinstance(error, Ended) and not error.is_mid_reply and rest.tell():
                following = int(path.stem) + 1
                raise Crash(f"the program ended during this case; to go on, run it with FOLDER {following}") from None
            raise ProtocolError(f"{path} is not a whole answer to {path.stem}.in: {error}") from None
        if replies.unread:
            raise ProtocolError(f"{path} goes on after its reply, with {shown(replies.unread)}")
        memory.check(returned)
        # There is no second run, so only a poison that no result can equal shows an unwritten element.
        has_nan = any(x is not None and is_float(x.dtype) and np.isnan(x).any() for x in inputs)
        return [
            y.result(is_sure=y.dtype in WIDENED or (is_float(y.dtype) and y.dtype.itemsize > 1 and not has_nan))
            for y in memory.outputs
        ]


def _tag_of_request(stored: bytes, memory: Memory, inputs: list[Array | None], number: str) -> bytes:
    """Once it is certain that the program was asked what is being judged."""
    head, _, body = stored.partition(b"\n")
    if head.split()[1:2] != [tag := tag_of(body)]:
        raise NoAnswer(f"{number}.in has changed since it was exported")
    description, _, image = body.partition(b"\n")
    # A later opvet may describe the same case with more keys.
    if image != b"".join(memory.image()) or (
        description != memory.description
        and Memory(case_of(json.loads(description)), inputs).description != memory.description
    ):
        raise NoAnswer(f"{number}.in was exported with other data or attributes, or with another seed")
    return tag
