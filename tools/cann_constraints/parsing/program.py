"""Parses C++ files, and finds what a name means in each."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from . import macros
from .sources import Source

_PARSER = Parser(Language(tree_sitter_cpp.language()))
_WANTED = r"(^|/)op_api/.*\.(h|cpp)$|^common/inc/.*\.h$|opdev/(op_common/)?\w+\.h$|/format_utils\.cpp$"
# Every kernel sees these, some of them through headers that are not published.
_CHECKING_MACROS = "aclnn_kernels/common/op_error_check.h"
_ALWAYS_INCLUDED = ("op_log.h", "platform.h", "data_type_utils.h", "format_utils.h")
ENTRY = re.compile(r"aclnnStatus\s+(acl\w+)GetWorkspaceSize\s*\([^;{}]*\)\s*\{")
_NAMES = ("identifier", "field_identifier", "type_identifier", "qualified_identifier")


def text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def child(node: Node, name: str) -> Node:
    found = node.child_by_field_name(name)
    assert found, f"{node.type} has no {name}"
    return found


def last_name(spelling: str) -> str:
    """Returns `c` for `a::b::c<d>`."""
    return spelling.partition("<")[0].rpartition("::")[2].strip()


def declarators(node: Node | None) -> Iterator[Node]:
    """Returns the layers of a declarator, from the outside down to its name."""
    while node:
        yield node
        if node.type in _NAMES or node.type == "structured_binding_declarator":
            return
        node = node.child_by_field_name("declarator") or next(iter(node.named_children), None)


@dataclass(frozen=True)
class Variable:
    name: str
    type: str
    layers: tuple[str, ...]
    is_constant: bool
    initial: Node | None

    @property
    def is_reference(self) -> bool:
        return "reference_declarator" in self.layers

    @property
    def is_pointer(self) -> bool:
        return "pointer_declarator" in self.layers


def variables(declaration: Node) -> list[Variable]:
    """Returns what a declaration, a field or a parameter declares."""
    is_constant = any(part.type == "type_qualifier" and "const" in text(part) for part in declaration.children)
    type_name = text(declaration.child_by_field_name("type"))
    found = []
    declared: Sequence[Node | None] = declaration.children_by_field_name("declarator")
    for outer in declared or [None]:
        layers = list(declarators(outer))
        kinds = tuple(layer.type for layer in layers)
        initial = declaration.child_by_field_name("default_value") or declaration.child_by_field_name("value")
        if outer and outer.type in ("init_declarator", "function_declarator"):
            # `Engine engine(params);` parses as the declaration of a function.
            initial = outer.child_by_field_name("value") or outer.child_by_field_name("parameters")
        name = text(layers[-1]) if layers else ""
        found.append(Variable(name, type_name, kinds, is_constant and "pointer_declarator" not in kinds, initial))
    return found


@dataclass(eq=False)
class Function:
    node: Node
    file: "File"
    owner: str

    @cached_property
    def parameters(self) -> list[Variable]:
        layer = next(d for d in declarators(child(self.node, "declarator")) if d.type == "function_declarator")
        parameters = [variables(node)[0] for node in child(layer, "parameters").named_children]
        return [parameter for parameter in parameters if parameter.type != "void" or parameter.layers]


@dataclass(eq=False)
class Class:
    name: str
    file: "File"
    bases: list[str]
    fields: list[Variable]


@dataclass
class Definitions:
    functions: defaultdict[str, list[Function]] = field(default_factory=lambda: defaultdict(list))
    constants: defaultdict[str, list[Variable | int | None]] = field(default_factory=lambda: defaultdict(list))
    classes: dict[str, Class] = field(default_factory=dict)


class File:
    def __init__(self, program: "Program", path: str, content: str) -> None:
        self.program, self.path, self.content = program, path, content

    @cached_property
    def scanned(self) -> macros.Text:
        return macros.scan(self.content)

    @cached_property
    def included(self) -> list["File"]:
        return [file for name in self.scanned.includes if (file := self.program.header(name, self.path))]

    @cached_property
    def visible(self) -> list["File"]:
        """Returns this file and all that it includes, nearest first."""
        files = [self]
        for file in files:
            files += [other for other in dict.fromkeys(file.included) if other not in files]
        return files + [file for file in self.program.prelude if file not in files]

    @cached_property
    def linked(self) -> list["File"]:
        """Returns the files that implement the visible headers."""
        return [file for header in self.visible if (file := self.program.implementation(header))]

    @cached_property
    def definitions(self) -> Definitions:
        # Some headers use the checking macros, and leave it to their includer to define them.
        files = filter(None, [*self.visible, self.program.header(_CHECKING_MACROS, self.path)])
        known = {name: macro for file in reversed(list(files)) for name, macro in file.scanned.macros.items()}
        found = Definitions()
        self._collect(_PARSER.parse(macros.expand(self.scanned.code, known).encode()).root_node, "", found)
        return found

    def _collect(self, parent: Node, owner: str, found: Definitions) -> None:
        for node in parent.named_children:
            if node.type == "function_definition":
                layers = list(declarators(node.child_by_field_name("declarator")))
                if node.child_by_field_name("body") and any(d.type == "function_declarator" for d in layers):
                    scope, _, name = text(layers[-1]).rpartition("::")
                    found.functions[name].append(Function(node, self, owner or last_name(scope)))
            elif node.type in ("class_specifier", "struct_specifier"):
                self._collect_class(node, found)
            elif node.type == "enumerator_list":
                _collect_enumerators(node, found)
            else:
                if node.type == "declaration" or (node.type == "field_declaration" and _is_static(node)):
                    for variable in variables(node):
                        if "function_declarator" not in variable.layers:
                            found.constants[variable.name].append(variable)
                if node.type not in ("init_declarator", "compound_statement"):
                    self._collect(node, owner, found)

    def _collect_class(self, node: Node, found: Definitions) -> None:
        if body := node.child_by_field_name("body"):
            name = last_name(text(node.child_by_field_name("name")))
            clauses = [part for part in node.children if part.type == "base_class_clause"]
            bases = [last_name(text(b)) for c in clauses for b in c.named_children if b.type != "access_specifier"]
            members = [m for m in body.named_children if m.type == "field_declaration" and not _is_static(m)]
            fields = [v for m in members for v in variables(m) if v.name and "function_declarator" not in v.layers]
            found.classes[name] = Class(name, self, bases, fields)
            self._collect(body, name, found)

    def functions(self, name: str, owner: str = "") -> list[Function]:
        for files in (self.visible, self.linked):
            found = [f for file in files for f in file.definitions.functions.get(name, ()) if f.owner == owner]
            if found:
                return found
        return []

    def constants(self, name: str) -> list[tuple["File", Variable | int | None]]:
        found = [(file, value) for file in self.visible for value in file.definitions.constants.get(name, ())]
        return [pair for pair in found if pair[0] is self] or found

    def class_named(self, name: str) -> Class | None:
        return next((f.definitions.classes[name] for f in self.visible if name in f.definitions.classes), None)


def _is_static(node: Node) -> bool:
    return any(text(part) == "static" for part in node.children)


def _collect_enumerators(body: Node, found: Definitions) -> None:
    numbers: dict[str, int | None] = {}
    number: int | None = -1
    for entry in body.named_children:
        if given := text(entry.child_by_field_name("value")):
            number = int(given) if given.lstrip("-").isdigit() else numbers.get(given)
        elif number is not None:
            number += 1
        name = text(entry.child_by_field_name("name"))
        numbers[name] = number
        found.constants[name].append(number)


class Program:
    """A Program is the libraries of one release, read together."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._by_name: defaultdict[str, list[File]] = defaultdict(list)
        self.entries: defaultdict[str, list[File]] = defaultdict(list)
        for number, source in enumerate(sources):
            for path, content in source.read(_WANTED).items():
                if "stub" in path and not path.endswith(".h"):
                    continue
                file = File(self, f"{number}/{path}", content)
                self._by_name[posixpath.basename(path)].append(file)
                if path.endswith(".cpp"):
                    for kernel in dict.fromkeys(ENTRY.findall(content)):
                        self.entries[kernel].append(file)
        self.prelude = [found for name in _ALWAYS_INCLUDED if (found := self.header(f"opdev/{name}", ""))]

    def header(self, name: str, includer: str) -> File | None:
        ending = "/" + re.sub(r"^(\.\.?/)+", "", name)
        if "opdev/" in ending and posixpath.basename(name) not in _ALWAYS_INCLUDED:
            return None
        files = [file for file in self._by_name.get(posixpath.basename(name), ()) if file.path.endswith(ending)]
        return max(files, key=lambda file: len(posixpath.commonpath([file.path, includer])), default=None)

    def implementation(self, header: File) -> File | None:
        stem = header.path.removesuffix(".h")
        files = self._by_name.get(posixpath.basename(stem) + ".cpp", ())
        return next((file for file in files if file.path == stem + ".cpp" or header in self.prelude), None)
