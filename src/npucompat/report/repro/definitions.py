"""Copies one of the suite's numpy functions into a script, with all that it refers to."""

import ast
import builtins
import copy
import functools
import math
import re
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from npucompat.plan.digests import functions_by_line

_MODULES = {math: "math", np: "np"}
_OF_THE_SCRIPT = re.compile(r"(array|cpu|x)\d*|device|listed|laid_out|like|outs?|outputs|result|found|problem")


class NotCopyable(Exception):
    """The function needs something that a script does not have."""


def _syntax_of(function: FunctionType) -> ast.FunctionDef | ast.Lambda:
    """Returns its tree without annotations, whose names a script lacks."""
    code = function.__code__
    found = [
        node
        for node in functions_by_line(code.co_filename).get(code.co_firstlineno, [])
        if isinstance(node, (ast.FunctionDef, ast.Lambda))
        and getattr(node, "name", "<lambda>") == code.co_name
        and tuple(one.arg for one in node.args.args) == code.co_varnames[: code.co_argcount]
    ]
    if len(found) != 1:
        raise NotCopyable(function.__name__)
    tree = copy.deepcopy(found[0])
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    return tree


def _free_names(tree: ast.AST, function: FunctionType) -> list[str]:
    own = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
    return sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - own)


class Definitions:
    """Collects the statements that must stand before the expressions that it gives."""

    def __init__(self) -> None:
        self.statements: list[str] = []
        self._bound: dict[str, Any] = {}

    def _is_new(self, name: str, value: Any) -> bool:
        if _OF_THE_SCRIPT.fullmatch(name) or self._bound.get(name, value) is not value:
            raise NotCopyable(f"{name} has two meanings")
        is_new = name not in self._bound
        self._bound[name] = value
        return is_new

    def _bind(self, name: str, value: Any) -> None:
        source = self.expression(value)
        if source != name and self._is_new(name, value):
            self.statements.append(f"{name} = {source}")

    def _function(self, function: FunctionType) -> str:
        tree = _syntax_of(function)
        if isinstance(tree, ast.FunctionDef) and not self._is_new(tree.name, function):
            return tree.name
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        scope = function.__globals__ | dict(zip(function.__code__.co_freevars, cells, strict=True))
        for name in _free_names(tree, function):
            if name in scope and scope[name] is not getattr(builtins, name, NotImplemented):
                self._bind(name, scope[name])
        if isinstance(tree, ast.Lambda):
            return f"({ast.unparse(tree)})"
        self.statements.append(ast.unparse(tree))
        return tree.name

    def expression(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType) and value in _MODULES:
            return _MODULES[value]
        name = getattr(value, "__name__", "")
        for module, alias in _MODULES.items():
            if name and getattr(module, name, None) is value:
                return f"{alias}.{name}"
        if isinstance(value, functools.partial):
            arguments = self.expression((value.func, *value.args))
            return f"partial(*{arguments}, **{self.expression(value.keywords)})"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {self.expression(item)}" for key, item in value.items()) + "}"
        if isinstance(value, (tuple, list)):
            items = "".join(f"{self.expression(item)}, " for item in value).rstrip()
            if fields := getattr(value, "_fields", None):
                return f"namedtuple({type(value).__name__!r}, {fields!r})({items})"
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        raise NotCopyable(repr(value))
