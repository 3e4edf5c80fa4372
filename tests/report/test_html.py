"""The page, in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from opvet.core.result import Mismatch
from opvet.report import html as html_report
from report_rig import HOSTILE, result, write_reports

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync"
# Acts as a user would, and leaves what it saw in the page.
VISIT = """<script nonce="page">
const seen = {}, all = (css) => [...document.querySelectorAll(css)];
const texts = (css) => all(css).map((n) => n.textContent);
const set = (id, value, event) => { $(id).value = value; $(id).dispatchEvent(new Event(event)); };
const look = (name) => { seen[name] = { count: $("count").textContent, ids: texts("#list .id") }; };
look("first");
seen.open = texts("details[open] p, details[open] pre");
seen.heat = [...all("canvas")[0].getContext("2d").getImageData(0, 0, 2, 1).data].filter((_, i) => i % 4 === 3);
seen.matrix = texts("#matrix button");
seen.histogram = texts("#histogram > div");
$("more").click(); look("more");
all("#matrix button.xfail")[0].click(); look("cell");
$("clear").click(); set("search", "N1999 relu", "input"); look("search");
$("clear").click(); all("#statuses button.pass")[0].click(); set("order", "used", "change"); look("passes");
seen.injected = all("img").length; seen.title = document.title;
seen.requests = performance.getEntriesByType("resource").length;
document.body.textContent = JSON.stringify(seen);
</script>"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("Chromium is not on PATH")
    folder = tmp_path_factory.mktemp("html")
    wrong = Mismatch(HOSTILE, (1, 2), 1, (0, 1), 1.0, 2.0, 0.1, ((0.0, 1.0),))
    results = [result(f"n{n}", "pass", op="Relu", used=n / 40_000) for n in range(20_000)]
    results += [
        result("bad", message=HOSTILE, detail="<!--<script>", rerun="opvet run 'a'", mismatch=wrong, used=float("inf")),
        result(HOSTILE, "xfail", op=HOSTILE, backend=HOSTILE, dtype=HOSTILE, used=None),
    ]
    page = write_reports(results, {"backends": {HOSTILE: {HOSTILE: HOSTILE}}}, html=folder / "r.html")
    assert page.stat().st_size < 2_000_000
    page.write_text(page.read_text("utf-8").replace("</body>", f"{VISIT}</body>"), "utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [CHROMIUM, *FLAGS.split(), *as_root, f"--user-data-dir={folder / 'profile'}", "--dump-dom", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r"<body[^>]*>(\{.*\})\s*</body>", shown, re.DOTALL)[1]))


def test_the_failure_comes_first_with_its_evidence(seen):
    assert (seen["first"]["count"], seen["first"]["ids"][0]) == ("20,002 of 20,002", "s/t[bad]")
    assert seen["open"][1:] == ["<!--<script>", "opvet run 'a'"]
    assert seen["heat"] == [0, 255]
    assert sorted(seen["matrix"]) == ["1", "1/1", "20000"]
    assert seen["histogram"][-2:] == ["≤100%", "1>100%"]


def test_only_a_page_of_results_is_drawn_at_a_time(seen):
    assert (len(seen["first"]["ids"]), len(seen["more"]["ids"])) == (100, 200)


def test_filters_search_and_order(seen):
    assert seen["cell"]["count"] == "1 of 20,002"
    assert sorted(seen["search"]["ids"]) == [f"s/t[n1999{digit}]" for digit in (*range(10), "")]
    assert seen["passes"]["count"] == "20,000 of 20,002"
    assert seen["passes"]["ids"][0].startswith("s/t[n1999")


def test_text_stays_text_and_nothing_is_fetched(seen):
    assert seen["open"][0] == HOSTILE.replace("\x1b", r"\x1b").replace("\x00", r"\x00")
    assert (seen["injected"], seen["title"], seen["requests"]) == (0, "opvet: 1 bad of 20,002", 0)


def test_passes_beyond_the_limit_are_counted_and_never_crowd_out_a_failure(tmp_path, monkeypatch):
    monkeypatch.setitem(html_report.LISTED, "other", 2)
    page = write_reports([*(result(n, "pass") for n in range(5)), result("bad")], html=tmp_path / "r.html")
    data = json.loads(re.search(r'application/json">(.*?)</script>', page.read_text("utf-8"), re.DOTALL)[1])
    assert [row[0] for row in data["rows"]] == ["s/t[0]", "s/t[1]", "s/t[bad]"]
    assert data["cells"][0][3][:2] == [5, 1]
