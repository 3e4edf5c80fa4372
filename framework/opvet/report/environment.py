"""The versions, CPU and devices that a run's results depend on."""

import platform
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import ml_dtypes
import numpy as np
import onnx

import opvet
from opvet.runner.process import cores


def environment(seed: int, backends: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
    features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "seed": seed,
        "versions": {
            "opvet": opvet.__version__,
            "python": platform.python_version(),
            **{module.__name__: module.__version__ for module in (np, onnx, ml_dtypes)},
        },
        "platform": platform.platform(),
        "cpu": {
            "model": _cpu_model(),
            "cores": cores(),
            "features": [name for name, has in features.items() if has],
        },
        "backends": {label: dict(facts) for label, facts in backends.items()},
    }


def _cpu_model() -> str:
    try:
        with open("/proc/cpuinfo", encoding="utf-8") as lines:
            return next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    except (OSError, StopIteration):
        return platform.processor() or platform.machine()
