"""The versions, CPU and devices that a run's results depend on."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import ml_dtypes
import numpy as np
import onnx

import opvet
from opvet.runner.coverage import Coverage
from opvet.runner.request import Request
from opvet.runner.shards import parse_shard
from opvet.workers.process import cores


def environment(request: Request, backends: Mapping[str, Mapping[str, str]], targets: Sequence[str]) -> dict[str, Any]:
    shard = parse_shard(request.shard)
    features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "seed": request.seed,
        "targets": list(targets),
        **({} if shard is None else {"shard": str(shard)}),
        **({"filters": request.filters} if request.filters else {}),
        "versions": {
            "opvet": opvet.__version__,
            "python": platform.python_version(),
            **{module.__name__: module.__version__ for module in (np, onnx, ml_dtypes)},
        },
        "platform": platform.platform(),
        "cpu": {"model": _cpu_model(), "cores": cores(), "features": [name for name, has in features.items() if has]},
        "backends": {label: dict(facts) for label, facts in backends.items()},
    }


def proof(coverage: Coverage, deals: Mapping[str, str]) -> dict[str, Any]:
    """What `merge` needs in order to tell whether reports add up to the run that was asked for."""
    return {"asked": list(map(list, coverage.asks)), **({"deals": dict(deals)} if deals else {})}


def flattened(facts: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each fact's dotted name and its text."""
    for key, value in facts.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        elif key not in ("parts", "asked"):
            yield f"{prefix}{key}", " ".join(map(str, value)) if isinstance(value, list) else str(value)


def _cpu_model() -> str:
    try:
        with open("/proc/cpuinfo", encoding="utf-8") as lines:
            return next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    except (OSError, StopIteration):
        return platform.processor() or platform.machine()
