"""Writes imported tests as a suite that gives the same cases."""

import hashlib
import io
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from opvet.core.dtypes import parse_dtype
from opvet.numerics.formats import FLOAT64, NAMES, Array, convert, is_float, is_numpy_type
from opvet.suite.document import scalar
from opvet.suite.files import write_keeping, write_whole
from opvet.suite.sweeps import id_text
from opvet.suite.tensors import literal_array

_INLINE_VALUES = 32
_KEY_ORDER = ("name", "suite", "description", "unsupported", "op", "opset", "dtype", "inputs", "attrs", "outputs")


class _Block(dict[str, Any]):
    """Written one key to a line."""


class _Lines(list[Any]):
    """Written one item to a line."""


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> Any:
        """Quoted wherever suites would read it as something else, such as `1e5` or `nan`."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if scalar(text) == text else "'")


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(_Block, lambda d, x: d.represent_mapping("tag:yaml.org,2002:map", x, flow_style=False))
_Dumper.add_representer(_Lines, lambda d, x: d.represent_sequence("tag:yaml.org,2002:seq", x, flow_style=False))


class Export:
    """`text` is the suite. Large tensors go to `files` in `folder`, or into the text if there is no folder."""

    def __init__(self, tests: list[dict[str, Any]], folder: str | None) -> None:
        self.files: dict[str, bytes] = {}
        self._folder = folder
        suite = tests[0]["suite"]
        written = _Block(suite=suite, tests=_Lines(self._test(test, suite) for test in tests))
        self.text: str = yaml.dump(
            written, Dumper=_Dumper, default_flow_style=True, sort_keys=False, allow_unicode=True, width=1 << 30
        )

    def _test(self, test: dict[str, Any], suite: str) -> _Block:
        keys = [key for key in dict.fromkeys([*_KEY_ORDER, *test]) if test.get(key) not in (None, {}, [])]
        block = _Block({key: self._plain(test[key]) for key in keys if (key, test[key]) != ("suite", suite)})
        for key in ("shapes", "inputs", "expect"):
            if key in block and not isinstance(block[key], str):
                block[key] = (_Lines if isinstance(block[key], list) else _Block)(block[key])
        return block

    def _plain(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self._tensor(value)
        if isinstance(value, dict):
            if isinstance(value.get("values"), np.ndarray):
                tensor = self._tensor(value["values"], value.get("dtype"))
                return tensor | {key: self._plain(item) for key, item in value.items() if key != "values"}
            return {key: self._plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    def _tensor(self, array: Array, stated: str | None = None) -> dict[str, Any]:
        if stated is not None:
            array = literal_array(array, parse_dtype(stated))
        tensor: dict[str, Any] = {"dtype": NAMES[array.dtype]}
        if array.size <= _INLINE_VALUES or self._folder is None:
            return tensor | {"shape": list(array.shape), "values": short_numbers(array.ravel())}
        # numpy cannot describe the types of ml_dtypes, so they are saved as bytes.
        plain = array if is_numpy_type(array.dtype) else array.view(f"V{array.itemsize}")
        name, content = npy_file(self._folder, plain)
        self.files[name] = content
        return tensor | {"file": name}


def npy_file(folder: str, array: Array) -> tuple[str, bytes]:
    """It is named by its content, so that a file which an earlier suite needs is never replaced by another."""
    saved = io.BytesIO()
    np.save(saved, array, allow_pickle=False)
    return f"{folder}/{hashlib.sha256(saved.getbuffer()).hexdigest()[:16]}.npy", saved.getvalue()


def short_numbers(flat: Array) -> list[Any]:
    """Floats get few digits if those give the same values back."""
    if not is_float(flat.dtype):
        return flat.tolist()
    exact = flat.astype(FLOAT64)
    short = flat.astype(np.float32).astype(str).astype(FLOAT64)
    read_back = convert(short, flat.dtype).astype(FLOAT64)
    is_same = flat.dtype != FLOAT64 and np.array_equal(read_back, exact, equal_nan=True)
    return (short if is_same else exact).tolist()


def write_suite(tests: list[dict[str, Any]], path: Path) -> tuple[int, Path | None]:
    """The suite replaces `path` last. Returns the number of tensor files, and where what was at `path` is kept."""
    export = Export(tests, f"{id_text(path.stem)}.tensors")
    for name, content in export.files.items():
        write_whole(path.parent / name, content)
    return len(export.files), write_keeping(path, export.text.encode())
