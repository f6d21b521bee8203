"""Tells what a test or a `try` says about the code that it guards."""

import ast
import functools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from npucompat.model.inspection import Condition

# The versions of a chip, a model or its data do not change with an upgrade.
_VERSION = re.compile(
    r"(?i)^(?!.*(?:soc|chip|model|data|weight|quant)).*(?<!con)version"
    r"|torch\w*_(?:ge|gt|le|lt|eq|greater|less|newer|older|at_least|\d)"
)
_ANY_ERROR = ("Exception", "BaseException")
IMPORT_ERRORS = frozenset({"ImportError", "ModuleNotFoundError", *_ANY_ERROR})
ATTRIBUTE_ERRORS = frozenset({"AttributeError", *_ANY_ERROR})
# An operator of `torch.ops` raises the second for wrong arguments.
CALL_ERRORS = frozenset({"TypeError", "RuntimeError", *_ANY_ERROR})


class Guard(NamedTuple):
    conditions: tuple[Condition, ...] = ()
    is_version_test: bool = False

    def __or__(self, other: "Guard") -> "Guard":
        conditions = tuple(dict.fromkeys(self.conditions + other.conditions))
        return Guard(conditions, self.is_version_test or other.is_version_test)

    def vague(self) -> "Guard":
        """Keeps which names are tested, and forgets what the test must give."""
        return self._replace(conditions=tuple(Condition(one.name, None) for one in self.conditions))


class Test(NamedTuple):
    """Holds what is known where an expression is true, and where it is false."""

    if_true: Guard = Guard()
    if_false: Guard = Guard()

    def vague(self) -> "Test":
        either = (self.if_true | self.if_false).vague()
        return Test(either, either)


NO_TEST = Test()
VERSION_TEST = Test(Guard(is_version_test=True), Guard(is_version_test=True))


def existence_of(name: str) -> Test:
    return Test(Guard((Condition(name, True),)), Guard((Condition(name, False),)))


def all_of(tests: Iterable[Test]) -> Test:
    if_true = if_false = Guard()
    for test in tests:
        if_true, if_false = if_true | test.if_true, if_false | test.if_false.vague()
    return Test(if_true, if_false)


def _negated(test: Test) -> Test:
    return Test(test.if_false, test.if_true)


def last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def is_none(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


@functools.cache
def _is_version(identifier: str) -> bool:
    return bool(_VERSION.search(identifier))


def _tells_a_version(node: ast.AST) -> bool:
    """`args.version` and `sys.version_info` are not about torch."""
    if isinstance(node, ast.Call):
        return _is_version(last_name(node.func))
    if isinstance(node, ast.Attribute) and _is_version(node.attr):
        is_torchs = bool(re.search("(?i)torch|npu|cann", f"{last_name(node.value)}.{node.attr}"))
        return is_torchs or node.attr == "__version__" or node.attr.isupper()
    return isinstance(node, ast.Name) and _is_version(node.id)


def read_test(node: ast.AST, known: Callable[[ast.AST], Test | None]) -> Test:
    """`known` answers for `hasattr` and its kin, and for the variables and functions that hold a test."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return _negated(read_test(node.operand, known))
    if isinstance(node, ast.BoolOp):
        parts = [read_test(value, known) for value in node.values]
        return all_of(parts) if isinstance(node.op, ast.And) else _negated(all_of(map(_negated, parts)))
    if isinstance(node, ast.NamedExpr):
        return read_test(node.value, known)
    if isinstance(node, ast.Compare) and is_none(node.comparators[0]):
        test = read_test(node.left, known)
        return _negated(test) if isinstance(node.ops[0], ast.Is | ast.Eq) else test
    if found := known(node):
        return found
    if _tells_a_version(node):
        return VERSION_TEST
    inner = [read_test(child, known) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    tests = [test for test in inner if test is not NO_TEST]
    return all_of(tests).vague() if tests else NO_TEST


def caught_by(types: ast.AST | None) -> frozenset[str]:
    if types is None:
        return frozenset(_ANY_ERROR)
    return frozenset(map(last_name, types.elts if isinstance(types, ast.Tuple) else [types]))


def _last_called(block: list[ast.stmt]) -> str:
    last = block[-1]
    return last_name(last.value.func) if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call) else ""


def raises(block: list[ast.stmt]) -> bool:
    return bool(block) and (isinstance(block[-1], ast.Raise) or _last_called(block) in ("exit", "_exit"))


def leaves(block: list[ast.stmt]) -> bool:
    """Tells whether the code after this block is skipped, and the program goes on."""
    jumps = ast.Return | ast.Continue | ast.Break
    return bool(block) and (isinstance(block[-1], jumps) or _last_called(block) in ("skip", "skipTest"))
