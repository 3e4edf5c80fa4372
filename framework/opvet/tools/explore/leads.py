"""Tells which failures are worth shrinking: those that no shrunk case accounts for."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from opvet.core.signature import parameter_at
from opvet.numerics.formats import is_float, kind_of
from opvet.runner.causes.symptom import Symptom
from opvet.tools.shrink.search import Failure
from opvet.tools.shrink.specimen import Specimen


class Lead(NamedTuple):
    """An operator, a symptom, and what a case still needs once it has shrunk."""

    op: str
    symptom: Symptom
    needs: frozenset[str]

    def may_explain(self, other: "Lead") -> bool:
        return self[:2] == other[:2] and self.needs <= other.needs

    @property
    def name(self) -> str:
        """The same in every run that finds it."""
        digest = hashlib.sha256(ascii((self.symptom, sorted(self.needs))).encode()).hexdigest()
        return f"{self.op}-{self.symptom.status}-{digest[:6]}"


@dataclass
class Finding:
    smallest: Failure
    tries: int
    is_minimal: bool
    hits: list[int] = field(default_factory=list)  # the numbers of the bad results that it accounts for
    dtypes: set[str] = field(default_factory=set)


def lead_of(specimen: Specimen, symptom: Symptom) -> Lead:
    if symptom.status == "error" and symptom.detail:
        return Lead(specimen.operator.name, symptom, frozenset())  # its message says more than its case
    formal = specimen.signature
    required = {name for name, attribute in (formal.attrs or {}).items() if attribute.required}
    attrs = {name: value for name, value in specimen.attrs.items() if name not in required}
    modes = {name for name, value in attrs.items() if isinstance(value, str)} - {"auto_pad"}
    needs = {f"{name}={value}" if name in modes else name for name, value in attrs.items()}
    needs |= {output.name for output in specimen.outputs} & {each.name for each in formal.outputs if each.optional}
    for position, values in specimen.arrays.items():
        if parameter_at(formal.inputs, position).optional:
            needs.add(specimen.name_of(position))
        if specimen.is_main(position):
            needs.add(kind_of(values.dtype))
        if not values.size and not specimen.is_setting(position):
            needs.add("an empty tensor")
        if is_float(values.dtype) and not np.isfinite(values).all():
            needs.add("NaN or infinity")
    if any(each and each.constant for each in specimen.inputs):
        needs.add("a constant")
    if any(each and each.layout for each in (*specimen.inputs, *specimen.outputs)):
        needs.add("a layout")
    return Lead(specimen.operator.name, symptom, frozenset(needs))
