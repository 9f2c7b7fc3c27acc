"""The reference results, and the notebooks that explain them."""

import json
import re
import sys
from pathlib import Path

import pandas as pd
import pytest
from places import ROOT

NOTEBOOKS = sorted((ROOT / "experiments").glob("*.ipynb"))
KEPT = [path for path in (ROOT / "results").glob("reference*/**/*") if path.is_file()]

pytestmark = pytest.mark.skipif(not KEPT, reason="needs the checkout's results/")


def test_the_reference_is_small_and_names_no_host_or_path():
    assert sum(path.stat().st_size for path in KEPT) < 2_000_000
    for path in (ROOT / "results/reference").iterdir():
        text = path.read_text()
        assert not re.search(r"/(home|root|tmp|work|Users)\b", text), path
        if path.suffix == ".csv":
            assert set(pd.read_csv(path)["host"]) == {"reference"}
        else:
            assert set(re.findall(r'"host": "([^"]*)"', text)) <= {"reference"}


@pytest.mark.slow
def test_the_notebooks_run_without_the_c_library(program, monkeypatch):
    nbclient = pytest.importorskip("nbclient", reason="needs the notebooks extra")
    from nbformat.v4 import new_code_cell, new_notebook

    monkeypatch.setenv("PYTHONPATH", program[1]["PYTHONPATH"])
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    # One kernel for all, since starting it takes longer than a notebook does.
    cells = [new_code_cell("import membench.native_library\nmembench.native_library.library = None")]
    for path in NOTEBOOKS:
        code = [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]
        cells += [new_code_cell("%reset -f"), *(new_code_cell("".join(cell["source"])) for cell in code)]
    cells.append(new_code_cell("assert 'libmembench' not in open('/proc/self/maps').read()"))
    client = nbclient.NotebookClient(new_notebook(cells=cells), timeout=60)
    outputs = [output for cell in client.execute(cwd=ROOT / "experiments").cells for output in cell.outputs]

    assert len(NOTEBOOKS) == 4
    assert not [output for output in outputs if output.output_type == "stream"]
    figures = sum("image/png" in output.data for output in outputs)
    assert figures == sum(path.read_text().count('"image/png"') for path in NOTEBOOKS) >= 8
