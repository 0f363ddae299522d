"""Which fields of a selector's answer are computed from which, as the header's source shows it.

Each field is traced back through variables, calls, constructors and initializers to the expressions that it is made of.
A field follows from another if it is made of an expression that is the other's whole value. The order of statements is
ignored, so a variable stands for all that is ever written to it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from ctypes import byref, c_uint
from functools import cache, partial
from itertools import chain, pairwise, repeat
from typing import NamedTuple

from clang import cindex
from clang.cindex import Cursor, CursorKind, Type, TypeKind

from muhlab.lab.tree.parsing import fields_of, plain, sort_of

Names = tuple[str, ...]  # the way to a member of a struct; the items of an array are not told apart
CASTS = (CursorKind.CXX_FUNCTIONAL_CAST_EXPR, CursorKind.CSTYLE_CAST_EXPR, CursorKind.CXX_STATIC_CAST_EXPR)
WRAPPERS = (*CASTS, CursorKind.UNEXPOSED_EXPR, CursorKind.PAREN_EXPR)
LOOPS = (CursorKind.WHILE_STMT, CursorKind.DO_STMT, CursorKind.FOR_STMT, CursorKind.CXX_FOR_RANGE_STMT)
BRANCHES = (*LOOPS, CursorKind.IF_STMT, CursorKind.SWITCH_STMT, CursorKind.CONDITIONAL_OPERATOR)
OPERATORS = (CursorKind.BINARY_OPERATOR, CursorKind.COMPOUND_ASSIGNMENT_OPERATOR, CursorKind.UNARY_OPERATOR)
NAMED = (CursorKind.DECL_REF_EXPR, CursorKind.MEMBER_REF_EXPR)
VARIABLES = (CursorKind.VAR_DECL, CursorKind.PARM_DECL, CursorKind.UNEXPOSED_DECL)
INDIRECT = (TypeKind.LVALUEREFERENCE, TypeKind.RVALUEREFERENCE, TypeKind.POINTER)
COMPOSITE = (TypeKind.RECORD, TypeKind.CONSTANTARRAY, TypeKind.POINTER)


class CallFrame(NamedTuple):
    key: Hashable  # equal for calls that are the same computation
    function: Cursor | None
    arguments: Sequence["Value"] = ()
    this: "Value | None" = None
    caller: "CallFrame | None" = None


GLOBAL = CallFrame("global", None)


class Value(NamedTuple):
    node: Cursor
    call: CallFrame


class Write(NamedTuple):
    target: Names
    value: Value
    conditions: Sequence[Value] = ()


class Origins(NamedTuple):
    whole: set[Hashable]  # the expressions that may be the field's value
    parts: set[Hashable]  # all that it is made of, and the conditions that choose among them


def origins(operator: Cursor) -> dict[str, Callable[[], Origins]]:
    """For each field of what this call operator returns, by its path. Each is traced when it is first called for."""
    flow = _Flow(operator)
    return {".".join(names): cache(partial(flow.origins, names, kind)) for names, kind in _leaves(operator.result_type)}


def _leaves(kind: Type) -> Iterator[tuple[Names, Type]]:
    if sort_of(kind := plain(kind)) is TypeKind.CONSTANTARRAY:
        yield from _leaves(kind.element_type)
    elif sort_of(kind) is TypeKind.RECORD:
        yield from (((one.spelling, *rest), leaf) for one in fields_of(kind) for rest, leaf in _leaves(one.type))
    else:
        yield (), kind


def _operands(node: Cursor) -> list[Cursor]:
    return [one for one in node.get_children() if not (kind := sort_of(one)) or kind.is_expression()]


def _bare(node: Cursor) -> Cursor:
    """Without casts and brackets. A template's parameter is a nameless reference around its value."""
    while len(inner := _operands(node)) == 1 and (
        sort_of(node) in WRAPPERS or (sort_of(node) in NAMED and not node.spelling)
    ):
        node = inner[0]
    return node


def _spot(node: Cursor) -> tuple[str, int]:
    """Where it is written. That is the use of a macro for its body, and the argument itself for an argument."""
    offset = c_uint()
    cindex.conf.lib.clang_getFileLocation(node.location, None, None, None, byref(offset))
    return str(node.location.file), offset.value


def _template_arguments(node: Cursor) -> list[Cursor]:
    name = _bare([*_operands(node), node][0]) if sort_of(node) is CursorKind.CALL_EXPR else node
    return _operands(name) if sort_of(name) is CursorKind.DECL_REF_EXPR else []


def _has_members(node: Cursor) -> bool:
    """A method stands for its object."""
    is_method = sort_of(node) is CursorKind.MEMBER_REF_EXPR and sort_of(node.referenced) is CursorKind.CXX_METHOD
    return is_method or sort_of(plain(node.type)) in COMPOSITE


