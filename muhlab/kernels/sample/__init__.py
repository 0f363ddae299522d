"""Sampling: the two calls, which go through PyTorch where that is compiling them or may want a derivative."""

from typing import Any

from muhlab.devices.base import Device
from muhlab.kernels.sample import rows
from muhlab.policy import SamplePolicy
from muhlab.runtime.tracing import needs_pytorch


def sample(
    logits: Any,
    *,
    temperature: Any = 1.0,
    top_k: Any = 0,
    top_p: Any = 1.0,
    min_p: Any = 0.0,
    seed: Any = None,
    step: Any = 0,
    policy: SamplePolicy | str | None = None,
    device: Device | None = None,
) -> Any:
    """One token for each row of logits, as int64, or -1 where a row has nothing to draw.

    Each option is a number, or an array with one value a row. They apply in the order temperature, top-k, top-p,
    min-p. A temperature of 0 is greedy. The same `seed` and `step` give the same token; `seed=None` takes a fresh seed.

    >>> tokens = muhlab.sample(logits, temperature=0.8, top_k=50, top_p=0.9, seed=7, step=position)
    """
    if needs_pytorch(logits, False):
        from muhlab.kernels.sample import pytorch

        return pytorch.sample(logits, (temperature, top_k, top_p, min_p), seed, step, policy, device)
    return rows.sample(logits, temperature, top_k, top_p, min_p, seed, step, policy, device)


def truncate(
    logits: Any,
    *,
    temperature: Any = 1.0,
    top_k: Any = 0,
    top_p: Any = 1.0,
    min_p: Any = 0.0,
    policy: SamplePolicy | str | None = None,
    device: Device | None = None,
) -> Any:
    """A copy of the logits, unscaled, with -inf for every token that `sample` rules out under the same options.

    >>> kept = muhlab.truncate(logits, top_p=0.9)
    """
    if needs_pytorch(logits, True):
        from muhlab.kernels.sample import pytorch

        return pytorch.truncate(logits, (temperature, top_k, top_p, min_p), policy, device)
    return rows.truncate(logits, temperature, top_k, top_p, min_p, policy, device)
