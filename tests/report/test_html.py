"""The page, driven in headless Chromium."""

import shutil

import pytest

from opvet.core.result import Input, Mismatch
from opvet.report.html import data
from programs import require
from report_rig import HOSTILE, result, write_reports

FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync"
SHOWN = HOSTILE.replace("\x1b", r"\x1b").replace("\x00", r"\x00")


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("google-chrome", "chromium", "chromium-browser"))), None)
    require(path, "Chromium is not on PATH")

    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS.split())


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report. The page may neither fail nor fetch anything."""
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))

    def open_report(results, address="", environment=None, **options):
        page.goto(write_reports(results, environment, html=tmp_path / "r.html", **options).as_uri() + address)
        return page

    yield open_report
    page.close()
    assert problems == []


def case(k, dtype="float32", status="pass", backend="mine", op="MatMul", **fields):
    name = f"kernels/{op.lower()}-of-a-rather-long-name[m33-k{k}-n61-{dtype}]"
    inputs = Input("A", dtype, (33, k)), Input("axes", "int64", (2,), "given", (0, -1))
    fields = {"used": 0.1, "inputs": inputs, "rerun": f"opvet run --case '{name}' -b {backend}", **fields}
    if status == "fail":
        fields |= {"used": 9.0, "mismatch": Mismatch("Y", (2, 61, 1), 1, (0, 1, 0), 1.0, 2.0, 0.1, ((0, 1.0), (0, 0)))}
    return result(id=name, status=status, dtype=dtype, backend=backend, op=op, **fields)


RESULTS = [
    *(
        case(k, dtype, "fail" if k % 32 else "pass")
        for k in (32, 33, 64, 70, 96, 150, 160)
        for dtype in ("float16", "bfloat16")
    ),
    *(case(k, op="Relu") for k in range(150)),
    case(1, op="Conv", status="crash", message="the worker was killed by SIGSEGV"),
    case(2, op="Conv", status="unsupported"),
    case(1, op="Exp", used=0.9997, seconds=9, backend_seconds=0.001),
    case(2, op="Exp", seconds=0.5, backend_seconds=0.25),
    case(3, op="Exp", status="unsupported"),
]


def texts(page, css):
    return page.locator(css).all_text_contents()


def count(page):
    return int(page.text_content("#count").split()[0])


def test_it_opens_on_the_causes_and_each_leads_to_its_cases(visit):
    page = visit(RESULTS)
    assert page.text_content("#headline") == "7 of 169 results are bad, from 2 causes"
    crash, wrong = texts(page, ".cause h2")
    assert crash.startswith("1 × Conv: SIGSEGV")
    assert wrong == "6 × MatMul: wrong values, only when k is not a multiple of 32"
    page.click(".cause h2 >> text=MatMul")
    page.wait_for_selector("#list summary")
    assert (count(page), len(texts(page, "#list .id")), texts(page, "#statuses button")) == (6, 6, ["6 fail"])


@pytest.mark.parametrize(
    ("statuses", "options", "tone", "words"),
    [
        (["pass"], {}, "pass", "1 of 1 result passed"),
        (["pass", *["unsupported"] * 160], {}, "partial", "1 of 161 results passed, 160 not checked"),
        (["pass", "inconclusive", "xfail"], {}, "partial", "1 not checked, 1 known to fail"),
        (["pass"], {"is_complete": False}, "partial", "incomplete: "),
        (["pass"], {"environment": {"shard": "1/4"}}, "partial", "shard 1/4 only: "),
        (["unsupported"], {}, "bad", "nothing was checked"),
        ([], {}, "bad", "nothing was checked"),
    ],
)
def test_the_headline_is_green_only_for_a_whole_run_of_passes(visit, statuses, options, tone, words):
    page = visit([case(k, status=status) for k, status in enumerate(statuses)], **options)
    assert (page.get_attribute("#headline", "class"), words in page.title()) == (tone, True)


def test_the_address_holds_all_that_is_chosen_through_reload_and_back(visit):
    page = visit(RESULTS)

    def seen():
        controls = [page.input_value(f"#{name}") for name in ("search", "op", "order")]
        lists = texts(page, "#statuses [aria-pressed=true]"), page.locator("#list .id:visible").all_text_contents()
        return page.url, controls, count(page), *lists, page.locator("details[open]:visible").count()

    steps = [seen()]
    for act in (
        lambda: page.select_option("#op", "MatMul"),
        lambda: page.locator("#search").press_sequentially("bf16"),
        lambda: page.click("#statuses button.bad"),
        lambda: page.select_option("#order", "id"),
        lambda: page.click("#list summary >> nth=1"),
    ):
        act()
        steps.append(seen())
    assert [step[2] for step in steps] == [169, 14, 7, 3, 3, 3]
    assert steps[-1][-1] == 1
    page.reload()
    assert seen() == steps.pop()
    while steps:
        page.evaluate("new Promise(done => { addEventListener('hashchange', done, {once: true}); history.back(); })")
        assert seen() == steps.pop()


def test_the_keyboard_reaches_the_search_and_a_case(visit):
    page = visit(RESULTS, "#view=cases")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "search"
    page.focus("#more")
    page.keyboard.press("/")
    page.keyboard.type("kernels/conv k1-")
    assert (page.input_value("#search"), count(page)) == ("kernels/conv k1-", 1)
    page.focus("#list summary")
    for is_open in (1, 0):
        page.keyboard.press("Enter")
        assert page.locator("details[open]").count() == is_open


@pytest.mark.parametrize(("word", "dtype"), [("bf16", "bfloat16"), ("float16", "float16"), ("FP16", "float16")])
def test_search_tells_types_apart_by_any_of_their_names(visit, word, dtype):
    ids = texts(visit(RESULTS, f"#search={word}"), "#list .id")
    assert [name.endswith(f"-{dtype}]") for name in ids] == [True] * 7


def test_a_pass_shows_its_inputs_its_command_and_the_backend_s_time(visit):
    page = visit(RESULTS, "#op=Exp&order=seconds")
    assert (texts(page, ".time"), texts(page, ".used")[:2]) == (["250 ms", "1 ms", ""], ["10%", "99.97%"])
    page.click("#list summary")
    assert "A: float32[33, 2]\naxes: int64[2] = 0, -1" in texts(page, ".about dd")
    assert texts(page, ".about pre") == [RESULTS[-2].rerun]


def test_the_heat_map_has_axes_and_a_legend(visit):
    page = visit(RESULTS, "#status=fail")
    page.click("#list summary")
    assert (texts(page, ".across span"), texts(page, ".down span")) == (["0", "axis 1", "60"], ["[0]", "[1]"])
    assert texts(page, ".legend span") == ["none", "a few", "half", "all"]
    alphas = page.evaluate("[...document.querySelector('canvas').getContext('2d').getImageData(0, 0, 2, 1).data]")[3::4]
    assert alphas == [0, 255]


def test_cells_show_partial_support_and_follow_the_filter(visit):
    page = visit(RESULTS, "#view=operators")
    assert texts(page, "#matrix a") == ["1 bad", "3 bad", "3 bad", "2 of 3", "150"]
    page.fill("#search", "k33")
    assert texts(page, "#matrix a") == ["1 bad", "1 bad", "1"]


def test_several_backends_have_totals_and_share_a_row(visit):
    statuses = {"mine": ["pass", "fail", "unsupported"], "theirs": ["pass", "pass", "unsupported"]}
    results = [case(k, status=s, backend=name) for name, own in statuses.items() for k, s in enumerate(own)]
    page = visit(results, "#view=cases")
    assert texts(page, "#totals tr:nth-child(2) > *") == ["mine", "1", "1", "1", "66.6%"]
    assert len(texts(page, "#list .id")) == 3
    page.check("#differ")
    assert (texts(page, "#list .id"), texts(page, "#list .status")) == ([results[1].id], ["fail", "pass"])


@pytest.mark.parametrize("view", ["causes", "cases", "operators", "environment"])
def test_it_reads_on_a_phone(visit, view):
    other = [each._replace(backend="another:device=1,precision=bf16") for each in RESULTS]
    page = visit([*RESULTS, *other], f"#view={view}&open={RESULTS[2].id}")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    if view == "cases":
        box = page.locator("#list .id").first.bounding_box()
        assert (box["width"] > 300, box["height"] < 40) == (True, True)


def test_text_stays_text(visit):
    fields = dict.fromkeys(("id", "op", "dtype", "backend", "message", "location", "rerun"), HOSTILE + "$&")
    fields |= {"detail": "<!--<script>", "attrs": {HOSTILE: HOSTILE}, "inputs": (Input(HOSTILE, HOSTILE, (1,)),)}
    wrong = Mismatch(HOSTILE, (1, 2), 1, (0, 1), 1.0, 2.0, 0.1, ((0.0, 1.0),))
    environment = {"backends": {HOSTILE: {HOSTILE: HOSTILE}}, "filters": {"keyword": HOSTILE}}
    page = visit([result(mismatch=wrong, tags=(HOSTILE,), **fields), case(1)], environment=environment)
    page.click(".cause .id")
    page.wait_for_selector("details[open]")
    page.reload()
    assert texts(page, ".about p, .about pre") == [f"{SHOWN}$&", "<!--<script>", f"{SHOWN}$&"]
    for address in ("view=operators", "search=<img src=x>&op=<img>&order=constructor&open=%&shown=x&status=<img>"):
        page.evaluate("address => { location.hash = address; draw(); }", address)
        assert (page.locator("img").count(), page.title().startswith("opvet: 1 of 2")) == (0, True)


def test_a_long_run_is_listed_a_page_at_a_time_and_counted_whole(visit, monkeypatch):
    monkeypatch.setitem(data.LISTED, "other", 120)
    page = visit(RESULTS[14:-4], "#view=cases")
    assert page.text_content("#count") == "151 of 151 results; 30 are counted, but not listed or searched"
    assert (len(texts(page, "#list .id")), texts(page, "#list .status")[0]) == (100, "crash")
    page.click("#more")
    assert len(texts(page, "#list .id")) == 121
