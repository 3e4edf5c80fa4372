"""JSON, JUnit and CSV, and reading JSON back."""

import csv
import itertools
import json
import math
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from opvet.core.errors import UsageError
from opvet.core.result import STATUSES, Input, Mismatch
from opvet.core.timing import Timing
from opvet.report import json_stream
from opvet.report.json_report import from_record
from opvet.report.outputs import ReportFiles
from opvet.report.stored import read_report
from report_rig import HOSTILE, result, write_reports

SAMPLE = Path(__file__).parent / "data" / "format-1.json"
TIMING = Timing(2e-3, 1e-3, 3e-3, 5e-4, 9, 4_000_000, 1_000_000)


def refuse(word):
    raise AssertionError(f"{word} is not JSON")


def test_json_is_strict_and_reads_back_exactly(tmp_path):
    results = [
        result("a", message=HOSTILE + "\ud800", used=math.inf, notes=("n",), timing=TIMING),
        result(
            "i",
            inputs=(
                Input("A", "uint64", (1,), "given", (2**64 - 1,), True),
                Input("B", "float32", (), "", (math.inf,)),
            ),
        ),
        result("b", mismatch=Mismatch("Y", (2,), 1, (0,), 2**63 - 1, 2**63 - 2, 0.0, ((1.0, 0.0),))),
        result("c", mismatch=Mismatch("Y", (), 1, (), -math.inf, 1.5, math.inf, ((1.0,),))),
    ]
    path = write_reports(results, json=tmp_path / "new" / "r.json")
    report = json.loads(path.read_text(), parse_constant=refuse)
    assert (report["format"], report["summary"]) == (1, {**dict.fromkeys(STATUSES, 0), "fail": 4})
    assert [each._replace(cause="") for each in read_report(path).results] == results
    assert list(path.parent.iterdir()) == [path]


def test_tensor_attributes_become_plain(tmp_path):
    path = write_reports([result(attrs={"value": np.array([np.nan], np.float16)})], json=tmp_path / "r.json")
    assert next(read_report(path).results).attrs == {"value": {"dtype": "float16", "shape": [1], "values": ["nan"]}}


def test_a_stored_format_1_report_opens_whole(tmp_path):
    """The sample is never written again: later releases must read it as it is."""
    stored, report = json.loads(SAMPLE.read_text()), read_report(SAMPLE)
    again = json.loads(write_reports(report.results, report.environment, json=tmp_path / "r.json").read_text())
    assert (again["environment"], again["summary"]) == (stored["environment"], {**stored["summary"], "inconclusive": 0})
    assert all(old.items() <= new.items() for old, new in zip(stored["results"], again["results"], strict=True))
    assert all(stored["summary"].values())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_was_saved_again_or_has_new_keys_reads_the_same(tmp_path, encoding):
    stored = json.loads(SAMPLE.read_text())
    for record in stored["results"]:
        (record["mismatch"] or record)["from_a_later_release"] = 1
    (tmp_path / "r.json").write_text(json.dumps(stored, indent=2, sort_keys=True), encoding, newline="\r\n")
    assert list(read_report(tmp_path / "r.json").results) == list(read_report(SAMPLE).results)


