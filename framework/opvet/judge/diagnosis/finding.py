from typing import NamedTuple

from opvet.numerics.formats import Array


class Finding(NamedTuple):
    tag: str
    sentence: str

    def after(self, opening: str) -> "Finding":
        return self._replace(sentence=f"{opening} {self.sentence[0].lower()}{self.sentence[1:]}")


# What a mistake would make of the sampled elements; None where it cannot be made.
Trial = tuple[Array | None, Finding]


def as_if(tag: str, how: str) -> Finding:
    return Finding(tag, f"The output is as if {how}.")
