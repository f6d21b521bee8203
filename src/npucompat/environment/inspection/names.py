"""Finds every name of torch and torch_npu that a Python file uses, with the guards around each. Nothing is run."""

import ast
import builtins
import contextlib
from collections import ChainMap, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from npucompat.environment.inspection import guards
from npucompat.environment.inspection.guards import NO_TEST, Guard, Test, last_name
from npucompat.environment.inspection.scopes import (
    ROOTS,
    Binding,
    Named,
    Scope,
    is_probe,
    is_torchs,
    key_of,
    named_by,
    test_in,
)
from npucompat.model.inspection import Call, Condition, Query, Use

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
# This has the aliases and tests of other files, by the last part of each module's name.
Exports = Mapping[str, Mapping[str, Binding]]


class _Context(NamedTuple):
    scope: Scope
    guard: Guard = Guard()
    caught: frozenset[str] = frozenset()
    # A variable that is set here tells whether these names exist.
    tried: Test = NO_TEST
    # Here a fallback is bound, which does not replace the first choice.
    is_fallback: bool = False


def _call_of(node: ast.Call) -> Call:
    plain = next((index for index, one in enumerate(node.args) if isinstance(one, ast.Starred)), len(node.args))
    keywords = tuple(sorted(one.arg for one in node.keywords if one.arg))
    return Call(plain, keywords, plain < len(node.args) or len(keywords) < len(node.keywords))


