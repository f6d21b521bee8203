"""The search for operators by name. tests/report/test_site_search.py holds the page to the same answers."""

import inspect
import re
from pathlib import Path

import msgspec
import torch
from support.queries import KERNELS, QUERIES
from torch import nn

from npucompat.analysis.search import index as tables
from npucompat.analysis.search.index import Index, plain
from npucompat.analysis.search.lookup import look_up
from npucompat.suite import catalogue

OPERATORS = catalogue.operators()
INDEX = Index({op: [kernel for kernel, ops in KERNELS.items() if op in ops] for op in OPERATORS})


def ops(text, index=INDEX):
    (named,) = look_up(text, index)
    return named.ops


def test_each_query_gets_its_answer():
    def answer(query):
        return [set(named.ops) or {"?"} for named in look_up(query, INDEX)]

    wanted = {query: [set(one.split("+")) for one in answers.split()] for query, answers in QUERIES.items()}
    assert {query: answer(query) for query in QUERIES if answer(query) != wanted[query]} == {}


def test_a_name_that_was_not_tested_is_told_as_typed_with_suggestions():
    _, wrong = look_up("silu，torch.Gelo", INDEX)
    assert (wrong.typed, wrong.ops, wrong.near[0]) == ("torch.Gelo", [], "gelu")


def test_each_operator_is_found_by_its_name_and_by_its_function_and_module():
    assert [op for op in OPERATORS if ops(op) != [op]] == []
    modules = {op: f"nn.{one.module}" for op, one in OPERATORS.items() if one.module}
    assert [op for op, name in modules.items() if op not in ops(name)] == []
    # A further row of a function may stand behind its first row.
    paths = {op: one.path for op, one in OPERATORS.items() if one.path and "." not in op}
    assert [op for op, name in paths.items() if op not in ops(name)] == []


def test_no_operator_answers_for_one_that_was_not_tested():
    # `normal_` is `normal` in place, and a row has its operator's `out=`.
    def is_same(op, other):
        return len({re.sub(r"^nn\.|\.out$|forward$", "", plain(one)) for one in (op, other)}) == 1

    wrong = {}
    for step in range(7):
        # The row of an operator has its backward too.
        lacking = [op for op in list(OPERATORS)[step::7] if "_backward" not in op]
        index = Index({op: () for op in OPERATORS if op not in lacking})
        wrong |= {op: other for op in lacking for other in ops(op, index) if not is_same(op, other)}
    assert wrong == {}


def test_the_table_names_only_operators_of_the_catalogue():
    known = msgspec.toml.decode(Path(tables.__file__).with_name("names.toml").read_bytes())
    assert {op for meant in known["names"] for op in meant.split()} <= set(OPERATORS)
    assert [one for one in known["patterns"] if not any(re.fullmatch(one, op) for op in OPERATORS)] == []


CALL_NOTHING = {
    "They hold others": "Container DataParallel Module ModuleDict ModuleList ParameterDict ParameterList Sequential",
    "They are the bases of others": "RNNBase RNNCellBase",
    "It returns its input": "Identity",
    "It is old Python code, and no operator": "CrossMapLRN2d",
}


def test_each_module_leads_to_the_operators_that_it_calls():
    modules = {name: one for name, one in vars(nn).items() if isinstance(one, type) and issubclass(one, nn.Module)}
    assert {name for name in modules if not ops(f"nn.{name}")} == set(" ".join(CALL_NOTHING.values()).split())
    for name, module in modules.items():
        methods = [getattr(module, method, None) for method in ("forward", "_conv_forward", "_apply_instance_norm")]
        source = "".join(inspect.getsource(method) for method in methods if method)
        called = {op for function in re.findall(r"\b(?:F|_VF)\.(\w+)\(", source) for op in ops(f"F.{function}")}
        # These call their layers, which are modules too.
        if called and not name.startswith("Transformer"):
            assert called & set(ops(f"nn.{name}")), (name, called)


def test_each_alias_in_torchs_manual_leads_to_an_operator():
    pairs = {
        (f"{space.__name__}.{name}", found[1])
        for space in (torch, torch.special, torch.linalg)
        for name, function in vars(space).items()
        if inspect.isbuiltin(function) and (found := re.search(r"Alias for :func:`([\w.]+)", function.__doc__ or ""))
    }
    assert len(pairs) > 40
    # Some aliases have a row of their own.
    has_row = {alias for alias, _ in pairs if alias.removeprefix("torch.") in OPERATORS}
    assert {(alias, name) for alias, name in pairs if not (ops(alias) and ops(name))} == set()
    assert {alias for alias, name in pairs if ops(alias) != ops(name)} <= has_row
