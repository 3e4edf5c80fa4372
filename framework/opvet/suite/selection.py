"""Which cases a run wants."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from opvet.core.errors import UsageError
from opvet.numerics.formats import DType


class Selection(NamedTuple):
    keyword: Callable[[str], bool] | None = None
    ids: Collection[str] | None = None
    ops: Collection[str] = ()  # in lower case
    dtypes: tuple[DType, ...] = ()  # these replace the tests' own

    def wants(self, case_id: str) -> bool:
        return (self.ids is None or case_id in self.ids) and (self.keyword is None or self.keyword(case_id))


def keyword_matcher(text: str) -> Callable[[str], bool]:
    """pytest's -k, by pytest's own parser, which it does not export."""
    from _pytest.mark.expression import Expression

    try:
        compiled = Expression.compile(text)
    except Exception as error:  # its type differs between pytest releases
        raise UsageError(f"-k '{text}' is not a valid expression: {error}") from None
    return lambda case_id: compiled.evaluate(lambda word, /, **_: word.lower() in case_id.lower())