def _is_own(kind: Type) -> bool:
    """Whether it is a struct of the tree's."""
    return sort_of(plain(kind)) is TypeKind.RECORD and not plain(kind).get_declaration().location.is_in_system_header


def _holds(node: Cursor, *kinds: CursorKind) -> bool:
    return any(sort_of(one) in kinds for one in node.walk_preorder())


def _tests(branch: Cursor) -> list[Cursor]:
    """What decides which of its statements run, and how often."""
    kind, operands = sort_of(branch), _operands(branch)
    tests = [one for one in operands if sort_of(one.type) is TypeKind.BOOL or kind is CursorKind.SWITCH_STMT]
    if kind not in LOOPS:
        return tests[:1]
    inner = (one for one in branch.walk_preorder() if sort_of(one) is CursorKind.IF_STMT)
    exits = (one for one in inner if _holds(one, CursorKind.BREAK_STMT, CursorKind.CONTINUE_STMT))
    return [*tests, *(test for one in exits for test in _tests(one))]


def _is_written(operand: Cursor) -> bool:
    """One that is only read stands behind a conversion."""
    if sort_of(operand) is CursorKind.PAREN_EXPR:
        return _is_written(_operands(operand)[0])
    if sort_of(operand) is CursorKind.UNARY_OPERATOR:
        return sort_of(plain(_operands(operand)[0].type)) is TypeKind.POINTER
    return sort_of(operand) in (*NAMED, CursorKind.ARRAY_SUBSCRIPT_EXPR) or _returns_a_reference(operand)


def _returns_a_reference(node: Cursor) -> bool:
    function = node.referenced if sort_of(node) is CursorKind.CALL_EXPR else None
    return bool(function and sort_of(function.result_type.get_canonical()) in INDIRECT)


def _elements(kind: Type, given: list[Cursor]) -> Iterator[tuple[Names, Cursor]]:
    """Takes the members of a struct from the front of an initializer list, with or without inner braces."""
    members = kind.get_declaration().get_children()
    slots = [((), one.type) for one in members if sort_of(one) is CursorKind.CXX_BASE_SPECIFIER]
    for names, inner in [*slots, *(((field.spelling,), field.type) for field in kind.get_fields())]:
        if not given:
            return
        first, inner = given[0], plain(inner)
        is_whole = sort_of(first) is CursorKind.INIT_LIST_EXPR or sort_of(plain(first.type)) is sort_of(inner)
        if designators := [one.spelling for one in first.get_children() if sort_of(one) is CursorKind.MEMBER_REF]:
            yield tuple(designators), _operands(given.pop(0))[-1]
        elif sort_of(inner) is TypeKind.RECORD and not is_whole:
            yield from (((*names, *rest), node) for rest, node in _elements(inner, given))
        else:
            count = inner.element_count if sort_of(inner) is TypeKind.CONSTANTARRAY and not is_whole else 1
            yield from ((names, given.pop(0)) for _ in given[:count])


