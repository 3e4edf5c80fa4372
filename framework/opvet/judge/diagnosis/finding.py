from typing import NamedTuple


class Finding(NamedTuple):
    tag: str
    sentence: str
