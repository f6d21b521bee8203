"""All that the page says of the shipped matrix, against its cases. The README's first command makes the results."""

import os

import pytest
from support.commands import ROOT
from support.truth import check_comparisons, check_conditions

from npucompat.analysis.grid import Grid
from npucompat.analysis.merge import merge
from npucompat.results.files import read_runs

RESULTS = ROOT / os.environ.get("NPUCOMPAT_TEST_RESULTS", "npucompat-results")


@pytest.mark.skipif(not any(RESULTS.glob("*.result.json")), reason="`nox -s matrix` has not run in this checkout")
def test_every_condition_and_every_line_of_every_comparison_is_true():
    grid = Grid(merge(list(read_runs([RESULTS]))))
    conditions, lines = check_conditions(grid), check_comparisons(grid)
    print(f"{conditions} conditions and {lines} lines in {len(grid.columns)} columns")
    assert conditions or lines
