"""Warm calls on GPU arrays. What a call allocates and launches depends only on its options and on its arrays' layout,
so it is recorded once, and later calls put in their own addresses. Recording costs as much as a call, and a server's
shapes may never come again, so it waits for the second call."""

import ctypes
import inspect
import os
import secrets
from collections.abc import Callable, Sequence
from functools import partial, wraps
from operator import itemgetter
from threading import get_ident
from typing import Any, TypeVar, cast

import numpy as np

from muhlab.devices import default_device
from muhlab.devices.arrays import NUMPY, Array, Kind, dense, kind_of
from muhlab.devices.base import Device, Launch
from muhlab.devices.cuda import CudaDevice
from muhlab.devices.rehearsal import Rehearsal
from muhlab.policy import Policy
from muhlab.runtime import tunings

MOST_PLANS = 4096
OPTION_TYPES = (int, float, str, type(None), np.number, np.bool_, Policy, Device)  # none can change once made
OPTION, VARYING = Kind(), Kind()  # in place of an array's kind
UNSEEN: Any = False  # these two stand in for a plan, as None does for a call that cannot have one
SEEN_ONCE: Any = ()

F = TypeVar("F", bound=Callable[..., Any])

_kinds: dict[type, Kind] = {}


class Varying(int):
    """An option that goes into launches as one signed word and shapes nothing else. One plan serves all its values."""


