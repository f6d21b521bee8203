"""Evaluates expressions and declarations."""

import re
from functools import partial, reduce

from tree_sitter import Node

from ..parsing.program import File, Variable, child, last_name, text, variables
from . import calls, containers, terms
from .diagrams import Value, combine, spread
from .functions import Caller
from .memory import Frame, Memory, Place, field_of
from .statements import Unclear
from .vague import UNKNOWN
from .values import Cursor, Items, binary, join, logical_not, truth

_NAMES = ("identifier", "qualified_identifier", "type_identifier")
_LITERALS = {"true": True, "false": False, "null": 0, "nullptr": 0}
_CONTAINER = re.compile(r"initializer_list|vector|set\b|map\b|array|pair|auto", re.I)


class Evaluator:
    def __init__(self, call: calls.Call, file: File, most_calls: int) -> None:
        self.call, self.memory, self.frame = call, Memory(), Frame(file)
        self.caller = Caller(self, most_calls)
        self._constants: dict[tuple[File, str], Value] = {}

    def place(self, node: Node) -> Place | None:
        """Returns the variable or the field that an expression names."""
        if node.type in _NAMES:
            name, this, owner = text(node), self.frame.this, self.frame.owner
            if name not in self.frame.names and this and owner and name in self.caller.field_names(owner):
                return this._replace(fields=(*this.fields, name))
            return self.frame.names.get(name)
        if node.type == "this":
            return self.frame.this
        if node.type == "parenthesized_expression" or (node.type == "pointer_expression" and text(node) == "*this"):
            return self.place(node.named_children[0])
        if node.type == "field_expression" and (whole := self.place(child(node, "argument"))):
            name = text(child(node, "field"))
            return None if name in ("first", "second") else whole._replace(fields=(*whole.fields, name))
        return None

    def root(self, node: Node | None) -> Place | None:
        """Returns the variable that changes if something writes to this expression."""
        while node and not self.place(node):
            inner = node.child_by_field_name("argument") or node.child_by_field_name("function")
            node = node.named_children[0] if node.type == "parenthesized_expression" else inner
        return self.place(node) if node else None

    def spoil(self, node: Node) -> None:
        self.memory.write(self.root(node), UNKNOWN)

    def bind(self, variable: Variable, value: Value) -> None:
        if "structured_binding_declarator" in variable.layers:
            value = UNKNOWN
        value = terms.converted(variable.type, value)
        for name in re.findall(r"\w+", variable.name):
            self.frame.names[name] = self.memory.new(value, variable.is_constant)

    def declare(self, node: Node) -> None:
        for variable in variables(node):
            if variable.is_reference and variable.initial and not variable.is_constant:
                if variable.name.isidentifier() and (place := self.place(variable.initial)):
                    self.frame.names[variable.name] = place
                    continue
                self.bind(variable, self.initial(variable))
                self.memory.lose(self.root(variable.initial))
            else:
                self.bind(variable, self.initial(variable))

    def initial(self, variable: Variable) -> Value:
        node = variable.initial
        is_list = node is not None and node.type in ("initializer_list", "argument_list", "parameter_list")
        kind = None if variable.is_pointer else self.frame.file.class_named(last_name(variable.type))
        if "array_declarator" in variable.layers:
            return self.value(node) if variable.is_constant else UNKNOWN
        if kind and (node is None or is_list):
            return self.caller.construct(kind, node)
        if node is None:
            return Items(()) if last_name(variable.type) == "vector" and not variable.is_pointer else UNKNOWN
        value = self.value(node)
        if last_name(variable.type) == "Shape" and isinstance(value, Items):
            return terms.shape_of(value.members)
        if is_list and not _CONTAINER.search(variable.type):
            return UNKNOWN
        if isinstance(value, Items) and last_name(variable.type).endswith("map"):
            return Items(value.members, is_map=True)
        return combine(truth, value) if variable.type == "bool" and not variable.is_pointer else value

    def constant(self, name: str) -> Value:
        if (known := calls.constant(name)) is not None:
            return known
        key = (self.frame.file, name)
        if key not in self._constants:
            self._constants[key] = UNKNOWN
            meanings = [self._defined(file, meaning) for file, meaning in self.frame.file.constants(name)]
            self._constants[key] = reduce(partial(combine, join), meanings or [UNKNOWN])
        return self._constants[key]

    def _defined(self, file: File, meaning: Variable | int | None) -> Value:
        if not isinstance(meaning, Variable):
            return UNKNOWN if meaning is None else meaning
        if not meaning.initial or not (meaning.is_constant or "initializer_list" in meaning.type):
            return UNKNOWN
        frame, self.frame = self.frame, Frame(file)
        try:
            return self.initial(meaning)
        finally:
            self.frame = frame

    def value(self, node: Node | None) -> Value:
        if node is None:
            return UNKNOWN
        part = node.child_by_field_name
        match node.type:
            case "identifier" | "qualified_identifier" | "type_identifier" | "this":
                place = self.place(node)
                return self.memory.read(place) if place else self.constant(last_name(text(node)))
            case "number_literal":
                digits = re.fullmatch(r"(-?(?:0|[1-9]\d*))[uUlL]*", text(node))
                return int(digits[1]) if digits else self.call.float_literal(text(node))
            case "call_expression":
                return self.caller.call(node)
            case "binary_expression":
                return self._binary(text(part("operator")), child(node, "left"), child(node, "right"))
            case "unary_expression":
                operand = self.value(part("argument"))
                function = {"!": logical_not, "-": terms.negated}.get(text(part("operator")))
                return combine(function, operand) if function else UNKNOWN
            case "parenthesized_expression" | "comma_expression" | "condition_clause":
                if any(inner.type in ("declaration", "init_statement") for inner in node.named_children):
                    raise Unclear
                return [self.value(inner) for inner in node.named_children][-1]
            case "conditional_expression":
                then, otherwise = partial(self.value, part("consequence")), partial(self.value, part("alternative"))
                return self.memory.branch(self.value(part("condition")), then, otherwise)
            case "initializer_list":
                return Items(tuple(self.value(member) for member in node.named_children))
            case "field_expression":
                return self._field(self.value(part("argument")), text(part("field")))
            case "subscript_expression":
                index = self.value(next(iter(child(node, "indices").named_children), None))
                return containers.member_at(self.value(part("argument")), index)
            case "pointer_expression" if text(part("operator")) == "*":
                return containers.pointed_at(self.value(part("argument")))
            case "pointer_expression":
                self.memory.lose(self.root(part("argument")))
                return UNKNOWN
            case "assignment_expression":
                return self._assign(child(node, "left"), text(part("operator")), self.value(part("right")))
            case "update_expression":
                self._assign(child(node, "argument"), f"{text(part('operator'))[0]}=", 1)
                return UNKNOWN
            case "lambda_expression":
                if "&" in text(part("captures")) or "this" in text(part("captures")):
                    for name in re.findall(r"\w+", text(part("body"))):
                        self.memory.lose(self.frame.names.get(name))
                    self.memory.lose(self.frame.this)
                return UNKNOWN
        if node.type in _LITERALS:
            return _LITERALS[node.type]
        if node.type.endswith("_statement"):
            raise Unclear
        for inner in node.named_children:  # For what they change.
            self.value(inner)
        return UNKNOWN

    def _field(self, whole: Value, name: str) -> Value:
        def field(leaf: Value) -> Value:
            if isinstance(leaf, Cursor | Items) and name in ("first", "second"):
                return containers.member_at(containers.pointed_at(leaf), int(name == "second"))
            return field_of(leaf, name)

        return spread(field, whole)

    def _binary(self, symbol: str, left: Node, right: Node) -> Value:
        def second() -> Value:
            return combine(truth, self.value(right))

        first = self.value(left)
        if symbol in ("&&", "and"):
            return self.memory.branch(first, second, lambda: False)
        if symbol in ("||", "or"):
            return self.memory.branch(first, lambda: True, second)
        other = self.value(right)
        # No constraint relates the ranks or the formats of two tensors, and following them makes diagrams huge.
        return UNKNOWN if calls.are_layouts(first, other) else binary(symbol, first, other)

    def _assign(self, target: Node, symbol: str, value: Value) -> Value:
        place = self.place(target)
        if place is None:
            if tied := target.child_by_field_name("arguments"):  # std::tie
                for inner in tied.named_children:
                    self.spoil(inner)
            self.spoil(target)
            return UNKNOWN
        if symbol != "=":
            value = binary(symbol[:-1], self.memory.read(place), value)
        self.memory.write(place, value)
        return value
