"""What an exported folder's index may hold."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

Count = Annotated[int, Field(ge=0, lt=1 << 63)]


class _Tolerance(TypedDict):
    kind: Literal["auto", "exact", "ulp", "close", "norm"]
    limit: float
    atol: float


class _Rule(TypedDict):
    tolerance: _Tolerance
    backends: list[str]
    output: str | None
    reason: str


class _Entry(TypedDict):
    id: Annotated[str, Field(min_length=1)]  # which also refuses half a surrogate pair
    op: str
    dtype: str
    cost: int
    suite: str
    test: str
    file: str
    line: Count
    number: NotRequired[Count]  # of its request; an unsupported case has none
    unsupported: NotRequired[str]
    rules: NotRequired[list[_Rule]]
    expected: NotRequired[list[Count]]


class _Index(TypedDict):
    seed: int
    cases: list[_Entry]


validated = TypeAdapter(_Index).validate_python
