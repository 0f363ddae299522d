from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

import muhlab
from muhlab.checks import one_of, whole_number
from muhlab.devices.base import Device
from muhlab.kernels.sample.options import REAL, real_number
from muhlab.kernels.sample.record import RECORD
from muhlab.kernels.sample.rows import LOGITS, LONGEST_ROW, TOKEN
from muhlab.lab.cases.checking import Bounds
from muhlab.lab.cases.counterparts import Torch
from muhlab.lab.cases.per_row import SERVED_LOGITS, RowsProblem, served_shape
from muhlab.lab.cases.problem import ShapeAndType, log_uniform
from muhlab.lab.cases.sample_reference import LogitBatch, reference
from muhlab.lab.cases.topk_sample_flashinfer import MOST_SORTED_K, FlashInfer
from muhlab.policy import Policy
from muhlab.runtime.program import per_device

ROWS = (1, 2, 8, 64, 256, 1024)
# What the suite draws a shape for: top-k with top-p, top-p alone, temperature alone and greedy, each on these inputs.
USES: tuple[dict, ...] = ({}, {"top_k": 0}, {"top_k": 0, "top_p": 1}, {"temperature": 0})
# Most are float32, since FlashInfer takes no other type.
INPUTS = (*[("float32", "logits")] * 3, ("float32", "normal"), ("float16", "logits"), ("bfloat16", "logits"))
# On shorter rows too, and with a k of any size: top-k with top-p, and truncate with both or with either alone.
MASK = {"truncates": True, "temperature": 1}
WITH_ANY_K: tuple[dict, ...] = ({}, {}, {}, MASK, MASK | {"top_k": 0}, MASK | {"top_p": 1})


def _masked(problem: Any, logits: Any, out: Any) -> Any:
    """The method of vLLM 0.6: sort each row, mask its tail, and undo the sort."""
    rising, ids = logits.sort()
    if 0 < problem.top_k < problem.size:
        kth = rising[:, -problem.top_k, None]
        if problem.others_k:
            kth = kth.clone()
            kth[1:] = rising[1:, -problem.others_k, None]
        rising.masked_fill_(rising < kth, -np.inf)
    tail = rising.float().softmax(-1).cumsum(-1) <= 1 - problem.top_p
    tail[:, -1] = False
    return out.scatter_(-1, ids, rising.masked_fill_(tail, -np.inf))


def _by_sorting(problem: Any, logits: Any) -> Any:
    """After that mask, vLLM 0.6 draws by a race of exponential clocks."""
    if problem.truncates:
        return _masked(problem, logits, logits.new_empty(logits.shape))
    if problem.is_greedy:
        return logits.argmax(-1)
    scaled = logits.float() / problem.temperature
    if problem.top_k or problem.top_p < 1:
        _masked(problem, scaled, scaled)
    chances = scaled.softmax(-1)
    if problem.min_p:
        chances.masked_fill_(chances < problem.min_p * chances.amax(-1, keepdim=True), 0)
    return chances.div_(chances.new_empty(chances.shape).exponential_()).argmax(-1)


def _in_flashinfer(problem: Any) -> tuple[int, list[str]]:
    has_k, has_p = 0 < (k := problem.top_k) < problem.size, problem.top_p < 1
    if problem.min_p or problem.is_greedy:
        return k, []
    if problem.truncates:  # for top-p it gives only probabilities
        return k, ["mask"] * (has_k and not has_p)
    if has_k:
        return k, ["masked", "joint", *["shortlisted"] * (k <= MOST_SORTED_K and not problem.others_k)]
    return k, ["nucleus" if has_p else "plain"]


@per_device
def _options_on(device: Device, problem: "Sample") -> dict[str, Any]:
    return problem.arguments(device.upload)


