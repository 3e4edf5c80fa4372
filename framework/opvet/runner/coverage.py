"""How much of a run was checked, and whether all that was asked for by name was."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple

from opvet.core.errors import UsageError
from opvet.core.result import BEYOND_OPVET, UNCHECKED_STATUSES, Result, Status, exit_code
from opvet.runner.results import OUTSIDE_CASES

Field = Literal["backend", "suite", "op", "dtype", "id"]
_Reach = Literal["checked", "lacking", "beyond"]  # the backend lacks it; opvet cannot check it
_FIELDS: tuple[Field, ...] = ("backend", "suite", "op", "dtype", "id")
_NAMED = 3


class Ask(NamedTuple):
    """Something that the user named. Its results are those whose `field` has one of these `values`."""

    name: str
    field: Field
    values: list[str]
    is_optional: bool = False  # it is enough that the backend says it lacks them


class Coverage:
    """`is_narrowed` says that a filter may have left an ask no cases, and `is_shard` that others hold the rest."""

    def __init__(
        self, asks: Iterable[Ask] = (), least: float = 0, *, is_narrowed: bool = False, is_shard: bool = False
    ) -> None:
        self.least, self.is_narrowed, self.is_shard = least, is_narrowed, is_shard
        self.counts: Counter[Status] = Counter()
        self.asks: list[Ask] = []
        self._ids: set[str] = set()  # those that are asked for, as no others are kept
        self.expect(asks)
        self._reached: Counter[tuple[str, str, str, str, str, _Reach]] = Counter()

    def expect(self, asks: Iterable[Ask]) -> None:
        self.asks = list({(ask.name, ask.field): ask for ask in (*self.asks, *asks)}.values())
        self._ids = {value for ask in self.asks if ask.field == "id" for value in ask.values}

    def add(self, result: Result) -> None:
        self.counts[result.status] += 1
        reach: _Reach = "checked"
        if result.status in UNCHECKED_STATUSES:
            reach = "beyond" if result.status == "inconclusive" or BEYOND_OPVET in result.tags else "lacking"
        if result.id != OUTSIDE_CASES:
            case_id = result.id if result.id in self._ids else ""
            self._reached[result.backend, result.suite, result.op.lower(), result.dtype, case_id, reach] += 1

    def _totals(self) -> Counter[_Reach]:
        totals: Counter[_Reach] = Counter()
        for key, count in self._reached.items():
            totals[key[-1]] += count
        return totals

    def share(self) -> str:
        """Nothing if all was checked."""
        totals = self._totals()
        parts = [f"the backend lacks {totals['lacking']:,}"] * (totals["lacking"] > 0)
        parts += [f"opvet cannot check {totals['beyond']:,}"] * (totals["beyond"] > 0)
        return f"{percent(totals['checked'] / totals.total())} checked: {', '.join(parts)}" if parts else ""

    def complaints(self) -> list[str]:
        """Why the run is not green, bad results aside."""
        if not self._totals()["checked"]:
            return ["nothing was checked"]
        unmet = list(self._unmet())
        named = ", ".join(unmet[:_NAMED]) + f" and {len(unmet) - _NAMED:,} more" * (len(unmet) > _NAMED)
        return [f"nothing was checked for {named}"] * bool(unmet) + [
            f"--min-checked asks for {self.least:g}%"
        ] * self.is_short

    @property
    def is_short(self) -> bool:
        totals = self._totals()
        return 100 * totals["checked"] < self.least * totals.total() - 1e-6

    def exit_code(self) -> int:
        return 1 if self.is_short or exit_code(self.counts) == 1 else 5 if self.complaints() else 0

    def _unmet(self) -> Iterator[str]:
        found = {(field, key[index], key[-1]) for key in self._reached for index, field in enumerate(_FIELDS)}
        has_filter = self.is_narrowed or any(ask.field in ("op", "dtype") for ask in self.asks)
        for name, field, values, is_optional in self.asks:
            if self.is_shard and field != "backend":
                continue
            reaches = {r for r in ("checked", "lacking", "beyond") for value in values if (field, value, r) in found}
            may_be_empty = field == "backend" or (has_filter if field == "suite" else self.is_narrowed)
            is_excused = is_optional and "lacking" in reaches
            if "checked" not in reaches and not is_excused and (reaches or not may_be_empty):
                yield name


def is_narrowing(filters: Collection[str]) -> bool:
    """Whether these of a request's filters may leave a named operator, type or target no cases."""
    return any(name not in ("ops", "dtypes") for name in filters)


def percent(share: float) -> str:
    """Rounded down, so that only the whole is 100%."""
    return f"{math.floor(share * 1000 + 1e-9) / 10:g}%"


def parse_percent(value: str | float) -> float:
    match = re.fullmatch(r"\s*([0-9]*\.?[0-9]+)\s*%?\s*", str(value))
    if not match or float(match[1]) > 100:
        raise UsageError(f"--min-checked {value}: write a percentage from 0 to 100")
    return float(match[1])
