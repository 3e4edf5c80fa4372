"""opvet tells kernel and runtime authors whether their ML operators are right."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from opvet.api import reference as reference
    from opvet.api import run as run
    from opvet.assertion import assert_correct as assert_correct
    from opvet.core import data as data
    from opvet.core.backend import Backend as Backend
    from opvet.core.case import Case as Case
    from opvet.core.case import Step as Step
    from opvet.core.case import Tensor as Tensor
    from opvet.core.errors import Crash as Crash
    from opvet.core.errors import Fault as Fault
    from opvet.core.errors import Inconclusive as Inconclusive
    from opvet.core.errors import InvalidCase as InvalidCase
    from opvet.core.errors import OutOfMemory as OutOfMemory
    from opvet.core.errors import SuiteError as SuiteError
    from opvet.core.errors import Unsupported as Unsupported
    from opvet.core.errors import Unusable as Unusable
    from opvet.core.errors import UsageError as UsageError
    from opvet.core.guard_pages import call_guarded as call_guarded
    from opvet.core.guards import Guarded as Guarded
    from opvet.core.guards import run_poisoned as run_poisoned
    from opvet.core.hooks import hookimpl as hookimpl
    from opvet.core.importer import Entry as Entry
    from opvet.core.importer import Importer as Importer
    from opvet.core.importer import Reading as Reading
    from opvet.core.layouts import allocate as allocate
    from opvet.core.onnx_backend import OnnxBackend as OnnxBackend
    from opvet.core.onnx_model import OnnxCase as OnnxCase
    from opvet.core.onnx_model import to_onnx as to_onnx
    from opvet.core.operator import Operator as Operator
    from opvet.core.result import Result as Result
    from opvet.functions import check as check
    from opvet.kernels.declaration import kernel as kernel
    from opvet.numerics.allowance import exact as exact
    from opvet.numerics.allowance import rounded as rounded
    from opvet.numerics.allowance import ulps as ulps
    from opvet.numerics.expected import either as either
    from opvet.numerics.expected import unspecified as unspecified
    from opvet.numerics.traced import Approx as Approx
    from opvet.numerics.traced import dot as dot
    from opvet.numerics.traced import function as function
    from opvet.numerics.traced import total as total
    from opvet.operators.windows import Axis as Axis
    from opvet.operators.windows import window_axes as window_axes

# Names load on first use, so that `opvet --help` and pytest's start-up import neither numpy nor onnx.
_PUBLIC = {
    "api": "reference run",
    "assertion": "assert_correct",
    "core": "data",
    "functions": "check",
    "kernels.declaration": "kernel",
    "numerics.allowance": "exact rounded ulps",
    "numerics.expected": "either unspecified",
    "core.backend": "Backend",
    "core.case": "Case Step Tensor",
    "core.errors": "Crash Fault Inconclusive InvalidCase OutOfMemory SuiteError Unsupported Unusable UsageError",
    "core.guard_pages": "call_guarded",
    "core.guards": "Guarded run_poisoned",
    "core.hooks": "hookimpl",
    "core.importer": "Entry Importer Reading",
    "core.layouts": "allocate",
    "core.onnx_backend": "OnnxBackend",
    "core.onnx_model": "OnnxCase to_onnx",
    "core.operator": "Operator",
    "core.result": "Result",
    "numerics.traced": "Approx dot function total",
    "operators.windows": "Axis window_axes",
}
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'opvet' has no attribute '{name}'")
        module = importlib.__import__(f"opvet.{_MODULES[name]}", fromlist=[name])
        globals()[name] = getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