@dataclass(frozen=True)
class Sample(RowsProblem):
    """`seed` also seeds the draw. A timed call gets the other options as a server has them, in arrays."""

    record, call, reference = RECORD, muhlab.sample, reference
    muh, cub, torch = None, None, Torch(_by_sorting, lambda tokens, *_: (tokens,))
    libraries, notebook = (FlashInfer(_in_flashinfer),), "sampling"
    other_types = (("float16",), ("bfloat16",))

    temperature: float = 0.8
    top_k: int = 50
    top_p: float = 0.9
    min_p: float = 0.0
    truncates: bool = field(default=False, kw_only=True)  # then the call is `truncate`
    others_k: int = field(default=0, kw_only=True)  # if not 0, the top_k of every row but the first

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("type of logits", self.key_type, map(str, LOGITS))
        whole_number("size", self.size, most=LONGEST_ROW)
        whole_number("top_k", self.top_k, least=0)
        for name in REAL:
            object.__setattr__(self, name, real_number(name, getattr(self, name)))
        if self.truncates and (self.temperature != 1 or self.min_p or self.is_greedy):
            raise ValueError("truncate is timed as vLLM's mask; use temperature=1, min_p=0 and a top_k other than 1")

    @classmethod
    def listed(
        cls,
        rows: Sequence[int] = ROWS,
        length: int | Sequence[int] = 151936,
        temperature: float | Sequence[float] = 0.8,
        top_k: int | Sequence[int] = 50,
        top_p: float | Sequence[float] = 0.9,
        min_p: float | Sequence[float] = 0.0,
        key_type: str = "float32",
        seed: int = 0,
        workload: str | None = None,
    ) -> list["Sample"]:
        axes = (np.ravel(values).tolist() for values in (length, temperature, top_k, top_p, min_p, rows))
        return [
            cls(size, key_type, number, *options, workload=workload or "", seed=seed)
            for size, *options, number in product(*axes)
        ]

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> list["Sample"]:
        problems = []
        for options, (key_type, workload) in product(USES, INPUTS):
            length, rows = served_shape(rng, shortest=32000)
            problems.append(cls(length, key_type, rows, workload=workload, **options))
        # The first use again, with a k of any size.
        problems += [replace(one, top_k=log_uniform(rng, 100, one.size)) for one in problems[: len(INPUTS)]]
        for options, workload in product(WITH_ANY_K, 2 * SERVED_LOGITS):
            length, rows = served_shape(rng)
            options = {"top_k": log_uniform(rng, 2, length - 1)} | options
            problems.append(cls(length, "float32", rows, workload=workload, **options))
        for workload in 2 * SERVED_LOGITS:  # one request with a large k holds up the usual ones
            length, rows = served_shape(rng)
            top_k = log_uniform(rng, 500, length - 1)
            problems.append(cls(length, "float32", max(2, rows), workload=workload, top_k=top_k, others_k=50))
        return problems

    @classmethod
    def by_the_wall_clock(cls, items: int) -> list["Sample"]:
        length = min(items, 2**17)
        return [cls(length, "float16", items // length), cls(length, "float32", items // length, top_k=0)]

    @classmethod
    def self_test(cls) -> list["Sample"]:
        """Short rows, a shortlist, trials, a large k in crews, greedy rows, and summaries beyond shared memory."""
        return [
            cls(100, "float32", 1),
            cls(256, "float32", 500, top_k=0),
            cls(33_000, "float32", 1, top_k=0),
            cls(151936, "float32", 1),
            cls(50257, "float32", 8, top_k=0, top_p=0.5, min_p=0.01),
            cls(40_000, "float32", 2, temperature=2, top_k=9000),
            cls(32000, "float32", 8, temperature=0),
            cls(300_000, "float32", 16, top_k=0, workload="normal"),
        ]

    @classmethod
    def expected(cls, logits: Any, **options: Any) -> Bounds:  # type: ignore[override]
        batch = LogitBatch(logits, **options)
        return [(tokens := batch.tokens(), partial(batch.could_give, exact=tokens))]

    def bounds(self, inputs: tuple[np.ndarray, ...]) -> Bounds:
        return [LogitBatch(*inputs, **self.options).truncated()] if self.truncates else super().bounds(inputs)

    def peer_bounds(self, inputs: tuple[np.ndarray, ...]) -> Bounds:
        batch = LogitBatch(*inputs, **self.options)
        return [batch.truncated(by_a_peer=True) if self.truncates else (np.zeros(self.rows, TOKEN), batch.suits_a_peer)]

    @property
    def is_greedy(self) -> bool:
        return self.temperature == 0 or self.top_k == 1

    @property
    def work(self) -> str:
        return "truncate" if self.truncates else self.algorithm + ", greedy" * self.is_greedy

    @property
    def options(self) -> dict[str, Any]:  # type: ignore[override]
        found = {name: getattr(self, name) for name in (*self.option_fields(), "seed")}
        return found | ({"top_k": [self.top_k, *[self.others_k] * (self.rows - 1)]} if self.others_k else {})

    def arguments(self, upload: Callable[[np.ndarray], Any]) -> dict[str, Any]:
        types = {name: np.float32 if name in REAL else np.int32 for name in self.option_fields()}
        options = self.options
        return options | {name: upload(np.full(self.rows, options[name], types[name])) for name in types}

    def run(self, device: Device, inputs: tuple[Any, ...], policy: Policy | None) -> tuple[Any, ...]:
        return self.run_turn(device, inputs, policy, 0)

    def run_turn(self, device: Device, inputs: tuple[Any, ...], policy: Any, turn: int) -> tuple[Any, ...]:
        """Top-p may have to draw again, so the time of one step would be a matter of luck."""
        options: dict = _options_on(device, self) | {"policy": policy, "device": device}
        if self.truncates:
            del options["seed"]
            return (muhlab.truncate(*inputs, **options),)
        return (type(self).call(*inputs, **options, step=turn),)

    def output_layouts(self) -> list[ShapeAndType]:
        return self.input_layouts() if self.truncates else [((self.rows,), TOKEN)]

    def bytes_moved(self, inputs: tuple[np.ndarray, ...], results: Sequence[np.ndarray]) -> int:
        return super().bytes_moved(inputs, results) * (1 + self.truncates)


CASE = Sample