@pytest.mark.parametrize("piece", [1, 7, 1 << 20])
def test_neither_the_order_of_keys_nor_where_the_pieces_end_matters(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(json_stream, "_PIECE", piece)
    stored = json.loads(SAMPLE.read_text())
    stored["results"] = stored["results"][1:3]
    stored["results"][0]["mismatch"]["got"] = 2**64 - 1
    for keys in itertools.permutations(["format", "environment", "results"]):
        content = {"later": -1.25e-30, **{key: stored[key] for key in keys}}
        (tmp_path / "r.json").write_text(json.dumps(content, separators=",:", ensure_ascii=False), "utf-8")
        report = read_report(tmp_path / "r.json")
        assert report.environment == stored["environment"]
        assert list(report.results) == list(map(from_record, stored["results"]))


def test_only_a_journal_s_last_line_may_be_cut(tmp_path):
    path, line = tmp_path / "r.jsonl", json.dumps(json.loads(SAMPLE.read_text())["results"][1])
    for length in range(0, len(line), 7):
        path.write_text(f'{{"format": 1}}\n{line}\n{line[:length]}')
        assert len(list(read_report(path).results)) == 1
    path.write_bytes(f'{{"format": 1}}\n{line}\n'.encode() + b'{"id\xff\0\0')
    assert len(list(read_report(path).results)) == 1
    path.write_text(f'{{"format": 1}}\n{line[:10]}\n{line}\n')
    with pytest.raises(UsageError, match=r"r\.jsonl:2: not valid JSON"):
        list(read_report(path).results)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text[:-20], r"r.json:\d+: not valid JSON"),
        (lambda text: "[]", "not a report"),
        (lambda text: '{"a":' + "[" * 100_000, "r.json:1: not valid JSON"),
        (lambda text: text.replace("0.04167", "1e400"), "r.json:221: .* not a finite number"),
        (lambda text: text.replace("6.010000106471125e-07,", '"inf",'), "r.json:221: .* not a finite number"),
        (lambda text: text.replace("[[0.0, 1.0]", "[[NaN, 1.0]"), 'r.json:222: .*"error_map"'),
        (lambda text: text.replace('"attrs": {}', '"attrs": {"a": ' + "[" * 600 + "]" * 600 + "}"), "levels deep"),
        (lambda text: text.replace('"seed": 0', '"seed": ' + "[" * 600 + "]" * 600), 'r.json:3: its "environment"'),
        (lambda text: text.replace('"seed": 0', '"shard": "3/2"'), 'r.json:3: its "environment"'),
        (lambda text: text.replace('"complete": true', '"complete": "false"'), 'r.json:3: its "environment"'),
        (lambda text: text + text, "r.json:231: not valid JSON: Extra data"),
        (
            lambda text: text.replace('"results": [', '"results": [], "results": ['),
            'r.json:220: "results" is given twice',
        ),
        (lambda text: text.replace('"results"', '"r"'), 'no list of "results"'),
        (lambda text: text.replace('"status": "crash",', '"status": "crash"'), "r.json:225: not valid JSON"),
        (lambda text: text.replace('""},', '""}', 1), "r.json:222: not valid JSON: Expecting ','"),
        (lambda text: text.replace("SIGKILL", "\udce9"), "r.json:225: not valid UTF-8"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "upgrade opvet"),
        (lambda text: text.replace('"status": "pass"', '"status": "ok"'), '"status"'),
        (lambda text: text.replace('"backend": ', '"b": '), 'r.json:221: a result needs "backend"'),
        (lambda text: text.replace('"notes": []', '"notes": 3'), '"notes"'),
        (lambda text: text.replace('"worst"', '"w"'), "not as opvet writes it"),
    ],
)
@pytest.mark.parametrize("piece", [50, 1 << 20])
def test_a_damaged_report_is_refused_with_the_line_and_cause(tmp_path, monkeypatch, piece, change, message):
    monkeypatch.setattr(json_stream, "_PIECE", piece)
    (tmp_path / "r.json").write_text(change(SAMPLE.read_text()), "utf-8", "surrogateescape")
    with pytest.raises(UsageError, match=message):
        list(read_report(tmp_path / "r.json").results)


def test_junit_counts_every_status_and_keeps_text_as_text(tmp_path):
    results = [result(s, s, message=HOSTILE, backend="<b>", location="a.yaml:3", rerun="opvet run") for s in STATUSES]
    suite = ElementTree.parse(write_reports(results, junit=tmp_path / "r.xml")).getroot()[0]
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["9", "2", "3", "3"]
    cases = suite.findall("testcase")
    assert [[child.tag for child in case] for case in cases] == [
        [], ["failure"], ["error"], ["error"], ["error"], ["skipped"], ["skipped"], ["failure"], ["skipped"],
    ]  # fmt: skip
    assert cases[1][0].get("message") == HOSTILE.replace("\x1b", r"\x1b").replace("\x00", r"\x00")
    assert (cases[1].get("classname"), cases[1].get("line")) == ("<b>.s", "3")
    assert cases[1][0].text.endswith("rerun: opvet run")


def test_csv_has_rates_and_no_formulas(tmp_path):
    names = ["=1+1", "+a", "-a", "@a", " =a", "\t=a", "\r=a", "a;=b"]
    results = [result(status="pass", timing=TIMING), *(result(id=name, backend=name, op=name) for name in names)]
    with write_reports(results, csv=tmp_path / "r.csv").open(newline="") as file:
        timed, *others = csv.DictReader(file)
    assert [timed[key] for key in ("id", "median_s", "gflop_per_s", "gb_per_s")] == ["s/t[a]", "0.002", "2", "0.5"]
    assert [row["median_s"] for row in others] == [""] * len(names)
    cells = [cell for row in others for text in row.values() for cell in text.replace("\t", ";").split(";")]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_a_report_never_replaces_a_suite_or_another_report(tmp_path):
    (tmp_path / "a.yaml").write_text("tests: []")
    for paths in ({"json": tmp_path / "a.yaml"}, {"json": tmp_path}, {"json": tmp_path / "r", "html": tmp_path / "r"}):
        with pytest.raises(UsageError):
            ReportFiles(**paths)
