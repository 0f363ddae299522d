"""The two calls as PyTorch operators, for torch.compile. It is imported on first use.

A graph holds only tensors, numbers and text. So each option goes in twice, as a tensor or None and as a number, and a
policy goes in as its annotation.
"""

from typing import Any

import torch

from muhlab.devices.base import BY_SERIAL
from muhlab.kernels.sample import rows
from muhlab.policy import SamplePolicy

_COMMON = (
    "Tensor logits, Tensor?[] arrays, Scalar temperature, SymInt top_k, Scalar top_p, Scalar min_p, "
    "str? policy, int device"
)
_library = torch.library.Library("muhlab", "FRAGMENT")
_library.define(f"sample({_COMMON}, SymInt seed_high, SymInt seed_low, SymInt step) -> Tensor")
_library.define(f"truncate({_COMMON}) -> Tensor")


def _run(logits: Any, arrays: list, *others: Any) -> Any:
    numbers, (policy, device), counters = others[:4], others[4:6], others[6:]
    if counters:
        numbers += (counters[0] << 32) + counters[1], counters[2]
    options = [number if array is None else array for array, number in zip(arrays, numbers, strict=True)]
    call: Any = rows.sample if counters else rows.truncate
    return call(logits, *options, policy, BY_SERIAL[device] if device else None)


for _name, _shape in {
    "sample": lambda logits, *_: logits.new_empty(logits.shape[:-1], dtype=torch.int64),
    "truncate": lambda logits, *_: logits.new_empty(logits.shape),
}.items():
    _library.impl(_name, _run, "CompositeExplicitAutograd")
    _library.impl(_name, _shape, "Meta")


def _split(options: tuple) -> tuple[list, list]:
    given = [torch.tensor(option) if isinstance(option, (list, tuple)) else option for option in options]
    arrays = [option.detach() if isinstance(option, torch.Tensor) else None for option in given]
    return arrays, [0 if isinstance(option, torch.Tensor) else option for option in given]


def _choices(policy: Any, device: Any) -> tuple:
    if isinstance(policy, SamplePolicy):
        policy = f"items_{policy.items_per_thread}.threads_{policy.threads_per_block}.wide_{int(policy.wide_loads)}"
    return policy, 0 if device is None else device.serial


def sample(
    logits: Any, temperature: Any, top_k: Any, top_p: Any, min_p: Any, seed: Any, step: Any, policy: Any, device: Any
) -> Any:
    if seed is None:  # the compiler must see the chance, or it may take two calls for one
        seed = torch.randint(2**62, (), device=logits.device)
    arrays, numbers = _split((temperature, top_k, top_p, min_p, seed, step))
    counters = numbers[4] // 2**32, numbers[4] % 2**32, numbers[5]
    return torch.ops.muhlab.sample(logits.detach(), arrays, *numbers[:4], *_choices(policy, device), *counters)


def truncate(logits: Any, temperature: Any, top_k: Any, top_p: Any, min_p: Any, policy: Any, device: Any) -> Any:
    arrays, numbers = _split((temperature, top_k, top_p, min_p))
    return torch.ops.muhlab.truncate(logits.detach(), arrays, *numbers, *_choices(policy, device))
