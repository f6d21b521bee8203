"""Where a case works on a kernel whose constraints are unknown, every output says so."""

import csv
import io
import json

import pytest
from support.records import case, run_of

from npucompat.analysis.compare import compare
from npucompat.analysis.grid import Grid
from npucompat.report import show
from npucompat.report.check import documents, text
from npucompat.report.formats import FORMATS

CASES = (
    case("sin/functional/float32/a", "emulated"),
    case("cos/functional/float32/a", "emulated", unconstrained=True),
    case("cos/functional/float32/b", "emulated", unconstrained=True),
    case("tan/functional/float32/a", "error", unconstrained=True),
)
OLD, NEW = (run_of(name, *CASES, evidence="dry", loaded={"cann_constraints": "9.0.0"}) for name in ("2.9.0", "2.10.0"))
GRID = Grid([NEW])


@pytest.mark.parametrize("name", ["text", "md", "json", "html"])
def test_a_grid_names_the_operators(name):
    written = FORMATS[name](GRID, None)
    assert "for a kernel in 1 of the operators, such as cos." in written


def test_a_cell_counts_the_cases():
    rows = csv.DictReader(io.StringIO(FORMATS["csv"](GRID, None)))
    assert {row["op"]: row["unconstrained"] for row in rows} == {"sin": "0", "cos": "2", "tan": "0"}
    cells = json.loads(FORMATS["json"](GRID, None))["columns"][0]["cells"]
    assert {cell["op"]: cell["unconstrained"] for cell in cells if "unconstrained" in cell} == {"cos": 2}
    assert "no known constraints in 2" in FORMATS["md"](GRID, None)
    assert "CANN may refuse 2 of the cases that work here" in show.as_text(GRID, ["cos"], [], 200)
    assert "CANN may refuse 2" not in show.as_text(GRID, ["sin"], [], 200)


def test_check_lists_the_operators_and_keeps_its_verdict():
    found = compare(OLD, NEW, dry_suffices=True)
    assert found.exit_code == 0
    assert "Operators on a kernel with no known constraints (1): cos" in text.as_text(found, 120, 40)
    assert "Operators on a kernel with no known constraints (1)" in documents.as_markdown(found)
    assert json.loads(documents.as_json(found))["unconstrained"] == [one.id for one in CASES[1:3]]
