"""What a front asks the engine for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from opvet.core.backend import Backend
from opvet.core.errors import UsageError
from opvet.workers.process import DEFAULT_TIMEOUT


@dataclass(frozen=True, kw_only=True)
class Request:
    """The command line's options, as typed."""

    backends: Sequence[str | type[Backend]] = ()
    plugins: Sequence[str] = ()
    keyword: str | None = None
    cases: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    ops: Sequence[str] = ()
    seed: int = 0
    tolerance: str | None = None
    reference: str | None = None
    jobs: int | None = None
    timeout: float = DEFAULT_TIMEOUT
    repeat: int = 1
    in_process: bool = False
    cores: int | None = None
    dims: Sequence[str] = ()
    scheduler: str | None = None
    known: str | os.PathLike[str] | None = None
    update_known: bool = False
    last_failed: bool = False
    maxfail: int = 0  # 0 is no limit
    shard: str | None = None
    timing: float = 0  # seconds to spend on timing each case that passes

    @classmethod
    def of(cls, **options: Any) -> Self:
        """From a front's options, of which those that were not given are None."""
        return cls(**{name: value for name, value in options.items() if value is not None})

    def check(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise UsageError("the number of jobs must be at least 1")
        if self.repeat < 1:
            raise UsageError("repeat must be at least 1")
        if not self.timeout >= 0:
            raise UsageError("the timeout is a number of seconds, or 0 for none")
        if self.maxfail < 0:
            raise UsageError("maxfail is a number of bad results, or 0 for no limit")

    @property
    def is_partial(self) -> bool:
        """Whether some of the targets' cases may be left out."""
        return bool(self.keyword or self.cases or self.dtypes or self.ops or self.last_failed or self.shard)

    def rerun_options(self) -> list[str]:
        """Those that can change a case's result."""
        words = [word for file in self.plugins for word in ("--plugin", file)]
        words += [word for dtype in self.dtypes for word in ("--dtype", dtype)]
        words += [word for op in self.ops for word in ("--op", op)]
        words += [word for dim in self.dims for word in ("--dim", dim)]
        for name in ("seed", "tolerance", "reference", "timeout", "repeat"):
            if getattr(self, name) != getattr(Request, name):
                words += [f"--{name}", str(getattr(self, name))]
        return words