class Plan(Rehearsal):
    """Stands in for a card while a call is recorded. Arrays get random addresses, which mark them in a launch."""

    def __init__(self, card: CudaDevice, kind: Kind) -> None:
        super().__init__(card)
        self.gpu_index, self.fault_address = card.gpu_index, card.fault_address
        self.card, self.kind, self.programs = card, kind, card.programs
        self.slots: dict[int, int] = {}  # for each mark, which: the inputs, the arrays made, then the numbers
        self.made: list[Array] = []
        self.makers: list[Callable[[], Any]] = []
        self.arguments: dict[bytes, ctypes.Array] = {}
        self.patches: list[tuple[Any, int, int]] = []  # some words, which of them is an address, and of which array
        self.steps: list[Callable[[int], None]] = []  # each takes the stream
        self.count: Array | None = None  # that the call waits for, and cuts its results to

    def marked(self, array: Array) -> Array:
        mark = secrets.randbits(63)
        self.slots[mark] = sum(slot >= 0 for slot in self.slots.values())
        return array._replace(address=mark, owner=None)

    def marked_number(self, from_last: int) -> Varying:
        mark = Varying(secrets.randbits(63))
        self.slots[mark] = -1 - from_last
        return mark

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        self.made.append(self.marked(dense(0, shape, dtype, None)))
        return self.made[-1]

    def fill(self, array: Array, byte: int, stream: int) -> None:
        words, fill, nbytes = [0], self.card.runtime.memsetAsync, array.nbytes
        self.patches.append((words, 0, self.slots[array.address]))
        self.steps.append(lambda stream: fill(words[0], byte, nbytes, stream))

    def launch(self, launch: Launch) -> None:
        if (words := self.arguments.get(launch.arguments)) is None:
            words = (ctypes.c_int64 * (len(launch.arguments) // 8)).from_buffer_copy(launch.arguments)
            self.patches += [(words, at, self.slots[word]) for at, word in enumerate(words) if word in self.slots]
            self.arguments[launch.arguments] = words
        self.steps.append(self.card.launcher(launch._replace(inputs=(), outputs=()), words))

    def download(self, array: Array, stream: int | None = None) -> np.ndarray:
        self.count = array
        return super().download(array)

    def close(self, returned: Sequence[Array], like: Any) -> None:
        self.results = itemgetter(*(self.slots[array.address] for array in returned))
        self.caller_stream = self.kind.stream_getter(like)
        marks = {array.address for array in returned}
        for array in self.made:
            maker = self.kind.maker if array.address in marks else self.kind.scratch_maker
            self.makers.append(maker(array.shape, array.dtype, like))
        if self.card.sms:
            self.steps = [partial(self._on_slice, self.steps)]

    def _on_slice(self, steps: Sequence[Callable[[int], None]], caller: int) -> None:
        stream = self.card.fork(caller)
        for step in steps:
            step(stream)
        self.card.join(caller)

    def run(self, arrays: list[Any], numbers: list[int]) -> Any:
        self.card.raise_fault()
        stream, address = self.caller_stream(), self.kind.address
        for make in self.makers:
            arrays.append(make())
        addresses = [*map(address, arrays), *numbers]
        for words, at, slot in self.patches:
            words[at] = addresses[slot]
        for step in self.steps:
            step(stream)
        if (count := self.count) is None:
            return self.results(arrays)
        length = self.card.download(count._replace(address=addresses[self.slots[count.address]]), stream).item()
        return tuple(self.kind.cut(array, length) for array in self.results(arrays))


def replayed(*array_names: str) -> Callable[[F], F]:
    """For a call that waits for nothing, or for its results' length. `array_names` are the arrays that it takes."""

    def decorate(function: F) -> F:
        @wraps(function)
        def call(*args: Any, **options: Any) -> Any:
            key: list[Any] = [function, get_ident(), *options]  # a plan's words serve one thread
            arrays, numbers = [], []
            for value in (*args, *options.values()):
                if value is None:
                    key.append(None)
                elif (kind := _kinds.get(form := type(value)) or _learn_kind(value)) is OPTION:
                    # 1, 1.0 and True are equal keys, and so are 0.0 and -0.0.
                    key += form, value or repr(value)
                elif kind is VARYING:
                    key.append(form)
                    numbers.append(value)
                elif kind is NUMPY or (layout := kind.layout(value)) is None:
                    return function(*args, **options)
                else:
                    key.append(layout)
                    arrays.append(value)
            if options.get("device") is None:
                key += os.environ.get("MUHLAB_DEVICE"), os.environ.get("MUHLAB_PORTABLE")
            plan = tunings.plans.get(found := tuple(key), UNSEEN)
            if plan and plan.card.is_current():
                return plan.run(arrays, numbers)
            result = function(*args, **options)  # which checks the arguments
            if plan is UNSEEN:
                if len(tunings.plans) >= MOST_PLANS:
                    tunings.plans.clear()
                tunings.plans[found] = SEEN_ONCE
            elif plan is SEEN_ONCE:
                tunings.plans[found] = _record(function, array_names, args, options)
            return result

        return cast(F, call)

    return decorate


def _learn_kind(value: object) -> Kind:
    kind = VARYING if isinstance(value, Varying) else OPTION if isinstance(value, OPTION_TYPES) else kind_of(value)
    _kinds[type(value)] = kind
    return kind


def _record(function: Callable[..., Any], array_names: Sequence[str], args: tuple, options: dict) -> Plan | None:
    """None unless every array is used in place."""
    given = dict(zip(inspect.signature(function).parameters, args, strict=False)) | options
    arrays = {name: value for name, value in given.items() if not isinstance(value, OPTION_TYPES)}
    homes = {(kind := kind_of(array), kind.gpu_index(array)) for array in arrays.values()}
    flat = all(array.ndim <= 1 for name, array in arrays.items() if name != array_names[0])
    if len(homes) != 1 or not flat or not arrays.keys() <= set(array_names) or array_names[0] not in arrays:
        return None
    ((kind, index),) = homes
    if index is None:
        return None
    device = cast(CudaDevice, given.get("device") or default_device(index))
    if device.gpu_index != index or device.trace:
        return None
    plan = Plan(device, kind)
    numbers = [name for name, value in given.items() if isinstance(value, Varying)]
    given |= {name: plan.marked_number(at) for at, name in enumerate(reversed(numbers))}
    results = function(**given | {name: plan.marked(kind.describe(a)) for name, a in arrays.items()} | {"device": plan})
    plan.close([results] if isinstance(results, Array) else results, arrays[array_names[0]])
    return plan
