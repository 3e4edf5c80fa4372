"""What a front asks the engine for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from opvet.core.backend import Backend
from opvet.core.errors import UsageError
from opvet.workers.process import DEFAULT_TIMEOUT


class Replay(NamedTuple):
    """The options without which a failure may not show again."""

    seed: int = 0
    dtypes: tuple[str, ...] = ()
    dims: tuple[str, ...] = ()
    tolerance: str | None = None
    reference: str | None = None
    repeat: int = 1
    timeout: float = DEFAULT_TIMEOUT
    inputs: str | None = None

    @classmethod
    def of(cls, **options: Any) -> Self:
        options |= {name: tuple(value) for name, value in options.items() if isinstance(value, list)}
        return cls(**options)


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
    inputs: str | None = None  # a .npz file, on which each model is run whole
    scheduler: str | None = None
    known: str | os.PathLike[str] | None = None
    update_known: bool = False
    last_failed: bool = False
    maxfail: int = 0  # 0 is no limit
    shard: str | None = None
    min_checked: str | float = 0  # a percentage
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
    def filters(self) -> dict[str, Any]:
        """The options, bar the shard, that choose among the targets' cases."""
        chosen = {name: getattr(self, name) for name in ("keyword", "cases", "dtypes", "ops", "last_failed")}
        return {name: sorted(value) if name.endswith("s") else value for name, value in chosen.items() if value}

    @property
    def is_partial(self) -> bool:
        """Whether some of the targets' cases may be left out."""
        return bool(self.filters or self.shard)

    @cached_property
    def replay(self) -> Replay:
        return Replay.of(**{name: getattr(self, name) for name in Replay._fields})

    def replaying(self, earlier: Replay) -> Self:
        """With an earlier run's options, bar those that are given now."""
        options = zip(Replay._fields, self.replay, Replay(), earlier, strict=True)
        taken: dict[str, Any] = {name: before for name, now, default, before in options if now == default}
        return replace(self, **taken)

    def rerun_options(self) -> list[str]:
        """Those that can change a case's result."""
        words = [word for file in self.plugins for word in ("--plugin", file)]
        words += [word for dtype in self.dtypes for word in ("--dtype", dtype)]
        words += [word for op in self.ops for word in ("--op", op)]
        words += [word for dim in self.dims for word in ("--dim", dim)]
        for name in ("seed", "tolerance", "reference", "timeout", "repeat", "inputs"):
            if getattr(self, name) != getattr(Request, name):
                words += [f"--{name}", str(getattr(self, name))]
        return words
