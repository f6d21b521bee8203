"""The page, in headless Chromium."""

import pytest
from playwright.sync_api import expect
from support.records import case, run_of

from npucompat.analysis.changes import Kind
from npucompat.analysis.compare import compare
from npucompat.analysis.grid import Grid
from npucompat.analysis.merge import merge
from npucompat.matrix.model import Remark
from npucompat.model.records import Worst
from npucompat.report import phrases
from npucompat.report.site import page as site
from npucompat.suite.catalogue import FAMILIES

MARKUP = "<img src=x onerror=alert(1)></script>"


REFUSED = {"status": "unsupported", "documented": True, "detail": "aclnnSin: self is float64"}
WRONG = {
    "status": "fail",
    "check": "values",
    "detail": MARKUP,
    "kernels": ("aclnnGelu",),
    "function": "torch._C._nn.gelu",
    "worst": Worst(0, (1, 2), 0.5, 4096, 9, "1.5", "2.0"),
}
POOL = "max_pool2d/functional/float32/2x3x8x8,kernel_size=2"


def release(version, gelu_out, route="aclnn", status="pass", more=(), **options):
    return run_of(
        version,
        case("gelu/functional/float32/4x5", status),
        case("gelu/functional/float16/4x5", status),
        case("gelu/out/float32/4x5/prefilled", status, route),
        case("gelu/out/float32/4x5/empty", route=route, **gelu_out),
        case("sin/functional/float32/4x5", status, kernels=("aclnnSin",)),
        case("asin/functional/float16/4x5", status),
        case("erf/functional/float16/4x5", status, route),
        case("topk/out/int32/4x5", "unsupported"),
        case(POOL, status),
        case(f"{POOL},return_indices=True", "fail", check="shape"),
        *more,
        **options,
    )


DRY_ONLY = [case("sin/functional/float64/4x5", **REFUSED), case("erf/backward/float16/4x5", "needs-device")]
RUNS = merge(
    [
        release("2.9.0", {}, "cpu-fallback"),
        release("2.9.0.post2", WRONG),
        release("2.9.0.post6", {}),
        release("2.10.0", {"status": "emulated"}, status="emulated", more=DRY_ONLY, evidence="dry"),
        run_of("2.11.0", evidence=None, not_run="no such wheel"),
    ]
)
NOTE = Remark(
    text=f"Resize it first {MARKUP}",
    link="https://example.org/bug",
    op="gelu",
    variant="out",
    combination="2.9.0.post2",
)
GRID = Grid(RUNS, [NOTE])
PAGE = site.render(GRID)


@pytest.fixture(scope="module")
def tab(browser):
    """One for all tests, since a new one takes longer than a test."""
    context, trouble = browser.new_context(locale="en-US", permissions=["clipboard-read"]), []
    context.on("request", lambda request: request.url.startswith("file:") or trouble.append(request.url))
    context.on("console", lambda message: trouble.append(message.text))
    context.on("weberror", lambda error: trouble.append(error.error))
    return context.new_page(), trouble


