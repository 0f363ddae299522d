"""Numbers that write down, as Python, the arithmetic done with them and the branches taken on them."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from muhlab.checks import StandIn


class Turn(tuple):
    """What a script returns where its arguments leave the path that it recorded. Each way to leave has its own."""


class Script:
    """The body of a function. It holds only numbers and names of its own making: all else is in `objects`."""

    def __init__(self) -> None:
        self.parameters: list[str] = []
        self.early: list[str] = []  # the guards, and all that needs only the parameters
        self.late: list[str] = []  # what comes once the guards have passed
        self.objects: dict[str, Any] = {"Turn": Turn, "math": math}
        self._known: dict[str, Symbol] = {}
        self._guarded: set[str] = set()

    def parameter(self, value: int) -> "Symbol":
        self.parameters.append(name := f"p{len(self.parameters)}")
        return Symbol(self, name, value, False)

    def name(self, thing: object) -> str:
        self.objects[name := f"c{len(self.objects)}"] = thing
        return name

    def assign(self, expression: str, value: Any, late: bool) -> "Symbol":
        if (found := self._known.get(expression)) is None:
            found = self._known[expression] = Symbol(self, f"v{len(self._known)}", value, late)
            (self.late if late else self.early).append(f"{found.text} = {expression}")
        return found

    def guard(self, leaves: str, late: bool, telling: str = "") -> None:
        """Turns away where `leaves` is true, and another way for each value of `telling`."""
        if late:
            raise TypeError("a branch depends on the address of new memory")
        if leaves not in self._guarded:
            self._guarded.add(leaves)
            turn = self.name(Turn([object()]))
            self.early.append(f"if {leaves}: return " + (f"Turn(({turn}, {telling}))" if telling else turn))

    def function(self) -> Callable[..., Any]:
        exec("\n ".join([f"def plan({', '.join(self.parameters)}):", *self.early, *self.late]), self.objects)
        return self.objects.pop("plan")


def text(number: Any) -> str:
    if type(number) is Symbol:
        return number.text
    if isinstance(number, float | np.floating):
        return f"({float(number)!r})" if math.isfinite(number) else f"float('{float(number)}')"
    return f"({int(number)})" if number < 0 else str(int(number))


def _operation(form: str, compute: Callable[..., Any], neutral: int | None = None, swapped: bool = False) -> Any:
    """A method that computes, and notes how. A result that is a bool becomes a guard, since a branch may follow."""

    def method(self: "Symbol", *others: Any) -> Any:
        values, texts, late, varies = [self.value], [self.text], self.late, self.varies
        for other in others:
            if type(other) is Symbol:
                values.append(other.value)
                late, varies = late or other.late, varies or other.varies
            elif type(other) is int and other == neutral:
                return self
            elif isinstance(other, (int, float, np.integer, np.floating)):
                values.append(other.item() if isinstance(other, np.generic) else other)
            else:
                return NotImplemented
            texts.append(text(other))
        if swapped:
            values, texts = values[::-1], texts[::-1]
        value, expression = compute(*values), form.format(*texts)
        if not varies:
            return value
        script = self.script if self.varies else others[0].script
        if type(value) is not bool:
            return script.assign(expression, value, late)
        script.guard(f"not {expression}" if value else expression, late)
        return value

    return method


def _both_ways(sign: str, compute: Callable[..., Any], right: int | None = None, left: int | None = None) -> Any:
    """`right` and `left` are the operands on each side that change nothing."""
    form = f"{{}} {sign} {{}}"
    return _operation(form, compute, right), _operation(form, compute, left, swapped=True)


class Symbol(StandIn):
    """It is no int, so that no use can go unnoticed: whatever needs the plain value pins it with a guard."""

    __slots__ = ("late", "script", "text", "value", "varies")
    __array_ufunc__ = None  # NumPy's numbers then leave the operation to this class

    def __init__(self, script: Script, text: str, value: Any, late: bool) -> None:
        self.script, self.text, self.value, self.late, self.varies = script, text, value, late, True

    def pinned(self) -> Any:
        if self.varies:
            self.script.guard(f"{self.text} != {text(self.value)}", self.late, telling=self.text)
            self.text, self.varies = text(self.value), False
        return self.value

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __int__(self) -> int:
        whole = math.trunc(self)  # which changes less often than a float does
        return whole.pinned() if type(whole) is Symbol else whole

    def __float__(self) -> float:
        return float(self.pinned())

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __repr__(self) -> str:
        return repr(self.pinned())

    def __format__(self, spec: str) -> str:
        return format(self.pinned(), spec)

    def __divmod__(self, other: Any) -> tuple:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple:
        return other // self, other % self

    __add__, __radd__ = _both_ways("+", operator.add, 0, 0)
    __sub__, __rsub__ = _both_ways("-", operator.sub, 0)
    __mul__, __rmul__ = _both_ways("*", operator.mul, 1, 1)
    __truediv__, __rtruediv__ = _both_ways("/", operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways("//", operator.floordiv)
    __mod__, __rmod__ = _both_ways("%", operator.mod)
    __pow__, __rpow__ = _both_ways("**", operator.pow)
    __lshift__, __rlshift__ = _both_ways("<<", operator.lshift)
    __rshift__, __rrshift__ = _both_ways(">>", operator.rshift)
    __and__, __rand__ = _both_ways("&", operator.and_)
    __or__, __ror__ = _both_ways("|", operator.or_)
    __xor__, __rxor__ = _both_ways("^", operator.xor)
    __lt__ = _operation("{} < {}", operator.lt)
    __le__ = _operation("{} <= {}", operator.le)
    __gt__ = _operation("{} > {}", operator.gt)
    __ge__ = _operation("{} >= {}", operator.ge)
    __eq__ = _operation("{} == {}", operator.eq)
    __ne__ = _operation("{} != {}", operator.ne)
    __bool__ = _operation("{}", bool)
    __neg__ = _operation("-{}", operator.neg)
    __invert__ = _operation("~{}", operator.invert)
    __abs__ = _operation("abs({})", abs)
    __round__ = _operation("round({})", lambda number: round(number))
    __trunc__ = _operation("int({})", int)
    __floor__ = _operation("math.floor({})", math.floor)
    __ceil__ = _operation("math.ceil({})", math.ceil)
    bit_length = _operation("({}).bit_length()", int.bit_length)


def _of_all(form: str, compute: Callable[..., Any]) -> Callable[..., int]:
    def function(*numbers: Any) -> Any:
        varying = [number for number in numbers if type(number) is Symbol and number.varies]
        value = compute(*[number.value if type(number) is Symbol else number for number in numbers])
        if not varying:
            return value
        expression = f"{form}({', '.join(map(text, numbers))})"
        return varying[0].script.assign(expression, value, any(number.late for number in varying))

    return function


# min, max and math.isqrt, which take no branch and pin nothing here, so that one plan serves more shapes.
smallest, largest, root = _of_all("min", min), _of_all("max", max), _of_all("math.isqrt", math.isqrt)
