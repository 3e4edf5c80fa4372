"""Emulated kernels, sound and faulty, for auditing suites and for testing the judge."""

from collections.abc import Mapping
from functools import partial

from opvet.core.case import Case
from opvet.core.operator import Operator
from opvet.numerics.formats import NAMES
from opvet.operators.lookup import main_position
from opvet.tools.catalogue import (
    attention,
    blends,
    functions,
    logits,
    misreadings,
    norms,
    pools,
    products,
    quantization,
    reductions,
    rows,
    transforms,
)
from opvet.tools.catalogue.general import completed, first_that_applies, in_float32, kernel_of, spoilt_kernels
from opvet.tools.catalogue.graphs import graph_kernels
from opvet.tools.catalogue.kernel import Kernel
from opvet.tools.catalogue.spoilers import LAST_COLUMNS, LAST_ELEMENTS

# The kernels of eleven central operators. benchmarks/verdicts.py draws its cases by their places in these lists.
_CENTRAL = [kernel for family in (products, transforms, pools, rows, quantization) for kernel in family.KERNELS]
SOUND: list[Kernel] = [kernel for kernel in _CENTRAL if kernel.is_sound]
FAULTS: list[Kernel] = [kernel for kernel in _CENTRAL if not kernel.is_sound]

_OTHERS = (functions, norms, logits, attention, reductions, blends, misreadings)
KERNELS: list[Kernel] = [*_CENTRAL, *(kernel for family in _OTHERS for kernel in family.KERNELS)]


def kernels_for(case: Case, operators: Mapping[str, Operator]) -> list[Kernel]:
    """Those that give every output of such a case. They suit any case with the same operators and types."""
    if case.steps:
        return graph_kernels(case, operators, partial(_of_family, operators))
    operator = operators.get(case.op)
    if operator is None or operator.reference is None:
        return []
    own = _of_family(operators, case)
    sound = [kernel for kernel in own if kernel.is_sound]
    before_rounding = first_that_applies(sound, lambda case, inputs: operator.evaluate(*in_float32(case, inputs)))
    names = {kernel.name for kernel in own}
    if LAST_COLUMNS.name in names:
        names.add(LAST_ELEMENTS.name)
    general = [kernel for kernel in spoilt_kernels(case, before_rounding) if kernel.name not in names]
    return [*own, kernel_of("correctly rounded", operator.evaluate), *general]


def _of_family(operators: Mapping[str, Operator], case: Case) -> list[Kernel]:
    operator = operators[case.op]
    main = case.inputs[main_position(operator, operator.signature_at(case.opset).inputs)]
    dtype = main and NAMES[main.dtype]
    return [completed(kernel, operator) for kernel in KERNELS if case.op in kernel.ops and dtype in kernel.dtypes]
