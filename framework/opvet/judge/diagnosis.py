from typing import NamedTuple


class Finding(NamedTuple):
    tag: str
    sentence: str


def diagnose(expectation: object, evidence: object) -> list[Finding]:
    return []
