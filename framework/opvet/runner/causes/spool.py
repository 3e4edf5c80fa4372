"""Results that wait in a temporary file."""

import contextlib
import pickle
import tempfile
from collections.abc import Iterator

from opvet.core.result import Input, Result

_IN_MEMORY = 1 << 20  # bytes, before they go to disk
_INPUTS = Result._fields.index("inputs")


class Spool:
    """Write them all first, and read them afterwards."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self.end = 0  # the offset of the next one

    def __del__(self) -> None:
        with contextlib.suppress(OSError):  # it tries a write that failed once more
            self._file.close()

    def write(self, result: Result) -> None:
        # Plain tuples are pickled several times faster than named ones.
        fields: list[object] = list(result)
        fields[_INPUTS] = list(map(tuple, result.inputs))
        packed = pickle.dumps(fields, pickle.HIGHEST_PROTOCOL)
        self.end += self._file.write(len(packed).to_bytes(4) + packed)

    def __getitem__(self, offset: int) -> Result:
        self._file.seek(offset)
        return next(self._onward())

    def __iter__(self) -> Iterator[Result]:
        self._file.seek(0)
        return self._onward()

    def _onward(self) -> Iterator[Result]:
        read = self._file.read
        while size := int.from_bytes(read(4)):
            fields = pickle.loads(read(size))
            fields[_INPUTS] = tuple(map(Input._make, fields[_INPUTS]))
            yield Result._make(fields)
