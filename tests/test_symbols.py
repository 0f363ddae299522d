"""A script gives what the code that it recorded would give, or else turns away."""

import math
from functools import cache
from itertools import product

import numpy as np
import pytest

from muhlab.runtime.symbols import Script, Symbol, Turn, largest, root, smallest, text

remembered = cache(lambda n: 3 * n)
STRAIGHT = [
    lambda a, b: -(-a // b) * b - (7 - a) % b + (a & -a | b ^ 5) - ~a + abs(b - a) + (-2) ** b,
    lambda a, b: (1 << (a - 1).bit_length()) >> b // 4,
    lambda a, b: math.ceil(a / b - 0.25) + math.floor(-1.5 * a) + round(9 / b) + math.prod(divmod(a, b)),
    lambda a, b: largest(2, smallest(a, 3 * b, 20)) + root(a * b),
    lambda a, b: np.int64(3) * a + b * np.float32(0.5) + sum([a, b]) * 1 - 0,
]
BRANCHING = [
    lambda a, b: min(a, 2 * b) + max(b, 4) + (a % 3 or b) + (a == b) + (a != 9) * (b in (2, 5)),
    lambda a, b: sum(range(a // 8)) + len([0] * (b // 4)) + {0: 5, 1: 7}[a % 2] + a,
    lambda a, b: int(0.1 * a) + math.isqrt(b // 3) + len(f"{a // 9:x}{b // 6}") + math.log2(1 + b // 5),
    lambda a, b: remembered(a // 8) + b + (a < math.inf),
]


@pytest.mark.parametrize("code", STRAIGHT + BRANCHING)
def test_scripts_agree_with_their_code(code):
    plans, inputs = {}, list(product(range(1, 30), range(1, 12)))
    for a, b in inputs:
        key = ()
        while key in plans and type(result := plans[key](a, b)) is Turn:
            key = result
        if key not in plans:
            script = Script()
            script.late.append(f"return {text(code(script.parameter(a), script.parameter(b)))}")
            plans[key] = script.function()
            result = plans[key](a, b)
        assert result == code(a, b)
    assert len(plans) == 1 if code in STRAIGHT else 1 < len(plans) < len(inputs) / 4


def test_no_branch_may_wait_for_an_allocation():
    address = Symbol(Script(), "address", 256, late=True)
    for use in (bool, int, lambda at: (at + 4) % 16 == 0):
        with pytest.raises(TypeError, match="address of new memory"):
            use(address)
