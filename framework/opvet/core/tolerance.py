"""How close an output must be, and which tolerance applies where."""

from typing import Literal, NamedTuple


class Tolerance(NamedTuple):
    kind: Literal["auto", "exact", "ulp", "close", "norm"] = "auto"
    limit: float = 0  # ulps, rtol, or relative norm
    atol: float = 0

    def __str__(self) -> str:
        if self.kind == "close":
            return f"rtol={self.limit:g},atol={self.atol:g}"
        return self.kind if self.kind in ("auto", "exact") else f"{self.kind}={self.limit:g}"


AUTO = Tolerance()


class Rule(NamedTuple):
    """A tolerance and where it applies. The last rule that matches wins."""

    tolerance: Tolerance
    backends: tuple[str, ...] = ()  # names, with or without options; none means all
    output: str | None = None
    reason: str = ""

    def matches(self, backend: str, output: str) -> bool:
        named = not self.backends or backend in self.backends or backend.partition(":")[0] in self.backends
        return named and self.output in (None, output)