@pytest.fixture
def visit(tab, tmp_path_factory):
    page, trouble = tab

    def visit(fragment="", html=PAGE, width=1280):
        (file := tmp_path_factory.mktemp("site") / "grid.html").write_text(html, encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(f"{file.as_uri()}#{fragment}")
        expect(page.locator("#count")).not_to_be_empty()
        return page

    trouble.clear()
    yield visit
    assert trouble == []


def shows(page, *names):
    expect(page.locator("tr.operator .name")).to_have_text(list(names))


def cell(page, path):
    return page.locator(f"#grid [data-cell='{path}']")


def test_each_further_use_has_a_small_mark_of_its_own(visit):
    refused = case("sin/graph/float32/4x5", "unsupported", None, check="not-captured")
    page = visit("lang=zh", site.render(Grid([release("2.9.0", {}, more=[refused])])))
    expect(cell(page, "npu2.9.0/sin")).to_have_text("✓ 可用图模式 ✗")


def figures(page):
    return [row.locator("td").all_inner_texts() for row in page.locator("#releases tbody tr").all()]


def test_the_first_screen_sums_up_each_release_and_agrees_with_the_status_filter(visit):
    page = visit()
    expect(page.locator("#intro")).to_contain_text("Each column is a release of torch_npu")
    expect(page.locator("#grid thead .evidence")).to_have_text([*["NPU hardware"] * 3, "EMULATED", "NOT RUN"])
    expect(page.locator("#caveats")).to_contain_text("no NPU was used")
    assert figures(page)[1] == ["4", "1", "1", "0", "1 gelu", "2 erf, gelu"]
    assert figures(page)[4] == ["Not run: no such wheel"]
    page.select_option("[name=dtype]", "float32")
    page.locator("#releases tbody tr").nth(1).locator("[data-mark=works] button").click()
    shows(page, "gelu", "sin")
    expect(page.locator("[name=status] option:checked")).to_have_text("Works (2)")
    assert figures(page)[0][:4] == ["2", "0", "0", "0"]


def test_a_cell_is_a_sentence_and_a_dry_one_reads_as_emulated(visit):
    page = visit()
    expect(cell(page, "npu2.9.0/max_pool2d")).to_have_text(
        "◐ Works with exceptionsWhen return_indices is True: the shape is wrong, with no error."
    )
    expect(cell(page, "npu2.10.0/asin")).to_have_text("≈ Works (emulated)")
    expect(cell(page, "npu2.11.0/asin")).to_have_text("? UnknownIt was not measured, or not in full.")
    cell(page, "npu2.11.0/gelu").click()
    expect(page.locator("dialog")).to_contain_text("no such wheel")


def test_a_rare_dtype_colours_nothing_and_is_one_click_away(visit):
    page = visit("cell=npu2.10.0/sin")
    expect(cell(page, "npu2.10.0/sin")).to_have_text("≈ Works (emulated)")
    page.click("dialog .rare summary")
    expect(page.locator("dialog .sentence")).to_contain_text("In float64: CANN refuses")
    expect(page.locator("dialog .sentence")).to_contain_text("documented, not measured")
    expect(page.locator(".workaround")).to_contain_text("Cast to float32, if its precision")


def test_a_pasted_list_gets_an_answer_for_each_name(visit):
    page = visit("b=2.9.0&dtype=float32&q=F.gelu, nn.MaxPool2d, asin, nn.LSTM")
    expect(page.locator("#answers li")).to_contain_text(
        ["gelu: ✓ Works.", "When return_indices is True", "not tested with this dtype", "“nn.LSTM” was not tested"]
    )


def test_a_dtype_in_the_search_is_the_dtype_of_the_answer(visit):
    expect(visit("q=sin float64").locator("#answer")).to_contain_text("in float64")
    expect(visit("q=sin 双精度").locator("#answers")).to_contain_text("sin: ✗ Does not work")


def test_an_error_message_leads_to_its_cause(visit):
    message = "RuntimeError: Only contiguous_format or preserve_format is supported."
    html = site.render(
        Grid([release("2.9.0", {}, more=[case("half/functional/float32/4", "unsupported", detail=message)])])
    )
    for query in (f"Traceback: {message} ERR01007", "channels_last"):
        page = visit(f"q={query}", html)
        expect(page.locator("#causes")).to_contain_text("channels_last")
        shows(page, "half")


def test_a_figure_of_the_first_table_opens_its_own_kind_of_change(visit):
    page = visit()
    page.locator("#releases .fix button").first.click()
    expect(page.locator("#ordinary [data-kind]").first).to_contain_text(
        "no longer runs on the CPU", use_inner_text=True
    )


@pytest.mark.parametrize("link", ["b=2.8.0", "a=2.8.0&b=2.9.0", "cell=2.8.0/gelu"])
def test_a_link_to_a_release_that_the_page_lacks_says_so(visit, link):
    expect(visit(link).locator("#missing")).to_contain_text("“2.8.0”, which this page does not have")


def test_search_takes_the_names_that_people_have(visit):
    page = visit()
    for text, *found in (
        ("F.gelu", "gelu"),
        ("sin_", "sin", "asin"),
        ("aten::topk.default", "topk"),
        ("RuntimeError: call aclnnSin failed, detail: erf or topk", "sin"),
        ("激活", "asin", "erf", "gelu", "max_pool2d", "sin", "topk"),
    ):
        page.get_by_role("searchbox").fill(text)
        shows(page, *found)
    page.get_by_role("searchbox").fill("torch.gelo")
    expect(page.locator("#answer")).to_contain_text("was not tested")
    page.click("[data-search=gelu]")
    shows(page, "gelu")


def test_every_row_shows_why_a_filter_lists_it(visit):
    page = visit("status=raises")
    shows(page, "topk")
    page.select_option("[name=b]", "npu2.9.0.post2")
    page.select_option("[name=variant]", "out")
    page.select_option("[name=status]", "wrong")
    shows(page, "gelu")
    expect(cell(page, "npu2.9.0.post2/gelu/out")).to_contain_text("When out= is an empty tensor: the values are wrong")
    page.select_option("[name=dtype]", "float16")
    shows(page)


def test_one_version_can_be_chosen_alone(visit):
    page = visit("route=cpu-fallback")
    shows(page, "erf", "gelu")
    page.select_option("[name=b]", "npu2.9.0.post2")
    shows(page)
    page.select_option("[name=route]", "")
    expect(page.locator("#grid thead th")).to_have_count(2)


@pytest.mark.parametrize(("old", "new"), [(0, 1), (1, 2), (2, 0)])
def test_a_comparison_agrees_with_check(visit, old, new):
    page, found = visit(f"a={RUNS[old].asked.id}&b={RUNS[new].asked.id}"), compare(RUNS[old], RUNS[new])
    counts = {str(kind): sum(len(one.pairs) for one in found.of_kind(kind)) for kind in Kind if found.of_kind(kind)}
    kinds = page.locator("#ordinary [data-kind]").all()
    assert counts == {
        one.get_attribute("data-kind"): int(one.locator("small").first.inner_text().split()[0]) for one in kinds
    }


def test_a_release_against_itself_has_no_difference(visit):
    expect(visit("a=npu2.9.0&b=npu2.9.0").locator("#comparison")).to_contain_text("no difference")


def test_a_dry_run_is_not_compared_with_hardware(visit):
    page = visit("a=npu2.9.0.post6&b=npu2.10.0")
    expect(page.locator("#comparison")).to_contain_text("evidence is of different kinds")
    page.select_option("[name=b]", "npu2.9.0.post2")
    page.check("[name=differ]")
    shows(page, "gelu")


def test_the_history_is_of_what_is_shown(visit):
    page = visit("open=gelu")
    expect(page.locator(".history li")).to_contain_text(
        ["post2 Regressions. When out= is an empty tensor", "no longer runs on the CPU", "post6 Improvements"]
    )
    page.select_option("[name=dtype]", "float16")
    expect(page.locator(".history")).to_have_count(0)


def test_a_shared_link_opens_the_call_its_workaround_and_a_snippet(visit):
    page = visit("open=gelu")
    cell(page, "npu2.9.0.post2/gelu//float32").click()
    page = visit(page.url.partition("#")[2])
    page.click("dialog .use summary")
    for text in (
        "gelu(x, out=out)  # x: float32[4, 5]",
        "4096 ULP",
        "aclnnGelu",
        "Resize out first",
        MARKUP,
        "Resize it",
    ):
        expect(page.locator("dialog")).to_contain_text(text)
    expect(page.locator("dialog a")).to_have_attribute("href", "https://example.org/bug")
    expect(page.locator("img")).to_have_count(0)
    page.click("dialog article summary")
    page.locator("[data-copy]").first.click()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.startswith("# gelu/out/float32/4x5/empty\n") and "import torch_npu\n" in copied


def test_back_closes_a_dialog_that_the_keyboard_opened(visit):
    page = visit("q=gelu")
    page.focus("[data-op=gelu]")
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("dialog")).to_contain_text("2.9.0.post2")
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    shows(page, "gelu")


