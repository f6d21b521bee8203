"""Evaluates calls: follows those that can refuse, and assumes nothing of the others."""

import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tree_sitter import Node

from ..parsing.program import Class, Function, child, last_name, text
from . import calls, containers, terms
from .diagrams import Value, choice, combine, leaves, spread, where
from .memory import Frame, Place
from .statements import Runner, Unclear
from .terms import Term
from .vague import UNKNOWN
from .values import Argument, Copied, Items, Record, Shape, binary, truth

if TYPE_CHECKING:
    from .expressions import Evaluator

_DEEPEST = 12
_CASTS = ("static_cast", "const_cast", "DataType", "ToOpDataType", "GetPrimaryFormat", "move", "unlikely", "likely")
_GETTER = re.compile(r"(Get|Is|To)[A-Z]\w*|Size|Numel|get|c_str")
_OF_TWO = {"max": "max", "min": "min", "CheckBroadcastShape": "broadcasts"}
_READS_ONLY = re.compile(r"ToString|ToShapeVector|TypeSize|GetSizeByDataType|max|min|abs")
_ASPECT = re.compile(r"DataType|Format|Shape")


class Given(NamedTuple):
    value: Value
    node: Node | None = None


class Caller:
    def __init__(self, evaluator: "Evaluator", most_calls: int) -> None:
        self.evaluator, self.memory = evaluator, evaluator.memory
        self._calls_left = most_calls
        self._under_way: list[Function] = []
        self._altered: set[tuple[int, str]] = set()

    def _given(self, listing: Node | None) -> list[Given]:
        nodes = listing.named_children if listing else []
        nodes = [child(node, "type") if node.type == "parameter_declaration" else node for node in nodes]
        return [Given(self.evaluator.value(node), node) for node in nodes]

    def call(self, node: Node) -> Value:
        callee, frame = child(node, "function"), self.evaluator.frame
        spelling = text(callee)
        name = last_name(spelling)
        if callee.type == "field_expression":
            return self._method(child(callee, "argument"), last_name(text(child(callee, "field"))), node)
        if name in ("make_shared", "make_unique"):
            kind = frame.file.class_named(last_name(spelling.partition("<")[2].rstrip("> ")))
            return self.construct(kind, child(node, "arguments")) if kind else UNKNOWN
        if kind := frame.file.class_named(name):
            return self.construct(kind, child(node, "arguments"))
        given = self._given(child(node, "arguments"))
        if name in _CASTS and len(given) == 1:
            target = spelling.partition("<")[2].rstrip("> ").removeprefix("const ") or "auto"
            return combine(truth, given[0].value) if target == "bool" else terms.converted(target, given[0].value)
        if name in _OF_TWO and len(given) == 2:
            return binary(_OF_TWO[name], given[0].value, given[1].value)
        if name == "BroadcastInferShape" and len(given) == 3 and given[2].node:
            first, second = given[0].value, given[1].value
            self.evaluator.spoil(given[2].node)
            self.memory.write(self.evaluator.place(given[2].node), binary("broadcast", first, second))
            return binary("broadcasts", first, second)
        if name == "Shape" and len(given) == 1 and isinstance(given[0].value, Items):
            return terms.shape_of(given[0].value.members)
        if name == "find" and len(given) == 3:
            return containers.find_between(*(argument.value for argument in given))
        if _READS_ONLY.fullmatch(name):
            return UNKNOWN
        if frame.this and any(self._methods(kind, name) for kind in self._kinds(frame.this, frame.owner)):
            if "::" in spelling:
                self.memory.write(frame.this, UNKNOWN)
                return self._opaque(given)
            return self._dispatch(frame.this, name, given)
        if "l0op" in spelling:
            self._opaque([argument for argument in given if Copied not in map(type, leaves(argument.value))])
            return self.evaluator.call.run_operator(name, [argument.value for argument in given], self.memory)
        if name in frame.names:
            return self._opaque(given)
        scope = last_name(spelling.partition("<")[0].rpartition("::")[0]) or (frame.owner.name if frame.owner else "")
        return self._overloads(frame.file.functions(name, scope) or frame.file.functions(name), given)

    def _method(self, receiver: Node, name: str, node: Node) -> Value:
        if name == "GetSocVersion":
            return choice(calls.CHIP, [self._soc(version) for version, _ in calls.CHIPS.values()])
        if name == "GetCurNpuArch":
            return choice(calls.CHIP, [architecture for _, architecture in calls.CHIPS.values()])
        subject = self.evaluator.value(receiver)
        given = self._given(child(node, "arguments"))
        kinds = {type(leaf) for leaf in leaves(subject)}
        if name == "get" and not given:
            return subject
        if Record in kinds:
            place = self.evaluator.place(receiver)
            if place is None:
                self.evaluator.spoil(receiver)
            return self._dispatch(place or self.memory.new(subject), name, given)
        if name.startswith("Set") and (aspect := _ASPECT.search(name)):
            self._altered |= {(leaf.position, aspect[0]) for leaf in leaves(subject) if isinstance(leaf, Argument)}
        if _GETTER.fullmatch(name) or name in containers.READERS:
            if not kinds & {Argument, Shape, Items, Term}:
                return self._opaque(given)
            return spread(partial(self._ask, name, [argument.value for argument in given]), subject)
        place = self.evaluator.place(receiver)
        if name == "push_back" and place and isinstance(subject, Items):
            self.memory.write(place, Items((*subject.members, given[0].value)))
            return UNKNOWN
        if Argument not in kinds:
            self.evaluator.spoil(receiver)
        return self._opaque(given)

    def _soc(self, name: str) -> Value:
        value = self.evaluator.constant(name)
        return self.evaluator.constant("ASCEND950") if value is UNKNOWN and name == calls.CHIPS["950"][0] else value

    def _ask(self, name: str, arguments: list[Value], subject: Value) -> Value:
        if isinstance(subject, Items):
            return containers.ask(subject, name, arguments)
        if isinstance(subject, Term):
            return terms.ask(subject, name, arguments)
        if name == "at":
            return containers.member_at(subject, arguments[0])
        if not isinstance(subject, Argument | Shape):
            return UNKNOWN
        aspect = _ASPECT.search(name)
        if (subject.position, aspect[0] if aspect else "Shape") in self._altered:
            return UNKNOWN
        return self.evaluator.call.ask(subject, name)

    def _opaque(self, given: Sequence[Given], function: Function | None = None) -> Value:
        """A call that is not followed may change what it can reach."""
        for position, (value, node) in enumerate(given):
            if function:
                parameter = function.parameters[position]
                reachable = parameter.is_reference and not parameter.is_constant
            else:
                reachable = not any(isinstance(leaf, Argument) for leaf in leaves(value))
            if node and reachable and not _GETTER.search(text(node.child_by_field_name("function"))):
                self.evaluator.spoil(node)
        return UNKNOWN

    def _lineage(self, kind: Class) -> list[Class]:
        bases = [base for name in kind.bases if (base := kind.file.class_named(name)) and base is not kind]
        return [kind, *(ancestor for base in bases for ancestor in self._lineage(base))]

    def field_names(self, kind: Class) -> set[str]:
        return {field.name for ancestor in self._lineage(kind) for field in ancestor.fields}

    def _kinds(self, this: Place, owner: Class | None) -> list[Class]:
        kinds = [leaf.kind for leaf in leaves(self.memory.read(this)) if isinstance(leaf, Record)]
        return [*kinds, owner] if owner else kinds

    def _methods(self, kind: Class, name: str) -> list[Function]:
        for ancestor in self._lineage(kind):
            home = ancestor.file.program.implementation(ancestor.file) or ancestor.file
            if found := home.functions(name, ancestor.name):
                return found
        return []

    def _dispatch(self, this: Place, name: str, given: list[Given]) -> Value:
        subject = self.memory.read(this)

        def on(remaining: Sequence[Value]) -> Value:
            leaf, *others = remaining
            if others:
                return self.memory.branch(where(subject, leaf), partial(on, [leaf]), partial(on, others))
            self.memory.write(this, leaf)
            place = self.memory.new(leaf) if this.is_constant else this
            return self._overloads(self._methods(leaf.kind, name) if isinstance(leaf, Record) else [], given, place)

        return on(leaves(subject))

    def construct(self, kind: Class, listing: Node | None) -> Value:
        given = self._given(listing)
        this = self.memory.new(Record(kind))
        frame, self.evaluator.frame = self.evaluator.frame, Frame(kind.file)
        try:
            for field in kind.fields:
                if not field.is_reference and last_name(field.type) != kind.name:
                    self.memory.write(this._replace(fields=(field.name,)), self.evaluator.initial(field))
        finally:
            self.evaluator.frame = frame
        constructors = [function for function in self._methods(kind, kind.name) if function.owner == kind.name]
        is_copy = any(isinstance(argument.value, Record) and argument.value.kind is kind for argument in given)
        is_braced = listing is not None and listing.type == "initializer_list"
        if is_copy or any(node and node.type == "initializer_pair" for _, node in given):
            return UNKNOWN
        if constructors:
            self._overloads(constructors, given, this)
        elif is_braced and not kind.bases:
            for field, (value, node) in zip(kind.fields, given, strict=False):
                self.memory.write(this._replace(fields=(field.name,)), UNKNOWN if field.is_reference else value)
                if field.is_reference and not field.is_constant:
                    self.memory.lose(self.evaluator.root(node))
        elif given:
            return self._opaque(given)
        return self.memory.read(this)

    def _overloads(self, functions: list[Function], given: list[Given], this: Place | None = None) -> Value:
        """Types are not followed, so any overload with room for the arguments may be the one."""
        roomy = [function for function in functions if len(function.parameters) >= len(given)]
        fitting = [f for f in roomy if all(parameter.initial for parameter in f.parameters[len(given) :])] or roomy
        if not fitting:
            self.memory.write(this, UNKNOWN)
            return self._opaque(given)
        first = partial(self.follow, fitting[0], given, this)
        if len(fitting) == 1:
            return first()
        return self.memory.branch(UNKNOWN, first, partial(self._overloads, fitting[1:], given, this))

    def follow(self, function: Function, given: Sequence[Given], this: Place | None = None) -> Value:
        result_type = text(function.node.child_by_field_name("type"))
        self._calls_left -= 1
        is_too_far = self._calls_left < 0 or len(self._under_way) > _DEEPEST or function in self._under_way
        if not (is_too_far or "aclTensor" in result_type or function.node.has_error):
            outer, before = self.evaluator.frame, dict(self.memory.cells)
            self._under_way.append(function)
            try:
                self._enter(function, given, this)
                self.evaluator.frame.result_type = result_type
                result = Runner(self.evaluator).body(child(function.node, "body"))
                self.memory.cells = {cell: self.memory.cells.get(cell, UNKNOWN) for cell in before}
                return combine(truth, result) if result_type == "bool" else terms.converted(result_type, result)
            except Unclear:
                self.memory.cells = before
            finally:
                self.evaluator.frame = outer
                self._under_way.pop()
        self.memory.write(this, UNKNOWN)
        return self._opaque(given, function)

    def _enter(self, function: Function, given: Sequence[Given], this: Place | None) -> None:
        frame = Frame(function.file, this, function.file.class_named(function.owner))
        for parameter, (value, node) in zip(function.parameters, given, strict=False):
            place = None
            if parameter.is_reference and not parameter.is_constant and node:
                place = self.evaluator.place(node)
                if place is None:
                    self._opaque([Given(value, node)])
            frame.names[parameter.name] = place or self.memory.new(
                terms.converted(parameter.type, value), parameter.is_constant
            )
        self.evaluator.frame = frame
        for parameter in function.parameters[len(given) :]:
            self.evaluator.bind(parameter, self.evaluator.value(parameter.initial))
        for listing in function.node.children:
            if listing.type == "field_initializer_list" and this:
                for entry in listing.named_children:
                    self._initialize(this, last_name(text(entry.named_children[0])), entry.named_children[-1])

    def _initialize(self, this: Place, name: str, listing: Node) -> None:
        given, frame = self._given(listing), self.evaluator.frame
        field = next((f for f in frame.owner.fields if f.name == name), None) if frame.owner else None
        if field and field.is_reference and not field.is_constant:
            self.memory.lose(self.evaluator.root(given[0].node))
        elif field:
            self.memory.write(this._replace(fields=(name,)), given[0].value if len(given) == 1 else UNKNOWN)
        elif base := frame.file.class_named(name):
            self._overloads(self._methods(base, name), given, this)
        else:
            self.memory.write(this, UNKNOWN)
