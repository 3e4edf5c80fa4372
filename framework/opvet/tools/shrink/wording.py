"""How a shrunk failure is described, in its files and in the terminal."""

import dataclasses
from pathlib import Path

import oslex

from opvet.runner.request import Request
from opvet.tools.shrink.search import Failure
from opvet.tools.shrink.trials import Trials


def remarks(trials: Trials, failure: Failure, tries: int) -> list[str]:
    facts = ", ".join(f"{key} {value}" for key, value in trials.facts.items())
    lines = [f"{failure.case.specimen} on {trials.label}" + (f" ({facts})" if facts else "")]
    lines.append(f"{failure.result.status}: {failure.result.message}")
    return lines + ["It does not fail every time."] * (tries > 1)


def repeats_for(tries: int) -> int:
    """Enough runs that an intermittent failure all but surely shows."""
    return 1 if tries == 1 else 5 * tries


def rerun_command(trials: Trials, file: Path, failure: Failure, tries: int) -> str:
    timeout = trials.patience(failure.case.job) if failure.result.status == "timeout" else Request.timeout
    # The file states its own values, types and tolerances.
    request = Request(plugins=trials.request.plugins, reference=trials.request.reference)
    options = dataclasses.replace(request, timeout=timeout, repeat=repeats_for(tries)).rerun_options()
    return oslex.join(["opvet", "run", str(file), "-b", trials.label, *options])
