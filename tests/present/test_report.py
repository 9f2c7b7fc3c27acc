"""The report, as a browser shows it."""

import base64
import re
import shutil

import modelled_machine as model
import pandas as pd
import pytest

from membench.storage.files import save
from membench.survey.folder import Outcome
from membench.survey.reporting import Surveyed, report_page

HOSTILE = '<script>document.title="ran"</script><img src=x onerror=alert(1)> $x^$ {{7*7}}'
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    named = {"host": HOSTILE, "cpu_model": HOSTILE}
    samples = {
        "interleave-write": model.interleave_write(**named),
        "core-to-core": model.core_to_core(cpus=8, **named),
        HOSTILE: model.samples_of(
            HOSTILE, "ns", [({"size_bytes": 4096 * (n + 1)}, 5) for n in range(250)], case=HOSTILE, **named
        ),
    }
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_bytes(report_page([Surveyed.of(samples, {"latency": Outcome("failed", HOSTILE)})]))
    return path


def test_labels_stay_text_in_the_page_and_its_figures(page_file):
    text = page_file.read_text()
    figures = [base64.b64decode(data).decode() for data in re.findall(r'svg\+xml;base64,([^"]+)', text)]
    assert len(figures) == 5
    assert not any("<script" in part or "<img src=x" in part for part in (text, *figures))
    assert "first 200 of 250 points" in text


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_in_chromium_offline_on_a_laptop_and_a_phone(page_file):
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        page, requests, complaints = browser.new_context(offline=True).new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(page_file.as_uri())

        assert page.inner_text("h1") == HOSTILE
        assert page.locator("h2").all_inner_texts() == ["Findings", "Experiments", "Machine", "Method"]
        assert page.inner_text("#padding .answer") == "128 B"
        assert page.inner_text("#l1 .answer") == "not resolved here"
        assert HOSTILE in page.inner_text("#l1")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        assert page.evaluate(
            "[...document.links].every(a => document.getElementById(decodeURIComponent(a.hash.slice(1))))"
        )
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        for width in (1366, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert [url for url in requests if not url.startswith("data:")] == [page_file.as_uri()]
        assert not complaints


def test_the_command_needs_no_sidecar_keeps_hosts_apart_and_overwrites_nothing(cli, tmp_path):
    both = pd.concat([model.cross_core_write(), model.cross_core_write(cross=20, host="beta")])
    both.to_csv(tmp_path / "both.csv", sep=";", decimal=",", index=False)
    assert cli("report", "both.csv", "-o", "page.html").returncode == 0
    text = (tmp_path / "page.html").read_text()
    assert re.findall(r"<dd>(\d)\.\d times slower", text) == ["3", "6"]
    assert "No JSON file" in text
    assert cli("report", "both.csv", "-o", "page.html").returncode == 2

    save(model.cross_core_write(host="gamma"), tmp_path / "third.csv")
    crowded = cli("report", "both.csv", "third.csv", "-o", "more.html")
    assert crowded.returncode == 2 and "compare --outliers" in crowded.stderr
    assert "does not end in .html" in cli("report", "third.csv", "-o", "third.csv", "--force").stderr


def test_an_edited_sidecar_costs_only_the_machine_section():
    samples = model.cross_core_write()
    samples.attrs["membench"] = {"machine": {"caches": 3, "kernel": "6.1"}, "notes": 7, "versions": []}
    page = report_page([Surveyed.of({"cross-core-write": samples}, {})]).decode()
    assert "<dt>Kernel</dt><dd>6.1</dd>" in page and "times slower" in page
