"""The `numpy` backend."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

import opvet


class Numpy(opvet.Backend):
    """opvet's own reference, rounded to the output type."""

    name = "numpy"
    has_gradients = True

    def run(self, case: opvet.Case, inputs: list[npt.NDArray[Any] | None]) -> list[npt.NDArray[Any]]:
        return opvet.reference(case, inputs)

    def describe(self) -> Mapping[str, str]:
        return {"version": np.__version__, "device": "cpu"}


@opvet.hookimpl
def opvet_backends() -> list[type[opvet.Backend]]:
    return [Numpy]
