"""What a header declares, as libclang reads it: its selectors, their inputs and fields, and its rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from clang import cindex
from clang.cindex import Cursor, CursorKind, Type, TypeKind

RECORDS = (CursorKind.STRUCT_DECL, CursorKind.CLASS_DECL)
ALIASES = (CursorKind.TYPE_ALIAS_DECL, CursorKind.TYPEDEF_DECL)
INTEGERS = range(TypeKind.CHAR_U.value, TypeKind.INT128.value + 1)


class Member(NamedTuple):
    """A number, switch or enum, at any depth of a struct."""

    path: str  # such as lookback.delay.kind
    type: str
    values: dict[str, int]  # an enum's
    most: int

    @property
    def part(self) -> str:
        return self.path.rpartition(".")[0]

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2].lower()

    @property
    def is_number(self) -> bool:
        return self.type != "bool" and not self.values

    def shown(self, number: int) -> int | str:
        if self.type == "bool":
            return bool(number)
        return next((word for word, value in self.values.items() if value == number), number)


class CppParameter(NamedTuple):
    name: str
    type: str
    members: list[Member]


class Selector(NamedTuple):
    """A struct whose call operator takes a card and returns a struct."""

    name: str  # with its namespaces
    members: list[Member]  # empty if it has a constructor
    made_from: list[CppParameter]
    called_with: list[CppParameter]
    card: CppParameter
    usual_card: str  # a function that returns one, if there is any
    policy: str
    fields: list[Member]
    unread: list[str]  # inputs and fields of other types, such as pointers
    body: tuple[int, int] | None  # the call operator's, in bytes, if this header holds it
    operator: Cursor

    @property
    def parameters(self) -> list[CppParameter]:
        return [one for one in (*self.made_from, *self.called_with) if one is not self.card]

    @property
    def inputs(self) -> list[Member]:
        return [*(member for one in self.parameters for member in one.members), *self.members]


class Outline(NamedTuple):
    selectors: list[Selector]
    rows: dict[int, bool]  # the line of each return statement, and whether it returns a policy or a part of one
    unread: list[str]


def parse(header: Path, options: Sequence[str]) -> Outline:
    arguments = ["-x", "c++", "-Wno-everything", "-ferror-limit=0", *options]
    with_macros = cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD
    unit = cindex.Index.create().parse(str(header), arguments, options=with_macros)
    nodes = [node for top in unit.cursor.get_children() if _is_in(top, header) for node in top.walk_preorder()]
    selectors, unread, policies = {}, [], set[str]()
    for node in nodes:
        if sort_of(node) in (*RECORDS, *ALIASES) and sort_of(node.semantic_parent) is not CursorKind.CLASS_TEMPLATE:
            record = node.type.get_canonical()
            if record.spelling not in selectors and (selector := _selector(record, header, policies)):
                selectors[record.spelling] = selector
        elif sort_of(node) in (CursorKind.CLASS_TEMPLATE, CursorKind.FUNCTION_TEMPLATE) and any(
            inner.spelling == "operator()" for inner in (node, *node.get_children())
        ):
            unread.append(f"the template at line {node.location.line}")
    for problem in unit.diagnostics:
        if problem.severity >= problem.Error and _is_in(problem, header):
            unread.append(f"line {problem.location.line}, which the parser cannot read ({problem.spelling})")
    rows = {
        node.location.line: any(_spelling(value.type) in policies for value in node.get_children())
        for node in nodes
        if sort_of(node) is CursorKind.RETURN_STMT and _is_in(node, header)
    }
    return Outline(list(selectors.values()), rows, unread)


def sort_of(node: Cursor | Type | None) -> CursorKind | TypeKind | None:
    try:
        return None if node is None else node.kind
    except ValueError:  # the bindings have no names for some of C++20's
        return None


def _is_in(node: Cursor | cindex.Diagnostic, header: Path) -> bool:
    return bool(node.location.file) and node.location.file.name == str(header)


def plain(kind: Type) -> Type:
    kind = kind.get_canonical()
    return kind.get_pointee() if sort_of(kind) in (TypeKind.LVALUEREFERENCE, TypeKind.RVALUEREFERENCE) else kind


def _spelling(kind: Type) -> str:
    return plain(kind).spelling.removeprefix("const ").replace("(anonymous namespace)::", "")


def _lineage(record: Type) -> Iterator[Type]:
    """The record, then its bases."""
    yield record
    for node in record.get_declaration().get_children():
        if sort_of(node) is CursorKind.CXX_BASE_SPECIFIER:
            yield from _lineage(node.type.get_canonical())


def fields_of(record: Type) -> list[Cursor]:
    return [field for one in reversed(list(_lineage(record))) for field in one.get_fields()]


def _declared(record: Type, kind: CursorKind) -> list[Cursor]:
    return [node for one in _lineage(record) for node in one.get_declaration().get_children() if sort_of(node) is kind]


def _flattened(kind: Type, path: str, unread: list[str], records: set[str]) -> list[Member]:
    """Adds what it cannot read to `unread`, and the structs that it passes to `records`."""
    kind = plain(kind)
    if sort_of(kind) is TypeKind.RECORD and sort_of(kind.get_declaration()) is not CursorKind.UNION_DECL:
        records.add(_spelling(kind))
        inner = [(field.type, f"{path}.{field.spelling}".lstrip(".")) for field in fields_of(kind)]
    elif sort_of(kind) is TypeKind.CONSTANTARRAY:
        inner = [(kind.element_type, f"{path}[{at}]") for at in range(kind.element_count)]
    elif sort_of(kind) in (TypeKind.ENUM, TypeKind.BOOL) or getattr(sort_of(kind), "value", 0) in INTEGERS:
        words = _declared(kind, CursorKind.ENUM_CONSTANT_DECL) if sort_of(kind) is TypeKind.ENUM else []
        most = 2 ** (8 * min(kind.get_size(), 8) - 1) - 1
        return [Member(path, _spelling(kind), {word.spelling: word.enum_value for word in words}, most)]
    else:
        unread.append(f"{path}, a {kind.spelling}")
        return []
    return [member for one in inner for member in _flattened(*one, unread, records)]


def _selector(record: Type, header: Path, policies: set[str]) -> Selector | None:
    if sort_of(record) is not TypeKind.RECORD or "(lambda" in record.spelling:
        return None
    for call in _declared(record, CursorKind.CXX_METHOD):
        kinds = [plain(argument.type) for argument in call.get_arguments()]
        cards = [at for at, kind in enumerate(kinds) if sort_of(kind) is TypeKind.RECORD]
        if call.spelling == "operator()" and cards and sort_of(plain(call.result_type)) is TypeKind.RECORD:
            break
    else:
        return None
    call, unread = call.get_definition() or call, list[str]()

    def parameters(function: Cursor) -> list[CppParameter]:
        named = [(one.spelling or f"unnamed_{at}", one.type) for at, one in enumerate(function.get_arguments())]
        return [CppParameter(name, _spelling(kind), _flattened(kind, name, unread, set())) for name, kind in named]

    called_with = parameters(call)
    card = called_with[cards[0]]
    unread[:] = [one for one in unread if not one.startswith(f"{card.name}.")]
    makers = [
        f"{card.type}::{method.spelling}"
        for method in _declared(kinds[cards[0]], CursorKind.CXX_METHOD)
        if method.is_static_method() and _spelling(method.result_type) == card.type and not [*method.get_arguments()]
    ]
    constructors = [
        one
        for one in _declared(record, CursorKind.CONSTRUCTOR)
        if [*one.get_arguments()] and not (one.is_copy_constructor() or one.is_move_constructor())
    ]
    made_from = parameters(max(constructors, key=lambda one: len([*one.get_arguments()]))) if constructors else []
    members = [] if constructors else _flattened(record, "", unread, set())
    fields = _flattened(call.result_type, "", unread, policies)
    bodies = [one.extent for one in call.get_children() if sort_of(one) is CursorKind.COMPOUND_STMT]
    body = (bodies[0].start.offset, bodies[0].end.offset) if bodies and _is_in(call, header) else None
    name, policy, maker = _spelling(record), _spelling(call.result_type), "".join(makers[:1])
    return Selector(name, members, made_from, called_with, card, maker, policy, fields, unread, body, call)
