"""An operator's mark speaks of ordinary use, and each condition is true, short and a sentence."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.records import case, having, results_of, run_of
from support.truth import check_comparisons, check_conditions

from npucompat.analysis.explain import features
from npucompat.analysis.grid import Grid
from npucompat.model.records import Variation
from npucompat.report import phrases, show, statements

WRONG, RAISES = {"status": "fail", "check": "values"}, {"status": "error"}
ON_THE_CPU = {"route": "cpu-fallback"}


def support_of(op, *faults, dtypes=()):
    return Grid([run_of("2.9.0", *results_of(op, *faults))]).operators[op].support(0, dtypes)


def marks(support):
    return {str(use): answer.mark for use, answer in support.answers.items() if answer.mark != "works"}


@pytest.mark.parametrize(
    ("op", "part", "expected"),
    [
        ("silu", "/float64/", {}),
        ("silu", "@special", {}),
        ("silu", "format29", {}),
        ("silu", "/jvp/", {}),
        ("softmax", "/reshaped", {}),
        ("elu", "alpha=nan", {}),
        ("softmax", "/empty", {"out": "exceptions"}),
        ("silu", "/backward/", {"backward": "fails"}),
        ("silu", "functional/bfloat16/", {"call": "exceptions"}),
        ("silu", "functional/float32/2x3x4x5/channels_last", {"call": "exceptions"}),
        ("scaled_dot_product_attention", "attn_mask=1x7.bool", {"call": "exceptions", "backward": "exceptions"}),
        ("masked_fill", "functional/float32/4x5,4x5.bool,-inf", {"call": "exceptions"}),
        ("gather", "functional/int64/", {"call": "exceptions"}),
        ("imag", "functional/complex64/", {"call": "fails"}),
        ("fft.fft", "functional/complex64/", {"call": "exceptions"}),
    ],
)
def test_only_ordinary_use_colours_a_mark_and_the_rest_is_still_told(op, part, expected):
    support = support_of(op, (having(part), RAISES))
    assert marks(support) == expected and (expected or support.rare_problems)


def test_a_rare_dtype_that_is_asked_about_gets_its_own_answer():
    assert support_of("silu", (having("/float64/"), RAISES), dtypes=("float64",)).main.mark == "fails"


def test_an_operator_that_exists_only_in_place_is_marked_by_that():
    assert next(iter(support_of("fill").answers)) == "inplace"


@pytest.mark.parametrize(
    ("statuses", "mark"),
    [
        ("pass emulated", "works"),
        ("pass absent", "works"),
        ("pass dispatched", "unknown"),
        ("pass needs-device", "unknown"),
        ("pass not-run", "unknown"),
        ("pass crash", "exceptions"),
        ("dispatched crash", "fails"),
        ("absent absent", "fails"),
    ],
)
def test_nothing_works_that_was_not_seen_to(statuses, mark):
    cases = [case(f"sin/functional/float32/{size}", status) for size, status in enumerate(statuses.split(), 2)]
    assert Grid([run_of("2.9.0", *cases)]).marks(0) == {mark: 1}


def test_a_dtype_that_a_column_lacks_makes_its_mark_unknown():
    cases = case("sin/functional/float32/4"), case("sin/functional/float16/4")
    grid = Grid([run_of("2.9.0", *cases), run_of("2.10.0", cases[0])])
    assert [grid.marks(0), grid.marks(1)] == [{"works": 1}, {"unknown": 1}]


def test_a_dtype_is_not_called_fine_for_a_call_that_was_never_made_in_it():
    grid = Grid([run_of("2.9.0", *results_of("searchsorted", (having("float32/4,4x5,side=right"), WRONG)))])
    assert "were not tried in this one" in show.as_text(grid, ["searchsorted"], ["bfloat16"], 200)


@pytest.mark.parametrize(
    ("op", "parts", "english", "chinese"),
    [
        ("max_pool2d", ["return_indices=True"], "When return_indices is True", "当 return_indices 为 True 时"),
        ("gelu", ["/bfloat16/"], "In bfloat16", "当数据类型为 bfloat16 时"),
        ("conv2d", ["x1.channels_last"], "When weight is channels_last", "当 weight 是 channels_last 布局时"),
        (
            "scatter_reduce",
            ["amax", "amin"],
            "When reduce is 'amax' or 'amin'",
            "当 reduce 为 'amax' 或 'amin' 时",
        ),
        (
            "half",
            ["memory_format=channels_last"],
            "When memory_format is torch.channels_last",
            "当 memory_format 为 torch.channels_last 时",
        ),
        ("sin", ["/"], "In every case that was tried", "在测试过的所有用例中"),
    ],
)
def test_a_condition_names_its_arguments_in_a_sentence(op, parts, english, chinese):
    told = statements.of_problem(support_of(op, (having(*parts), RAISES)).main.problems[0])
    assert told == (f"{english}: an error is raised.", f"{chinese}，调用会报错。")


def test_where_nothing_sets_the_cases_apart_they_are_counted():
    (problem,) = support_of("sin", (having("functional/float16/63"), WRONG)).main.problems
    assert statements.of_problem(problem).en.startswith("In 1 of the ") and problem.example.label == "63"


def test_a_trait_that_the_failure_does_not_need_is_not_named():
    def told(*variations):
        cases = [
            case("layer_norm/functional/float32/3x35,35"),
            case("layer_norm/functional/float32/3x35,35,eps=0.0", "error", variations=variations),
        ]
        return statements.of_problem(
            Grid([run_of("2.9.0", *cases)]).operators["layer_norm"].support(0).main.reasons[0]
        ).en

    assert "eps" in told() and "eps" in told(Variation("eps", fails=False))
    assert told(Variation("eps", fails=True)).startswith("In 1 of 2 cases")


@settings(max_examples=25)
@given(
    op=st.sampled_from(["index_fill", "max_pool1d", "where"]),
    parts=st.lists(
        st.sampled_from(["float16", "/out/", "transposed", "-1", "int64", "True", "0d", "5/", "x1"]), max_size=4
    ),
    fields=st.sampled_from([WRONG, RAISES, ON_THE_CPU, {"status": "needs-device"}]),
)
def test_whatever_fails_every_sentence_and_every_comparison_is_true(op, parts, fields):
    def both(case_id):
        return all(part in case_id for part in parts[:2])

    faults = [(both, fields), (having(*parts[2:]), {"status": "crash"})]
    grid = Grid([run_of("2.9.0", *results_of(op, *faults[1:])), run_of("2.10.0", *results_of(op, *faults))])
    check_conditions(grid)
    check_comparisons(grid)


def test_every_alteration_that_a_condition_names_has_its_words():
    assert set(phrases.table("alteration")) == features.NAMED_ALTERATIONS
