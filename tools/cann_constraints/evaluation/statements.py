"""Evaluates statements: each way out of one, and the calls that may take it."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tree_sitter import Node

from ..parsing.program import child, text, variables
from .diagrams import Value, both, combine, either, leaves, where
from .memory import Cells, merge_cells
from .vague import POSITIVE, UNKNOWN
from .values import Items, binary, may_be_false, may_be_true, merge

if TYPE_CHECKING:
    from .expressions import Evaluator

_MOST_TURNS = 20
_FAILED = re.compile(r"(?:unlikely)?(?:!(\w+)==|(\w+)!=)ACLNN_SUCCESS")
_HARMLESS = ("alias_declaration", "type_definition", "using_declaration", "static_assert_declaration")


class Unclear(Exception):
    """The effect of this code is not known."""


class Exit(NamedTuple):
    possible: Value
    cells: Cells
    result: Value = UNKNOWN


# By "next", "return", "break" and "continue". Conditions count from the start of the statement, to stay small.
Exits = dict[str, Exit]


def _add(exits: Exits, way: str, new: Exit) -> None:
    if not new.possible:
        return
    if old := exits.get(way):
        cells = merge_cells(old.possible, old.cells, new.possible, new.cells)
        new = Exit(either(old.possible, new.possible), cells, merge(old.possible, old.result, new.possible, new.result))
    exits[way] = new


def _include(exits: Exits, condition: Value, others: Exits) -> Exits:
    for way, other in others.items():
        _add(exits, way, other._replace(possible=both(condition, other.possible)))
    return exits


def _rename(exits: Exits, old: str, new: str) -> Exits:
    if old in exits:
        _add(exits, new, exits.pop(old))
    return exits


class Runner:
    def __init__(self, evaluator: "Evaluator") -> None:
        self.evaluator, self.memory = evaluator, evaluator.memory

    def _leave(self, way: str = "next", result: Value = UNKNOWN) -> Exits:
        return {way: Exit(True, self.memory.cells, result)}

    def body(self, node: Node) -> Value:
        end = _rename(self.run(node), "next", "return").get("return")
        if end is None:
            raise Unclear
        self.memory.cells = end.cells
        return end.result

    def run(self, node: Node | None) -> Exits:
        try:
            return self._statement(node)
        except Unclear:
            # The checks before it still hold.
            for place in (*self.evaluator.frame.names.values(), self.evaluator.frame.this):
                self.memory.write(place, UNKNOWN)
            return self._leave("return")

    def _statement(self, node: Node | None) -> Exits:
        if node is None or node.type in _HARMLESS:
            return self._leave()
        match node.type:
            case "expression_statement":
                for expression in node.named_children:
                    called = text(expression.child_by_field_name("function"))
                    if called.isupper():  # A macro from a header that is not published. It may return.
                        raise Unclear
                    self.evaluator.value(expression)
                return self._leave()
            case "declaration":
                self.evaluator.declare(node)
                return self._leave()
            case "return_statement":
                result = self.evaluator.value(next(iter(node.named_children), None))
                if self.evaluator.frame.result_type == "aclnnStatus":
                    result = self.evaluator.call.status(result, self.memory)
                return self._leave("return", result)
            case "break_statement" | "continue_statement":
                return self._leave(node.type.partition("_")[0])
        names = self.evaluator.frame.names
        self.evaluator.frame.names = dict(names)
        try:
            return self._block(node)
        finally:
            self.evaluator.frame.names = names

    def _block(self, node: Node) -> Exits:
        part = node.child_by_field_name
        match node.type:
            case "compound_statement" | "else_clause":
                return self._all(node.named_children)
            case "if_statement":
                condition = self.evaluator.value(part("condition"))
                return self._if(condition, partial(self._then, node), partial(self.run, part("alternative")))
            case "do_statement" if self.evaluator.value(part("condition")) == 0:
                return _rename(_rename(self.run(part("body")), "continue", "next"), "break", "next")
            case "for_statement" | "while_statement":
                start = part("initializer")
                if start and start.type == "declaration":
                    self.evaluator.declare(start)
                else:
                    self.evaluator.value(start)
                return self._loop(lambda: self.evaluator.value(part("condition")), child(node, "body"), part("update"))
            case "for_range_loop":
                return self._for_each(node)
            case "switch_statement":
                return self._switch(node)
        raise Unclear

    def _then(self, node: Node) -> Exits:
        # In `if (status != ACLNN_SUCCESS) return status;` an error comes back, however little is known of it.
        failed = _FAILED.fullmatch(re.sub(r"[()\s]", "", text(child(node, "condition"))))
        if failed and (place := self.evaluator.frame.names.get(failed[1] or failed[2])):
            self.memory.write(place._replace(is_constant=False), POSITIVE)
        return self.run(child(node, "consequence"))

    def _all(self, nodes: Iterable[Node]) -> Exits:
        return self._sequence(partial(self.run, node) for node in nodes)

    def _sequence(self, steps: Iterable[Callable[[], Exits]]) -> Exits:
        done: list[tuple[Exits, Value]] = []
        for step in steps:
            exits = step()
            onward = exits.pop("next", None)
            if onward is None:
                break
            self.memory.cells = onward.cells
            if exits or onward.possible is not True:
                done.append((exits, onward.possible))
        else:
            exits = self._leave()
        for earlier, condition in reversed(done):
            exits = _include(earlier, condition, exits)
        return exits

    def _if(self, condition: Value, then: Callable[[], Exits], otherwise: Callable[[], Exits]) -> Exits:
        return self._paths([(combine(may_be_true, condition), then), (combine(may_be_false, condition), otherwise)])

    def _paths(self, paths: Iterable[tuple[Value, Callable[[], Exits]]]) -> Exits:
        before = self.memory.cells
        exits: Exits = {}
        for possible, path in paths:
            if possible:
                self.memory.cells = dict(before)
                _include(exits, possible, path())
        return exits

    def _loop(self, condition: Callable[[], Value], body: Node, update: Node | None = None) -> Exits:
        def advance() -> Exits:
            self.evaluator.value(update)
            return self._leave()

        def work() -> Exits:
            return self._sequence([lambda: _rename(self.run(body), "continue", "next"), advance])

        def turn() -> Exits:
            return self._if(condition(), work, partial(self._leave, "break"))

        def later_turns() -> Exits:
            # What a turn changes becomes unknown, until one turn stands for them all.
            while True:
                before = dict(self.memory.cells)
                exits = turn()
                again = exits.pop("next", None)
                changed = [c for c, v in before.items() if again and v is not UNKNOWN and again.cells.get(c) != v]
                if not changed:
                    return exits
                self.memory.cells = before | dict.fromkeys(changed, UNKNOWN)

        return _rename(self._sequence([*[turn] * self.evaluator.call.exact_turns, later_turns]), "break", "next")

    def _for_each(self, node: Node) -> Exits:
        variable, members, body = variables(node)[0], child(node, "right"), child(node, "body")
        items = self.evaluator.value(members)
        if variable.is_reference and not variable.is_constant:
            self.evaluator.spoil(members)

        def turn(member: Value) -> Exits:
            self.evaluator.bind(variable, member)
            return _rename(self.run(body), "continue", "next")

        def turns(leaf: Value) -> Exits:
            if isinstance(leaf, Items) and len(leaf.members) <= _MOST_TURNS:
                return _rename(self._sequence(partial(turn, member) for member in leaf.members), "break", "next")
            self.evaluator.bind(variable, UNKNOWN)
            return self._loop(lambda: UNKNOWN, body)

        return self._paths((where(items, leaf), partial(turns, leaf)) for leaf in leaves(items))

    def _switch(self, node: Node) -> Exits:
        subject = self.evaluator.value(child(node, "condition"))
        cases = child(node, "body").named_children
        if any(case.type != "case_statement" for case in cases):
            raise Unclear
        labels = [case.child_by_field_name("value") for case in cases]
        bodies = [case.named_children[bool(label) :] for case, label in zip(cases, labels, strict=True)]
        entries: list[Value] = []
        unmatched: Value = True
        for label in labels:
            matches = binary("==", subject, self.evaluator.value(label)) if label else False
            entries.append(combine(may_be_true, matches))
            unmatched = both(unmatched, combine(may_be_false, matches))
        entries.append(False)
        entries[labels.index(None) if None in labels else -1] = unmatched
        paths = [(entry, partial(self._all, [s for b in bodies[n:] for s in b])) for n, entry in enumerate(entries)]
        return _rename(self._paths(paths), "break", "next")
