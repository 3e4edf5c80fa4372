"""Results as one web page that needs nothing else. They are data in it, which a script shows as text."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2

from opvet.core.result import BAD_STATUSES, UNCHECKED_STATUSES, Result
from opvet.report.environment import flattened
from opvet.report.escaping import printable
from opvet.report.html.data import page_data
from opvet.report.summary import Summary
from opvet.suite.files import replacing


def write(path: Path, environment: Mapping[str, Any], summary: Summary, results: Iterable[Result]) -> None:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    headline, tone = _headline(environment, summary)
    page = templates.get_template("page.html").generate(
        facts=[(printable(name), printable(value)) for name, value in flattened(environment)],
        headline=headline,
        tone=tone,
        warnings=list(map(printable, _warnings(environment, summary))),
        data=(piece.replace("<", "\\u003c") for piece in page_data(results, summary.causes.found)),
    )
    with replacing(path) as file:
        file.writelines(page)


def _headline(environment: Mapping[str, Any], summary: Summary) -> tuple[str, str]:
    """Its words and its colour. It is green only for a whole run in which every result is a pass."""
    counts, causes = summary.counts, len(summary.causes.found)
    total, bad = counts.total(), sum(counts[status] for status in BAD_STATUSES)
    unchecked = sum(counts[status] for status in UNCHECKED_STATUSES)
    if bad:
        text = (
            f"{bad:,} of {total:,} results {'is' if bad == 1 else 'are'} bad, from {causes:,} cause{'s' * (causes > 1)}"
        )
    elif unchecked == total:
        text = "nothing was checked"
    else:
        text = f"{counts['pass']:,} of {total:,} result{'s' * (total > 1)} passed"
        text += f", {unchecked:,} not checked" * (unchecked > 0) + f", {counts['xfail']:,} known to fail" * (
            counts["xfail"] > 0
        )
    if not environment.get("complete", True):
        text = f"incomplete: {text}"
    elif environment.get("shard", "1/1") != "1/1":
        text = f"shard {environment['shard']} only: {text}"
    is_clean = counts["pass"] == total and text[0].isdecimal()
    return text, "bad" if summary.coverage.exit_code() else "pass" if is_clean else "partial"


def _warnings(environment: Mapping[str, Any], summary: Summary) -> list[str]:
    warnings = ["the run stopped early, or a part of it is missing"] * (not environment.get("complete", True))
    if filters := environment.get("filters"):
        warnings.append("only some cases were selected: " + "; ".join(f"{k} {v[:200]}" for k, v in flattened(filters)))
    return [*warnings, *filter(None, [summary.coverage.share()]), *summary.coverage.complaints()]
