"""The page's search, which must answer as `show` does."""

import random
import re
from pathlib import Path

import msgspec
import pytest
from support.queries import KERNELS, QUERIES
from support.records import case, run_of

from npucompat.analysis.grid import Grid
from npucompat.analysis.search.index import for_the_page, index_of
from npucompat.analysis.search.lookup import look_up
from npucompat.report import phrases, site
from npucompat.suite import catalogue

OPERATORS = catalogue.operators()


@pytest.fixture(scope="module")
def grid():
    kernels = {op: tuple(kernel for kernel, ops in KERNELS.items() if op in ops) for op in OPERATORS}
    return Grid([run_of("2.9.0", *(case(f"{op}/functional/float32/4", kernels=kernels[op]) for op in OPERATORS))])


@pytest.fixture(scope="module")
def on_the_page(browser, grid):
    operators = [{"name": op, "family": OPERATORS[op].family} for op in grid.outcomes]
    data = msgspec.json.encode({"search": for_the_page(grid, phrases.table("family")), "operators": operators})
    page = browser.new_page()
    script = Path(site.__file__).with_name("search.js").read_text(encoding="utf-8")
    page.add_script_tag(content=f"const data = {data.decode()};\n{script}")
    return lambda *queries: page.evaluate("(queries) => queries.map((query) => lookUp(query))", list(queries))


def test_the_page_and_show_give_the_same_answers(grid, on_the_page):
    pieces, rng = re.findall(r"\w+|\W", " ".join(QUERIES)), random.Random(0)
    queries = [*QUERIES, *("".join(rng.choices(pieces, k=rng.randint(1, 12))) for _ in range(200))]
    index = index_of(grid)
    for query, found in zip(queries, on_the_page(*queries), strict=True):
        wanted = [named._asdict() for named in look_up(query, index)]
        # A part of a name gives rows to browse, in place of "not tested".
        assert found["names"] == [one for one in wanted if one["ops"] or one in found["names"] or not found["related"]]


def test_a_part_of_a_name_or_a_family_gives_rows_but_no_answer(on_the_page):
    pool, losses, chinese, lshift, listed = on_the_page("pool", "loss", "池化", "lshift", "gelu, nms, activations")
    assert not (pool["names"] or losses["names"] or chinese["names"])
    assert "max_pool2d" in pool["related"] and "max_pool2d" in chinese["related"] and "kl_div" in losses["related"]
    assert lshift["related"] == ["ilshift"]
    assert [one["typed"] for one in listed["names"]] == ["gelu", "nms"] and "silu" in listed["related"]
