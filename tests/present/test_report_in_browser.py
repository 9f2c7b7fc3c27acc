"""The report, as Chromium shows it on a phone, on a desktop and in print."""

import os
import shutil
from base64 import b64encode
from pathlib import Path

import modelled_machine as model
import modelled_server
import pytest

from membench.storage.files import save
from membench.survey.machines import read_machines
from membench.survey.reporting import machines_page

pytestmark = pytest.mark.slow
MARKUP = '<script>document.title="ran"</script><img src=x onerror=alert(1)> $x^$ {{7*7}}'
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
LAYOUT_FAULTS = Path(__file__).with_name("page_layout.js").read_text()
LABEL_FAULTS = Path(__file__).with_name("figure_labels.js").read_text()
A4_INSIDE_MARGINS = 703  # pixels
OPEN_TABLES = "document.querySelectorAll('details').forEach(details => details.open = true)"


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    """Two machines, with long names, a long table and a wide one."""
    folder = tmp_path_factory.mktemp("report")
    counts = {f"l2_lines_in_{state}": 213_000_000 for state in ("shared", "exclusive", "modified")}
    long = [({"size_bytes": 4096 * (n + 1)}, 213) for n in range(210)]
    wide = [({"case": case, "warnings": "preempted;unstable;late-start"}, 213) for case in ("測定", "x" * 90)]
    frames = [
        model.interleave_write(cpu_model=MARKUP),
        model.samples_of(MARKUP, "ns", long, rounds=1, case=MARKUP, cpu_model=MARKUP),
        model.cross_core_write(cpu_model=MARKUP),
        model.cross_core_write(host="node" * 20),
        model.samples_of("wide", "ns", wide, host="node" * 20, extra_metrics=";".join(counts), **counts),
    ]
    return written_page(frames, folder)


def written_page(frames, folder):
    paths = [str(save(frame, folder / f"{number}.csv")) for number, frame in enumerate(frames)]
    page = machines_page(read_machines(paths))
    assert not page.errors
    (folder / "report.html").write_bytes(page.html)
    return folder / "report.html"


@pytest.fixture(scope="module")
def browser():
    if not os.environ.get("MEMBENCH_REQUIRE_BROWSER"):
        pytest.importorskip("playwright")
        if not CHROMIUM:
            pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM).new_context(offline=True)


@pytest.fixture
def page(browser, page_file):
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(page_file.as_uri())
    yield page
    page.close()
    assert [url for url in requests if not url.startswith("data:")] == [page_file.as_uri()]
    assert not complaints


def test_nothing_is_clipped_on_a_phone_on_a_desktop_or_in_print(page):
    page.evaluate(OPEN_TABLES)
    for media, width in (("screen", 1280), ("print", A4_INSIDE_MARGINS), ("screen", 375)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(LAYOUT_FAULTS) == [], (media, width)

    faults = (
        "details { overflow: auto } .scrolls { width: 60rem } td.n { max-width: 1ch; white-space: normal }"
    )
    page.add_style_tag(content=faults.replace(" }", " !important }"))
    kinds = {fault.partition(":")[0] for fault in page.evaluate(LAYOUT_FAULTS)}
    assert kinds >= {"off the page", "outside its details", "broken"}


def test_a_table_keeps_its_headings_on_a_phone_and_pastes_as_a_table(page):
    page.evaluate(OPEN_TABLES)
    page.set_viewport_size({"width": 375, "height": 700})
    frame = page.locator(".scrolls:has(tr:nth-child(210))")
    frame.evaluate("frame => frame.scrollTo(9999, 2000)")
    heading, cell = (frame.locator(f"tr > {tag}:last-child").first.bounding_box() for tag in ("th", "td"))
    assert heading["y"] == pytest.approx(frame.bounding_box()["y"], abs=1) and cell["y"] < heading["y"]
    assert (heading["x"], heading["width"]) == (cell["x"], cell["width"])
    rows = [row.split("\t") for row in frame.inner_text().strip().splitlines()]
    assert len(rows) == 211 and {len(row) for row in rows} == {len(rows[0])} and "ns" in rows[0]


def test_what_the_reader_sees(page):
    assert page.inner_text("h1") == f"{MARKUP} and Modelled CPU"
    assert page.locator("h2").all_inner_texts() == [
        "Which is faster",
        "Findings",
        "Experiments",
        "Machines",
        "Method",
    ]
    assert page.inner_text("#padding .answer") == "A 128 B"
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("[...document.links].every(link => document.getElementById(link.hash.slice(1)))")

    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    assert page.evaluate("scrollY") > 0
    top = page.get_by_role("link", name="Top").bounding_box()
    page.mouse.click(top["x"] + 2, top["y"] + 2)
    page.wait_for_url("**#top")
    assert page.evaluate("scrollY") == 0


def test_a_dark_screen_gets_a_dark_page_but_print_is_light_and_has_every_row(page):
    paper = "getComputedStyle(document.body).backgroundColor"
    rows_shown = "[...document.querySelectorAll('tbody tr')].map(row => row.checkVisibility())"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) == "rgb(26, 26, 26)"
    assert not all(page.evaluate(rows_shown))
    page.emulate_media(media="print")
    assert page.evaluate(paper) == "rgb(255, 255, 255)"
    assert all(page.evaluate(rows_shown))
    assert page.evaluate("[...document.querySelectorAll('tbody')].some(body => body.rows.length == 210)")


def test_no_label_touches_another_on_8_or_192_cpus(browser, tmp_path):
    runs = {
        "bandwidth": {"case": "copy,copy-stream", "rounds": 1},
        "core-to-core": {"rounds": 1},
        "numa": {"rounds": 6},
        "contention": {"case": "add", "rounds": 6},
        "shared-read": {"size": "512KiB", "rounds": 1},
    }
    frames = [
        modelled_server.samples_of(machine, name, **options)
        for machine in map(modelled_server.server, (8, 192))
        for name, options in runs.items()
    ]
    page = browser.new_page()
    page.goto(written_page(frames, tmp_path).as_uri())
    assert page.locator("#experiments img").count() == 3 * len(runs) - 1  # two matrices have no overlay
    assert page.evaluate(LABEL_FAULTS) == []

    labels = "".join(f'<text x="{x}" y="20">label</text>' for x in (0, 10, 190))
    faulty = f'<svg xmlns="http://www.w3.org/2000/svg" width="200" height="30">{labels}</svg>'
    page.set_content(
        f'<img alt="test" src="data:image/svg+xml;base64,{b64encode(faulty.encode()).decode()}">'
    )
    assert page.evaluate(LABEL_FAULTS) == ["overlap: label and label (test)", "cut off: label (test)"]
    page.close()
