"""Which tolerance a test gives each backend, dtype and output."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from opvet.cases.mistakes import Invalid, at
from opvet.core.case import Case
from opvet.core.dtypes import parse_dtype
from opvet.core.errors import InvalidCase, suggest
from opvet.core.tolerance import Rule
from opvet.numerics.formats import DTYPES, DType
from opvet.suite.expressions import Variables, holds
from opvet.suite.keys import OverrideSpec
from opvet.suite.schema import parse_tolerance, validated


class Override(NamedTuple):
    rule: Rule
    dtypes: tuple[DType, ...] = ()
    where: str | bool = True


def plain_tolerance(written: Any) -> list[Override]:
    return [] if written is None else [Override(Rule(parse_tolerance(written)))]


def inherited_tolerances(defaults: Mapping[str, Any] | None) -> list[Override]:
    defaults = defaults or {}
    first = at(plain_tolerance, ("tolerance",), defaults.get("tolerance"))
    return first + at(parse_overrides, ("overrides",), defaults.get("overrides"))


def parse_overrides(written: list[Any] | None) -> list[Override]:
    overrides, errors = [], []
    for index, value in enumerate(written or ()):
        try:
            spec = validated(OverrideSpec, value)
            rule = Rule(parse_tolerance(spec.tolerance, "tolerance"), tuple(spec.backend), spec.output, spec.reason)
            dtypes = tuple(at(parse_dtype, ("dtype",), name) for name in spec.dtype)
            overrides.append(Override(rule, dtypes, True if spec.where is None else spec.where))
        except (InvalidCase, Invalid) as error:
            errors += Invalid.of(error, index).errors
    if errors:
        raise Invalid(errors)
    return overrides


def rules_for(overrides: Iterable[Override], case: Case, dtype: str, variables: Variables) -> tuple[Rule, ...]:
    rules = []
    for rule, dtypes, where in overrides:
        names = [tensor.name for tensor in case.outputs]
        if rule.output not in (None, *names):
            raise InvalidCase(f"no output is named '{rule.output}'{suggest(rule.output, names)}", "overrides")
        if (not dtypes or DTYPES[dtype] in dtypes) and at(holds, ("overrides",), where, variables):
            rules.append(rule)
    return tuple(rules)