class Names(ast.NodeVisitor):
    def __init__(self, tree: ast.Module, file: str, lines: list[str], exports: Exports) -> None:
        self.uses: list[Use] = []
        self.computed: list[str] = []
        self.guarded = 0
        self.variables: dict[str, Binding] = {}
        self._file, self._lines, self._exports = file, lines, exports
        self._starred: list[str] = []
        self._reads_annotations = True
        self._at = _Context(ChainMap(self.variables))
        # A function's body runs later, and sees all that the file has defined by then.
        self._functions: deque[tuple[_Function, _Context]] = deque()
        self._block(tree.body)
        while self._functions:
            function, self._at = self._functions.popleft()
            self._block([function.body] if isinstance(function, ast.Lambda) else function.body)

    @contextlib.contextmanager
    def _within(self, guard: Guard, **changes: object) -> Iterator[None]:
        before = self._at
        self._at = before._replace(guard=before.guard | guard, **changes)  # type: ignore[arg-type]
        yield
        self._at = before

    def _block(self, nodes: Iterable[ast.AST], guard: Guard = NO_TEST.if_true, **changes: object) -> None:
        with self._within(guard, **changes):
            for node in nodes:
                self.visit(node)

    def _guard_the_rest(self, guard: Guard) -> None:
        self._at = self._at._replace(guard=self._at.guard | guard)

    def _test(self, node: ast.AST) -> Test:
        return guards.read_test(node, lambda part: test_in(part, self._at.scope))

    def _place(self, node: ast.expr | ast.stmt | ast.alias) -> str:
        return f"{self._file}:{node.lineno}: {self._lines[node.lineno - 1].strip()[:300]}"

    def _use(
        self, named: Named, node: ast.expr | ast.stmt | ast.alias, call: Call | None = None, **facts: bool
    ) -> None:
        if named.name == named.alias.name and not call:
            return
        guard = self._at.guard | named.alias.guard
        if guard.is_version_test:
            self.guarded += 1
            return
        # If the alias's own name is gone, the line that made the alias tells of that.
        own = (Condition(named.alias.name, True),) if "." in named.alias.name else ()
        is_import = isinstance(node, ast.alias) or (isinstance(node, ast.Call) and not named.alias.name)
        errors = guards.IMPORT_ERRORS if is_import else guards.ATTRIBUTE_ERRORS
        use = Use(
            query=Query(named.name, call),
            place=self._place(node),
            conditions=guard.conditions + own,
            may_be_missing=bool(self._at.caught & errors),
            may_not_fit=bool(self._at.caught & guards.CALL_ERRORS),
            **facts,
        )
        self.uses.append(use)

    def _bind(self, key: str, name: str = "", test: Test = NO_TEST) -> None:
        scope = self._at.scope
        if self._at.is_fallback and scope.get(key, Binding()) != Binding():
            return
        if name and test == NO_TEST and self._at.tried != NO_TEST:
            test = guards.existence_of(name)
        binding = Binding(name, test, Guard() if name in ROOTS else self._at.guard)
        # The methods of a class share the attributes of `self`.
        (next((one for one in scope.maps if "self." in one), scope) if key.startswith("self.") else scope)[key] = (
            binding
        )

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            if is_torchs(name):
                self._use(Named(alias.name, Binding()), alias)
            self._bind(alias.asname or name, name if is_torchs(name) else "")
            self._bind_module(alias.asname or name, name)

    def _bind_module(self, variable: str, module: str) -> None:
        for key, binding in self._exports.get(module.rpartition(".")[2], {}).items():
            self._at.scope[f"{variable}.{key}"] = binding

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = node.module or ""
        exported = self._exports.get(module.rpartition(".")[2], {})
        for alias in node.names:
            variable = alias.asname or alias.name
            if is_torchs(module) and not node.level:
                name = module if alias.name == "*" else f"{module}.{alias.name}"
                self._use(Named(name, Binding()), alias)
                self._starred += [module] if alias.name == "*" else []
                self._bind(variable, name)
            elif alias.name == "*":
                self._at.scope.update(exported)
            elif alias.name in exported:
                self._at.scope[variable] = exported[alias.name]
            else:
                self._bind(variable)
                self._bind_module(variable, alias.name)
                self._reads_annotations &= (module, alias.name) != ("__future__", "annotations")

    def _named(self, node: ast.expr, call: Call | None = None) -> bool:
        """Notes the use, and returns whether the expression is a name of torch."""
        if named := named_by(node, self._at.scope):
            inner = node
            while isinstance(inner, ast.Attribute):
                inner = inner.value
            with self._within(self._test(inner).if_true if is_probe(inner) else Guard()):
                self._use(named, node, call)
        elif self._starred and isinstance(node, ast.Name) and node.id not in self._at.scope:
            for module in () if hasattr(builtins, node.id) else self._starred:
                self._use(Named(f"{module}.{node.id}", Binding(module)), node, call, is_guess=True)
            return True
        return bool(named)

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Load):
            self._named(node)
        else:
            self._bind(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if isinstance(node.ctx, ast.Store) and (parent := named_by(node.value, self._at.scope)):
            self._use(Named(f"{parent.name}.{node.attr}", parent.alias), node, is_patch=True)
            self.visit(node.value)
        elif not self._named(node):
            self.visit(node.value)

    def visit_Call(self, node: ast.Call) -> None:
        if not is_probe(node) and self._named(node):
            return
        if last_name(node.func) == "getattr" and len(node.args) == 2 and named_by(node.args[0], self._at.scope):
            self.computed.append(self._place(node))
        if not self._named(node.func, _call_of(node)):
            self.visit(node.func)
        for argument in (*node.args, *node.keywords):
            self.visit(argument)

    def visit_Constant(self, node: ast.Constant) -> None:
        """The inherited method is slow."""

    def _assign(self, targets: list[ast.expr], value: ast.expr) -> None:
        self.visit(value)
        named, test = named_by(value, self._at.scope), self._test(value)
        if isinstance(value, ast.Constant) and value.value is True:
            test = self._at.tried if self._at.tried != NO_TEST else Test(self._at.guard, self._at.guard.vague())
        for target in targets:
            is_patch = isinstance(target, ast.Attribute) and named_by(target.value, self._at.scope)
            if is_patch or not key_of(target):
                self.visit(target)
            # `torch_npu = None` stands for an import that may fail.
            elif not (isinstance(value, ast.Constant) and not value.value and key_of(target) in self._at.scope):
                self._bind(key_of(target), named.name if named else "", test)

    def visit_Assign(self, node: ast.Assign) -> None:
        self._assign(node.targets, node.value)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self._assign([node.target], node.value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if self._reads_annotations and "return" not in self._at.scope:
            self.visit(node.annotation)
        if node.value:
            self._assign([node.target], node.value)

    def visit_If(self, node: ast.If) -> None:
        if last_name(node.test) == "TYPE_CHECKING":
            self._block(node.orelse)
            return
        self.visit(node.test)
        test = self._test(node.test)
        self._block(node.body, test.if_true)
        self._block(node.orelse, test.if_false, is_fallback=self._at.is_fallback or test != NO_TEST)
        for block, otherwise in ((node.body, test.if_false), (node.orelse, test.if_true)):
            if guards.leaves(block):
                self._guard_the_rest(otherwise)
            elif guards.raises(block):
                # A program that refuses old versions still runs the rest on all others.
                self._guard_the_rest(Guard(otherwise.conditions))

    def visit_IfExp(self, node: ast.IfExp) -> None:
        self.visit(node.test)
        test = self._test(node.test)
        self._block([node.body], test.if_true)
        self._block([node.orelse], test.if_false)

    def visit_BoolOp(self, node: ast.BoolOp) -> None:
        with self._within(Guard()):
            for value in node.values:
                self.visit(value)
                test = self._test(value)
                self._guard_the_rest(test.if_true if isinstance(node.op, ast.And) else test.if_false)

    def visit_Try(self, node: ast.Try) -> None:
        handlers = [one for one in node.handlers if not guards.raises(one.body)]
        caught = self._at.caught.union(*(guards.caught_by(one.type) for one in handlers))
        first, guarded = len(self.uses), self.guarded
        tried = guards.existence_of(ROOTS[0]) if handlers else self._at.tried
        with self._within(Guard(), caught=caught):
            for statement in node.body:
                self._at = self._at._replace(tried=tried)
                self.visit(statement)
                if names := [use.query.name for use in self.uses[first:] if use.may_be_missing]:
                    tried = guards.all_of(map(guards.existence_of, names))
        is_probing = any(use.may_be_missing for use in self.uses[first:]) or self.guarded > guarded
        for handler in node.handlers:
            # This runs only where the first choice fails. If an import is all that can fail, that place is known.
            only_lookups = (
                guards.caught_by(handler.type) <= (guards.IMPORT_ERRORS | {"AttributeError"}) - guards.CALL_ERRORS
            )
            is_known = is_probing and only_lookups and len(tried.if_true.conditions) == 1
            missing = Guard((Condition(tried.if_true.conditions[0].name, False),)) if is_known else None
            has_tried = any(use.may_be_missing or use.may_not_fit for use in self.uses[first:])
            self._block(handler.body, missing or Guard(is_version_test=has_tried), is_fallback=True)
        self._block(node.orelse, tried.if_true, tried=tried)
        self._block(node.finalbody)
        if is_probing and handlers and all(guards.leaves(one.body) for one in handlers):
            self._guard_the_rest(tried.if_true)

    def visit_With(self, node: ast.With) -> None:
        self._block(node.items)
        calls = [item.context_expr for item in node.items if isinstance(item.context_expr, ast.Call)]
        errors = [one for call in calls if last_name(call.func) in ("suppress", "raises") for one in call.args]
        self._block(node.body, caught=self._at.caught.union(*map(guards.caught_by, errors)))

    def _loop(self, node: ast.AST) -> None:
        """A `continue` guards only the rest of its loop."""
        self._block(ast.iter_child_nodes(node))

    visit_For = visit_While = _loop

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> None:
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        self._block([*node.generators, *results], scope=self._at.scope.new_child())

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _comprehension

    def _skipped_unless(self, decorators: list[ast.expr]) -> Guard:
        guard = Guard()
        for one in decorators:
            self.visit(one)
            if isinstance(one, ast.Call) and one.args and (name := last_name(one.func).lower()).startswith("skip"):
                guard |= self._test(one.args[0])[name != "skipunless"]
        return guard

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._block([*node.bases, *node.keywords])
        scope = self._at.scope.new_child({"self.": Binding()}).new_child({"class": Binding()})
        self._block(node.body, self._skipped_unless(node.decorator_list), scope=scope)
        self._bind(node.name)

    def _function(self, node: _Function) -> None:
        parameters = [one for one in ast.iter_child_nodes(node.args) if isinstance(one, ast.arg)]
        self._block(filter(None, [*node.args.defaults, *node.args.kw_defaults]))
        guard = self._at.guard
        if not isinstance(node, ast.Lambda):
            if self._reads_annotations:
                self._block(filter(None, [node.returns, *(one.annotation for one in parameters)]))
            guard |= self._skipped_unless(node.decorator_list)
            self._bind(node.name, test=self._tested_by(node))
        # A method does not see the variables of its class.
        outer = self._at.scope.parents if "class" in self._at.scope.maps[0] else self._at.scope
        scope = outer.new_child(dict.fromkeys(["return", *(one.arg for one in parameters)], Binding()))
        self._functions.append((node, _Context(scope, guard)))

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = _function

    def _tested_by(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> Test:
        """Recognises a helper such as `def has_fusion(): return hasattr(...)`."""
        last = function.body[-1]
        return self._test(last.value) if isinstance(last, ast.Return) and last.value else NO_TEST