def test_chinese_dark_and_phone_width(visit):
    page = visit(width=390)
    page.click("#language")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 20, 26)")
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 390
    expect(page.locator("#grid thead th").last).to_be_in_viewport(ratio=0.99)
    cell(page, "npu2.9.0/max_pool2d").click()
    expect(page.locator("dialog article")).to_contain_text("当 return_indices 为 True 时，结果的形状错误，且不报错。")


def test_every_family_has_a_chinese_name():
    assert set(FAMILIES) <= set(phrases.table("family"))


def test_without_javascript_the_rows_that_do_not_plainly_work_are_plain_html():
    plain = PAGE.partition('<div id="plain">')[2].partition("<main")[0]
    assert (
        "torch_npu 2.9.0.post2" in plain and "<th>max_pool2d</th>" in plain and "When return_indices is True" in plain
    )


def test_a_workload_leads_with_its_most_called_and_a_users_test_is_named(visit):
    cases = [
        case("add/functional/float16/8x8.float16,2+0a1b2c", "error", calls=3, function="torch.add", detail="no"),
        case("mul/functional/float16/8x8.float16,2+0a1b2c", calls=900),
        case("test_own.py/functional/any/test_it[a/b]", "fail", check="assertion"),
    ]
    page = visit("cell=npu2.9.0/add", site.render(Grid([run_of("2.9.0", *cases)])))
    shows(page, "mul", "add", "test_own.py")
    expect(page.locator("dialog .call")).to_have_text("torch.add(x, 2)  # x: float16[8, 8]")
    page.keyboard.press("Escape")
    cell(page, "npu2.9.0/test_own.py").click()
    expect(page.locator("dialog .call")).to_have_text("test_it[a/b]")


def test_sixty_columns_fold_into_ranges_and_a_link_scrolls_to_its_subject(visit):
    names = [f"op{number:03}" for number in range(80)]
    families = {name: f"family{name[2:4]}" for name in names}
    runs = [
        run_of(
            f"2.{minor}.0",
            *(case(f"{name}/out/float32/a", "fail" if at == minor else "pass") for at, name in enumerate(names)),
            families=families,
        )
        for minor in range(60)
    ]
    html = site.render(Grid(runs))
    page = visit("", html, width=390)
    expect(page.locator("#grid thead th").last).to_contain_text("2.59.0")
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 390
    page.click("#older button")
    expect(page.locator("#grid thead th")).to_have_count(61)
    assert page.locator("tr.operator").count() < len(names)
    page = visit("open=op045", html)
    expect(page.locator("[data-op=op045]")).to_be_in_viewport()
    page.keyboard.press("/")
    page.keyboard.type("op030")
    expect(page.locator("thead .release")).to_have_text(["2.0.0 – 2.29.0", "2.30.0", "2.31.0 – 2.59.0"])
    expect(page.locator("[data-op=op030]")).to_be_in_viewport()
