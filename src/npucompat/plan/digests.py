"""A digest of each case's inputs and call. Comments, layout and the versions of Python and numpy do not change it."""

import ast
import functools
import hashlib
import inspect
import sys
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from types import FunctionType
from typing import Any

import msgspec
import numpy as np

from npucompat.model.job import Tolerance
from npucompat.model.names import USER_OPERATORS
from npucompat.plan.traits import Source
from npucompat.suite.cases import Case, Operator
from npucompat.suite.functions import as_called, candidates

_NOT_BEHAVIOUR = ("ctx", "annotation", "returns", "type_comment", "kind")
# These decide which cases an operator has, not what any of them does.
_NOT_OF_A_CASE = (
    "samples", "dtypes", "variants", "edges", "complex_edges", "needs_elements", "batched", "takes_any_out",
    "family", "edge",
)  # fmt: skip
_PLAIN = frozenset((int, float, str, bool, type(None)))
_LIBRARIES = ("numpy", "scipy", "torch", *sys.stdlib_module_names)


def _digest(facts: object) -> str:
    return hashlib.blake2b(repr(facts).encode(errors="backslashreplace"), digest_size=6).hexdigest()


def _syntax(node: object) -> object:
    if isinstance(node, list):
        # A string on a line of its own is documentation.
        return [
            _syntax(item) for item in node if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant))
        ]
    if not isinstance(node, ast.AST):
        return node
    fields = (field for field in ast.iter_fields(node) if field[0] not in _NOT_BEHAVIOUR and field[1] not in (None, []))
    return type(node).__name__, [(name, _syntax(value)) for name, value in fields]


def source_digest(path: Path | str) -> str:
    source = Path(path).read_bytes()
    try:
        return _digest(_syntax(ast.parse(source)))
    except (SyntaxError, ValueError):
        # The file may be written for a newer Python than this one.
        return _digest(source.split())


@functools.cache
def functions_by_line(path: str) -> dict[int, list[ast.AST]]:
    found: dict[int, list[ast.AST]] = defaultdict(list)
    if not Path(path).is_file():
        return {}
    for node in ast.walk(ast.parse(Path(path).read_bytes())):
        if isinstance(node, (ast.Lambda, ast.FunctionDef)):
            found[min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))].append(node)
    return dict(found)


def _function(function: FunctionType, callers: tuple[object, ...]) -> object:
    """Describes a function's code, and every value and function that the code refers to."""
    code = function.__code__
    nodes = functions_by_line(code.co_filename).get(code.co_firstlineno, [])
    enclosed = dict(zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True))
    scope = {name: function.__globals__[name] for name in function.__globals__ if name[:2] != "__"} | enclosed
    # Annotations are left out with the rest of the signature.
    bodies = (part for node in nodes for part in np.ravel(getattr(node, "body", [])))
    names = {name.id for part in bodies for name in ast.walk(part) if isinstance(name, ast.Name)} & scope.keys()
    used = (function.__defaults__, function.__kwdefaults__, {name: scope[name] for name in sorted(names)})
    return _syntax(nodes), _described(used, (*callers, function))


@functools.cache
def _defaults(kind: type[msgspec.Struct]) -> list[tuple[str, object]]:
    defaults = dict(zip(kind.__struct_fields__[::-1], kind.__struct_defaults__[::-1], strict=False))
    return [(name, defaults.get(name, NotImplemented)) for name in kind.__struct_fields__ if name not in _NOT_OF_A_CASE]


def _fields(record: msgspec.Struct) -> list[tuple[str, Any]]:
    """Returns the fields that are set, so that a new field with a default changes no digest."""
    return [(name, value) for name, default in _defaults(type(record)) if (value := getattr(record, name)) != default]


def _described(value: Any, callers: tuple[object, ...] = ()) -> object:
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if value is None or isinstance(value, (int, float, complex, str, bytes, slice, range)):
        return value
    if isinstance(value, (tuple, list)):
        return isinstance(value, list), [_described(item, callers) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted(map(repr, value))
    if isinstance(value, (dict, msgspec.Struct)):
        entries = value.items() if isinstance(value, dict) else _fields(value)
        return type(value).__name__, [(str(name), _described(item, callers)) for name, item in entries]
    if isinstance(value, functools.partial):
        return _described((value.func, value.args, value.keywords), callers)
    function = inspect.unwrap(getattr(value, "pyfunc", value)) if callable(value) else None
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    if isinstance(function, FunctionType) and package not in _LIBRARIES and function not in callers:
        return _function(function, callers)
    return getattr(value, "__name__", type(value).__name__)


def _operator_digest(operator: Operator) -> str:
    # A user's file may define the very function that it declares.
    root, _, name = operator.path.partition(".")
    module = sys.modules.get(root) if operator.family == USER_OPERATORS else None
    own = getattr(module, name, None) if getattr(module, "__spec__", True) is None else None
    return _digest(_described((operator, own)))


def case_digests(cases: Sequence[Case], tolerances: Sequence[Tolerance]) -> dict[str, str]:
    """Returns the digests by id. The id itself tells the variant, the dtype, the layout and the `out=` mode."""
    of_operator: dict[int, str] = {}
    of_sample: dict[int, object] = {}
    digests = {}
    for case in cases:
        operator, sample = case.operator, as_called(case)
        if id(operator) not in of_operator:
            of_operator[id(operator)] = _operator_digest(operator)
        if id(case.sample) not in of_sample:
            of_sample[id(case.sample)] = Source(repr(_described(case.sample)))
        call = of_sample[id(sample)] if sample is case.sample else _described(sample)
        own = [(one.dtype, one.rtol, one.atol) for one in tolerances if one.covers(operator.name, case.dtype)]
        paths = candidates(operator, case.called_as)
        digests[case.id] = _digest((of_operator[id(operator)], call, case.seed, paths, _described(case.out), own))
    return digests
