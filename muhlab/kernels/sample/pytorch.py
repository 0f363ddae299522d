"""The two calls for torch.compile and torch.func, and the derivative of `truncate`. It is imported on first use."""

from collections.abc import Callable
from types import NoneType
from typing import Any

import torch

from muhlab.devices.base import Device
from muhlab.kernels.sample import rows
from muhlab.policy import SamplePolicy
from muhlab.runtime.operators import for_graph, is_compiling, operator
from muhlab.runtime.tracing import eager
from muhlab.runtime.transforms import detached, gathered, may_have_derivative

_eager_sample: Callable[..., Any] = eager(rows.sample)
_eager_truncate: Callable[..., Any] = eager(rows.truncate)


def sample(logits: Any, cuts: tuple, seed: Any, step: Any, policy: Any, device: Device | None) -> Any:
    if not isinstance(logits, torch.Tensor):
        return _eager_sample(logits, *cuts, seed, step, policy, device)
    if isinstance(seed, NoneType):  # PyTorch must see the chance, or it may take two calls for one
        seed = torch.randint(2**62, (), device=logits.device)
    if not is_compiling():
        return _eager_sample(*map(detached, (logits, *cuts, seed, step, policy, device)))
    return _sample_in_graph(logits, *for_graph((*cuts, seed, step)), *_choices(policy, device))


def truncate(logits: Any, cuts: tuple, policy: Any, device: Device | None) -> Any:
    if not isinstance(logits, torch.Tensor):
        return _eager_truncate(logits, *cuts, policy, device)
    if not is_compiling():
        return _with_derivative(_eager_truncate, logits, *cuts, policy, device)
    return _truncate_in_graph(logits, *for_graph(cuts), *_choices(policy, device))


def _choices(policy: Any, device: Device | None) -> tuple:
    if isinstance(policy, SamplePolicy):  # a graph holds only tensors, numbers and text
        policy = f"items_{policy.items_per_thread}.threads_{policy.threads_per_block}.wide_{int(policy.wide_loads)}"
    return policy, None if device is None else device.serial


def _with_derivative(run: Callable[..., Any], logits: Any, *others: Any) -> Any:
    logits = gathered(logits)
    kept = run(logits.detach(), *map(detached, others))
    return torch.where(kept.isneginf(), kept, logits) if may_have_derivative(logits) else kept


_sample = operator("sample", "Tensor", _eager_sample, lambda x, *_: x.new_empty(x.shape[:-1], dtype=torch.int64))
_truncate = operator("truncate", "Tensor", _eager_truncate, lambda x, *_: x.new_empty(x.shape))


@torch.compiler.allow_in_graph
def _sample_in_graph(*arguments: Any) -> Any:
    return _sample(*map(detached, arguments))


@torch.compiler.allow_in_graph
def _truncate_in_graph(*arguments: Any) -> Any:
    return _with_derivative(_truncate, *arguments)
