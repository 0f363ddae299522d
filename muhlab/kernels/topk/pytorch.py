"""Top-k as a PyTorch operator, for torch.compile and for gradients. It is imported on first use."""

from typing import Any

import torch

from muhlab.devices.base import BY_SERIAL, Device
from muhlab.kernels.topk.rows import along_axis
from muhlab.policy import TopkPolicy

_library = torch.library.Library("muhlab", "FRAGMENT")
_library.define(
    "topk(Tensor x, SymInt k, int dim, bool largest, Tensor? lengths, str? policy, int device) -> (Tensor, Tensor)"
)


def _run(x: Any, k: int, dim: int, largest: bool, lengths: Any, policy: str | None, device: int) -> Any:
    return along_axis(x, k, dim, largest, lengths, policy, BY_SERIAL[device] if device else None)


def _shapes(x: Any, k: int, dim: int, *_: Any) -> Any:
    shape = list(x.shape)
    shape[dim] = k
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


_library.impl("topk", _run, "CompositeExplicitAutograd")
_library.impl("topk", _shapes, "Meta")


def compiled(x: Any, k: int, dim: int, largest: bool, lengths: Any, policy: Any, device: Device | None) -> tuple:
    """A graph holds only tensors, numbers and text, so a policy goes in as its annotation."""
    if lengths is not None and not isinstance(lengths, torch.Tensor):
        lengths = torch.tensor(lengths)
    if isinstance(policy, TopkPolicy):
        policy = (
            f"items_{policy.items_per_thread}.threads_{policy.threads_per_block}.load_{policy.load_algorithm.value}"
            f".scan_{policy.scan_algorithm.value}.bits_{policy.bits_per_pass}.strategy_{policy.strategy.value}"
            f".batches_{getattr(policy, 'max_batches_per_block', 1)}"
        )
    return torch.ops.muhlab.topk(x, k, dim, largest, lengths, policy, 0 if device is None else device.serial)


def with_gradient(x: Any, dim: int, values: Any, indices: Any) -> Any:
    """The same values, read from `x` in a way that PyTorch can differentiate. Padding keeps its constant."""
    if not x.requires_grad or x.shape[dim] == 0:
        return values
    return torch.where(indices < 0, values, x.gather(dim, indices.clamp(min=0)))
