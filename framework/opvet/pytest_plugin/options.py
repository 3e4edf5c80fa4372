"""pytest's options as opvet's request."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from opvet.runner.request import Request

# Each is --opvet-NAME. A repeated one fills the request's field of that name in the plural.
_REPEATED = ("backend", "plugin", "case", "dtype", "op", "dim")
_SINGLE = (
    *("seed", "tolerance", "reference", "jobs", "timeout", "repeat", "in_process", "scheduler"),
    *("known", "update_known", "last_failed", "shard", "min_checked"),
)


def request_of(config: pytest.Config, **others: Any) -> "Request":
    from opvet.runner.request import Request

    given = {name: getattr(config.option, f"opvet_{name}") for name in _SINGLE}
    given |= {f"{name}s": getattr(config.option, f"opvet_{name}") for name in _REPEATED}
    return Request.of(**given | others)


def is_named(path: Path, session: pytest.Session) -> bool:
    """pytest 9 forgets a file on the command line if its folder is there too."""
    folder, words = session.config.invocation_params.dir, session.config.args
    return session.isinitpath(path) or any(os.path.abspath(folder / word) == str(path) for word in words)


def filters_of(config: pytest.Config) -> dict[str, Any]:
    """pytest's options and opvet's, bar the shard, that may leave some of a suite's cases out."""
    own = {name: getattr(config.option, name, None) for name in ("keyword", "markexpr", "deselect", "lf", "stepwise")}
    own["nodes"] = [argument for argument in config.args if "::" in argument]
    return request_of(config).filters | {name: value for name, value in own.items() if value}
