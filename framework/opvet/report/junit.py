"""Results as JUnit XML."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from opvet.core.result import Result, Status
from opvet.report.environment import flattened
from opvet.report.failure_text import failure_text
from opvet.report.summary import Summary
from opvet.suite.files import replacing

_ELEMENTS: dict[Status, str] = {
    **dict.fromkeys(("fail", "xpass"), "failure"),
    **dict.fromkeys(("error", "crash", "timeout"), "error"),
    **dict.fromkeys(("unsupported", "inconclusive", "xfail"), "skipped"),
}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write(path: Path, environment: Mapping[str, Any], summary: Summary, results: Iterable[Result]) -> None:
    counts = summary.counts
    totals = {
        name: sum(counts.get(status, 0) for status, element in _ELEMENTS.items() if element == tag)
        for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped"))
    }
    numbers = " ".join(f'{name}="{count}"' for name, count in {"tests": sum(counts.values()), **totals}.items())
    properties = ElementTree.Element("properties")
    for name, value in flattened(environment):
        ElementTree.SubElement(properties, "property", name=name, value=value)
    # One test case at a time, since a run may have a million.
    with replacing(path) as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n')
        file.write(f'<testsuites {numbers}>\n<testsuite name="opvet" {numbers}>\n')
        file.write(_serialised(properties))
        file.writelines(_serialised(_test_case(result)) for result in results)
        file.write("</testsuite>\n</testsuites>\n")


def _test_case(result: Result) -> ElementTree.Element:
    file, _, line = result.location.rpartition(":")
    case = ElementTree.Element(
        "testcase", classname=f"{result.backend}.{result.suite}", name=result.id, time=f"{result.seconds:.6f}"
    )
    if line.isdecimal():
        case.attrib |= {"file": file, "line": line}
    if result.status in _ELEMENTS:
        outcome = ElementTree.SubElement(case, _ELEMENTS[result.status], type=result.status, message=result.message)
        outcome.text = failure_text(result) if result.is_bad else None
    if result.notes:
        ElementTree.SubElement(case, "system-out").text = "\n".join(result.notes)
    return case


def _serialised(element: ElementTree.Element) -> str:
    text = ElementTree.tostring(element, encoding="unicode")
    return _NOT_IN_XML.sub(lambda match: ascii(match.group())[1:-1], text) + "\n"
