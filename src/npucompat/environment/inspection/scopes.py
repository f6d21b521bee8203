"""Keeps what the variables of a file stand for, and turns an expression into a dotted name of torch."""

import ast
from collections import ChainMap
from typing import NamedTuple

from npucompat.environment.inspection.guards import NO_TEST, Guard, Test, existence_of, last_name

ROOTS = ("torch", "torch_npu")


class Binding(NamedTuple):
    """A variable is an alias of a name of torch, or holds the result of a test, or is neither."""

    name: str = ""
    test: Test = NO_TEST
    # The alias was made under this guard.
    guard: Guard = Guard()


# Variables of other modules are known as "module.variable", and attributes as "self.attribute".
Scope = ChainMap[str, Binding]


def is_torchs(name: str) -> bool:
    return name.partition(".")[0] in ROOTS


def text_of(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def key_of(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return f"{node.value.id}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


class Named(NamedTuple):
    name: str
    # The name is reached through this alias.
    alias: Binding


def _member(parent: Named | None, member: str) -> Named | None:
    return Named(f"{parent.name}.{member}", parent.alias) if parent and member else None


def named_by(node: ast.AST, scope: Scope) -> Named | None:
    if (binding := scope.get(key_of(node))) and binding.name:
        return Named(binding.name, binding)
    if isinstance(node, ast.Attribute):
        return _member(named_by(node.value, scope), node.attr)
    if isinstance(node, ast.Call) and node.args:
        function = last_name(node.func)
        if function == "getattr" and node.args[1:]:
            return _member(named_by(node.args[0], scope), text_of(node.args[1]))
        if function in ("import_module", "importorskip") and is_torchs(module := text_of(node.args[0])):
            return Named(module, Binding())
    return None


def is_probe(node: ast.AST) -> bool:
    """Tells whether a call asks for a name, and does not fail without it."""
    if not isinstance(node, ast.Call):
        return False
    return (last_name(node.func), len(node.args)) in (("hasattr", 2), ("getattr", 3), ("importorskip", 1))


def test_in(node: ast.AST, scope: Scope) -> Test | None:
    """Returns what an expression tests, if it is one of the ways to ask for a name, or holds such an answer."""
    found = None
    if isinstance(node, ast.Call) and is_probe(node) and node.args[1:]:
        found = _member(named_by(node.args[0], scope), text_of(node.args[1]))
    elif isinstance(node, ast.Call) and last_name(node.func) == "find_spec" and node.args:
        return existence_of(module) if is_torchs(module := text_of(node.args[0])) else None
    elif isinstance(node, ast.Compare) and isinstance(listing := node.comparators[0], ast.Call):
        if last_name(listing.func) in ("dir", "vars") and listing.args:
            found = _member(named_by(listing.args[0], scope), text_of(node.left))
        if found and isinstance(node.ops[0], ast.NotIn):
            return Test(*reversed(existence_of(found.name)))
    if found:
        return existence_of(found.name)
    binding = scope.get(key_of(node.func if isinstance(node, ast.Call) else node))
    return binding.test if binding and binding.test != NO_TEST else None
