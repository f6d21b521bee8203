"""docs/operators.md is generated from the catalogue."""

import sys

from support.commands import ROOT, run


def test_the_list_in_the_docs_is_current():
    listed = run([sys.executable, "tools/operator_list.py"], ROOT).stdout
    assert listed == (ROOT / "docs/operators.md").read_text(encoding="utf-8")
