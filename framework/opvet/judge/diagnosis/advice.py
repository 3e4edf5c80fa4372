"""Advises a declaration only after trying it."""

from collections.abc import Callable
from typing import NamedTuple

from opvet.core.declarations import parse_precision
from opvet.judge.diagnosis.finding import Finding
from opvet.numerics.precision import Precision, arithmetic


class Adviser(NamedTuple):
    passes_under: Callable[[Precision], bool]  # whether every output passes `auto` then
    is_auto: bool

    def advised(self, finding: Finding, *declarations: str) -> Finding | None:
        """With the first of these that makes the kernel pass, beside what it has declared. None if none does."""
        for declaration in declarations:
            stated = {key: new for key, new in parse_precision(declaration)._asdict().items() if new is not None}
            merged = arithmetic().declared._replace(**{key: new for key, new in stated.items() if new is not False})
            if self.passes_under(merged):
                advice = f'If that is meant, declare it: return "{declaration}" from the backend\'s precision().'
                advice = advice if self.is_auto else "A stated tolerance applies whatever the backend declares."
                return finding._replace(sentence=f"{finding.sentence} {advice}")
        return None