class _Flow:
    def __init__(self, operator: Cursor) -> None:
        self._top = CallFrame((), operator)
        self._writes: dict[Hashable, list[Write]] = defaultdict(list)  # by variable, call or new object
        self._bindings: dict[int, tuple[Cursor, Names]] = {}  # of `auto [a, b] = ...`
        self._scanned: set[Hashable] = set()
        nodes = operator.translation_unit.cursor.get_children()
        self._macros = {_spot(one): one.spelling for one in nodes if sort_of(one) is CursorKind.MACRO_INSTANTIATION}
        self._scan(operator, self._top, (), [])

    def origins(self, names: Names, kind: Type) -> Origins:
        # To a number, an enum's constant is a variable. Two enums that hold the same one only make the same choice.
        self._variables = VARIABLES if sort_of(kind) is TypeKind.ENUM else (*VARIABLES, CursorKind.ENUM_CONSTANT_DECL)
        self._found, self._traced = Origins(set(), set()), dict[Hashable, set[Hashable]]()
        self._follow(self._writes[self._top.key], names, True)
        return self._found

    def _scan(self, node: Cursor, call: CallFrame, conditions: Sequence[Value], passed: list[Value]) -> None:
        """Collects the writes. `passed` gathers the conditions so far, any of which may have returned early."""
        kind, operands = sort_of(node), [Value(one, call) for one in _operands(node)]
        if kind is CursorKind.LAMBDA_EXPR:
            return
        if kind is CursorKind.RETURN_STMT and operands:
            self._writes[call.key].append(Write((), operands[0], [*passed]))
        elif kind is CursorKind.UNEXPOSED_DECL:
            # The parts of a tuple or an array are not told apart.
            fields = [(one.spelling,) for one in fields_of(plain(node.type))] if _is_own(node.type) else []
            bindings = (one.hash for one in node.get_children() if sort_of(one) is kind)
            self._bindings |= {
                one: (node, names) for one, names in zip(bindings, chain(fields, repeat(())), strict=False)
            }
        elif kind in OPERATORS and _is_written(operands[0].node):
            is_plain = kind is CursorKind.BINARY_OPERATOR
            if is_plain or sort_of(node.type) is not TypeKind.POINTER:  # which only takes an address
                self._assign(operands[0], operands[1] if is_plain else Value(node, call), conditions)
        elif kind is CursorKind.CALL_EXPR and node.spelling == "operator=":
            self._assign(operands[0], operands[-1], conditions)
        elif kind is CursorKind.CALL_EXPR:
            self._entered(Value(node, call), conditions)
        if kind in BRANCHES:
            tests = [Value(one, call) for one in _tests(node)]
            conditions = [*conditions, *tests]
            passed += tests if _holds(node, CursorKind.RETURN_STMT) else []
        for child in node.get_children():
            self._scan(child, call, conditions, passed)

    def _assign(self, target: Value, value: Value, conditions: Sequence[Value]) -> None:
        for owner, names in self._places(target, ()):
            self._writes[owner].append(Write(names, value, conditions))

    def _places(self, value: Value, names: Names) -> list[tuple[Hashable, Names]]:
        """The objects that an assignment may change, behind any references and pointers."""
        node, call = value = Value(_bare(value.node), value.call)
        kind, inner = sort_of(node), [Value(one, call) for one in _operands(node)]
        if kind is CursorKind.DECL_REF_EXPR and (variable := node.referenced):
            owner, given, prefix = self._declared(variable, call)
            if given and sort_of(variable.type.get_canonical()) in INDIRECT:
                return self._places(given, (*prefix, *names))
            return [(owner, (*prefix, *names))]
        if kind is CursorKind.INIT_LIST_EXPR or sort_of(node.referenced) is CursorKind.CONSTRUCTOR:
            return [((node.hash, call.key), names)]
        if kind is not CursorKind.CALL_EXPR:
            names = (node.spelling, *names) if sort_of(node.referenced) is CursorKind.FIELD_DECL else names
            inner = inner[:1] or ([call.this] if call.this else [])
        elif entered := self._entered(value):
            inner = [write.value for write in self._writes[entered.key]]
        return [place for one in inner for place in self._places(one, names)]

    def _declared(self, variable: Cursor, call: CallFrame) -> tuple[Hashable, Value | None, Names]:
        """The object that holds a variable, its first value, and the way from that object to the variable."""
        variable, prefix = self._bindings.get(variable.hash, (variable.get_definition() or variable, ()))
        home: CallFrame | None = call
        while home and not (home.function and home.function == variable.semantic_parent):
            home = home.caller
        home = home or GLOBAL
        given = [Value(one, home) for one in _operands(variable)[-1:]]
        if sort_of(variable) is CursorKind.PARM_DECL and home.function:
            pairs = zip(home.function.get_arguments(), home.arguments, strict=False)
            given = [argument for parameter, argument in pairs if parameter == variable] or given
        return (variable.hash, home.key), given[0] if given else None, prefix

    def _entered(self, value: Value, conditions: Sequence[Value] = ()) -> CallFrame | None:
        """None for a function that is not the tree's own, or that is calling itself."""
        node, caller = value
        function = node.referenced and node.referenced.get_definition()
        if not function or function.location.is_in_system_header or function.is_default_method():
            return None
        outer: CallFrame | None = caller
        while outer:
            if outer.function and outer.function == function:
                return None
            outer = outer.caller
        arguments = [Value(one, caller) for one in node.get_arguments()]
        this: Value | None = None
        if sort_of(function) is CursorKind.CONSTRUCTOR:
            this = value
        elif len(arguments) > len([*function.get_arguments()]):  # an operator, whose object comes first
            first = arguments.pop(0)
            this = caller.this if "(lambda" in first.node.type.get_canonical().spelling else first
        elif sort_of(function) is CursorKind.CXX_METHOD and not function.is_static_method():
            objects = _operands(_bare(_operands(node)[0]))
            this = Value(objects[0], caller) if objects else caller.this
        given = tuple(self._identity(one) for one in (*arguments, *[this] * bool(this)) if one)
        call = CallFrame((function.hash, given), function, arguments, this, caller)
        if call.key not in self._scanned:
            self._scanned.add(call.key)
            self._scan(function, call, conditions, [])
        return call

    def _identity(self, value: Value) -> Hashable:
        """Equal wherever the same variable or member is passed."""
        node = _bare(value.node)
        if sort_of(node) not in NAMED or not node.referenced:
            return node.hash, value.call.key
        if sort_of(node) is CursorKind.MEMBER_REF_EXPR:
            return node.referenced.hash, *(self._identity(Value(one, value.call)) for one in _operands(node))
        owner, given, prefix = self._declared(node.referenced, value.call)
        return self._identity(given) if given and sort_of(node.referenced) is CursorKind.PARM_DECL else (owner, prefix)

    def _follow(self, writes: Sequence[Write], names: Names, whole: bool) -> set[Hashable]:
        writes = [one for one in writes if one.target[: len(names)] == names[: len(one.target)]]
        values = {one for target, value, _ in writes for one in self._trace(value, names[len(target) :], whole)}
        if len(values) > 1:  # conditions matter only where there is a choice
            for condition in (one for write in writes for one in write.conditions):
                self._trace(condition, (), False)
        return values

    def _trace(self, value: Value, names: Names, whole: bool) -> set[Hashable]:
        """Notes the origins of this member of a value. Returns what it may be, with equal constants as one."""
        node, call = value = Value(_bare(value.node), value.call)
        names = names if _has_members(node) else ()
        if (key := (node.hash, call.key, names, whole)) not in self._traced:
            self._traced[key] = set()
            for argument in _template_arguments(node):
                self._trace(Value(argument, call), (), False)
            self._traced[key] = self._passed_on(value, names, whole) or self._computed(value, names, whole)
        return self._traced[key]

    def _passed_on(self, value: Value, names: Names, whole: bool) -> set[Hashable]:
        """Empty, unless the value is that of another expression."""
        node, call = value
        kind, operands = sort_of(node), [Value(one, call) for one in _operands(node)]
        writes = [Write((), one) for one in operands]
        if kind in NAMED and sort_of(node.referenced) in self._variables:
            owner, given, prefix = self._declared(node.referenced, call)
            names, writes = (*prefix, *names), [*([Write((), given)] if given else []), *self._writes[owner]]
        elif kind is CursorKind.MEMBER_REF_EXPR or kind is CursorKind.CXX_THIS_EXPR:
            names = (node.spelling, *names) if sort_of(node.referenced) is CursorKind.FIELD_DECL else names
            writes = writes or ([Write((), call.this)] if call.this else [])
        elif kind is CursorKind.CONDITIONAL_OPERATOR or kind is CursorKind.ARRAY_SUBSCRIPT_EXPR:
            choice = operands.pop(0 if kind is CursorKind.CONDITIONAL_OPERATOR else 1)
            writes = [Write((), one, [choice]) for one in operands]
        elif kind is CursorKind.INIT_LIST_EXPR or sort_of(node.referenced) is CursorKind.CONSTRUCTOR:
            writes = self._initial(value) or writes
        elif kind is CursorKind.CALL_EXPR and (entered := self._entered(value)):
            writes = self._writes[entered.key]
        elif names:  # as from a container of the standard library's, where the numbers choose an item
            choices = [one for one in operands if not _has_members(_bare(one.node))]
            writes = [
                Write((), one, choices) for one in operands if not any(one is choice for choice in choices)
            ] or writes
        else:
            return set()
        return self._follow(writes, names, whole)

    def _initial(self, value: Value) -> list[Write]:
        """Of a new object of the tree's own types."""
        (node, call), kind = value, plain(value.node.type)
        if not _is_own(kind):
            return []
        # Default initializers count even where they are overridden, since they say what a field means.
        inside = CallFrame((node.hash, call.key), None, (), value, call)
        defaults = ((field.spelling, one) for field in fields_of(kind) for one in _operands(field)[-1:])
        writes = [Write((name,), Value(one, inside)) for name, one in defaults]
        if sort_of(node) is CursorKind.INIT_LIST_EXPR:
            return writes + [Write(names, Value(one, call)) for names, one in _elements(kind, _operands(node))]
        if not (entered := self._entered(value)) or not entered.function:
            return [Write((), Value(one, call)) for one in _operands(node)] or writes  # a copy, if it has an operand
        for before, one in pairwise(entered.function.get_children()):
            if sort_of(before) in (CursorKind.MEMBER_REF, CursorKind.TYPE_REF) and one in _operands(entered.function):
                writes.append(Write((before.spelling,) * (before.kind is CursorKind.MEMBER_REF), Value(one, entered)))
        return writes + self._writes[inside.key]

    def _computed(self, value: Value, names: Names, whole: bool) -> set[Hashable]:
        node, call = value
        operands, spot = _operands(node), _spot(node)
        text = "" if operands else " ".join(token.spelling for token in node.get_tokens())
        # A macro or a template's parameter is one constant, wherever it is used.
        is_parameter = sort_of(node) is CursorKind.INTEGER_LITERAL and text.isidentifier()
        origin = (self._macros.get(spot, text if is_parameter else (spot, call.key)), sort_of(node), names)
        self._found.parts.add(origin)
        if whole:
            self._found.whole.add(origin)
        if not names:
            for one in operands:
                self._trace(Value(one, call), (), False)
        return {text or origin}
