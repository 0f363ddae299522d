"""Whether a policy can run on a card, how to make it legal there, and the three sources of a policy."""

from dataclasses import replace
from typing import Any

from muhlab import annotation, selectors
from muhlab.checks import one_of, whole_number
from muhlab.devices.base import Device
from muhlab.hardware import Profile, profile
from muhlab.kernels.footprint import counter_bytes, most_rows, shared_bytes
from muhlab.notices import warn
from muhlab.policy import (
    MergePolicy,
    P,
    Policy,
    RadixSortPolicy,
    ReduceByKeyPolicy,
    RleEncodePolicy,
    RunPolicy,
    ScanByKeyPolicy,
    TopkPolicy,
    derived,
)

MOST_ITEMS = 64  # a thread keeps a bit for each of its items
LARGEST_TILE = 1 << 16  # run-length encode lists positions in 16 bits


def looks_back(policy: Policy) -> bool:
    return getattr(policy, "strategy", None) == "lookback"


def obstacles(policy: Policy, hw: Profile, key_size: int, value_size: int) -> list[str]:
    """Every reason why `hw` cannot run `policy`."""
    threads, items, found = policy.threads_per_block, policy.items_per_thread, []
    if threads % hw.warp_size:
        found.append(f"{threads} threads are not whole warps of {hw.warp_size}")
    if threads > hw.max_threads_per_block:
        found.append(f"{threads} threads exceed the limit of {hw.max_threads_per_block}")
    if items > MOST_ITEMS:
        found.append(f"{items} items a thread exceed the limit of {MOST_ITEMS}")
    if policy.tile_items > LARGEST_TILE:
        found.append(f"a tile of {policy.tile_items} items exceeds the limit of {LARGEST_TILE}")
    if (needed := shared_bytes(policy, hw, key_size, value_size)) > hw.smem_per_block:
        found.append(f"{needed} B of shared memory exceed the limit of {hw.smem_per_block} B")
    if isinstance(policy, MergePolicy) and policy.use_bulk_copy and not hw.has_bulk_copy:
        found.append("the card has no bulk copies")
    if isinstance(policy, RunPolicy | ScanByKeyPolicy) and policy.load_algorithm == "striped":
        found.append("striped loads part a thread's items from their neighbours (transpose loads rejoin them)")
    if isinstance(policy, TopkPolicy) and "transpose" in policy.load_algorithm:
        found.append("top-k takes items in any order and has nothing to transpose (striped loads coalesce)")
    return found


def idle_fields(policy: Policy, hw: Profile) -> dict[str, Any]:
    """The fields that have no effect on this card, each with the value that describes what happens there."""
    neutral: dict[str, Any] = {} if hw.has_cache_hints else {"load_modifier": "default"}
    if not hw.has_sleep:
        neutral |= {"delay_kind": "no_delay", "delay_ns": 0, "l2_write_latency": 0}
    return {name: value for name, value in neutral.items() if getattr(policy, name, value) != value}


def fit(policy: P, hw: Profile | Device, key_size: int = 4, value_size: int = 0) -> P:
    """`policy` made legal for a profile or a device, for keys and values of these sizes. `explain()` tells how."""
    if isinstance(hw, Device):
        if looks_back(policy) and not hw.trusts_lookback:
            step = f"`muhlab selftest` has not passed look-back on {hw.name}, so the strategy is multi_pass."
            policy = derived(policy, [step], strategy="multi_pass")
        hw = hw.profile
    hw = profile(hw)
    key_size, value_size = whole_number("key_size", key_size), whole_number("value_size", value_size, least=0)
    if isinstance(policy, ScanByKeyPolicy | ReduceByKeyPolicy) and not value_size:
        raise ValueError(
            f"value_size is 0, but {policy.algorithm.replace('_', '-')} has values; pass their size in bytes"
        )
    fitted = replace(policy, **idle_fields(policy, hw))
    if isinstance(fitted, MergePolicy) and not hw.has_bulk_copy:
        fitted = replace(fitted, use_bulk_copy=False)
    warps = min(-(-policy.threads_per_block // hw.warp_size), hw.max_threads_per_block // hw.warp_size)
    threads = max(1, warps) * hw.warp_size
    items = max(1, min(policy.items_per_thread, MOST_ITEMS, LARGEST_TILE // threads))
    fitted = replace(fitted, threads_per_block=threads, items_per_thread=items)
    while shared_bytes(fitted, hw, key_size, value_size) > hw.smem_per_block and (
        smaller := _shrunk(fitted, hw, key_size)
    ):
        fitted = replace(fitted, **smaller)
    if found := obstacles(fitted, hw, key_size, value_size):
        raise ValueError(f"this {policy.algorithm} policy cannot be fitted to {hw.name}: {'; '.join(found)}")

    changes = {
        name: getattr(fitted, name) for name in policy.as_dict() if getattr(fitted, name) != getattr(policy, name)
    }
    reasons = obstacles(policy, hw, key_size, value_size)
    if idle := idle_fields(policy, hw):
        reasons.append(f"the card ignores {', '.join(idle)}")
    moves = ", ".join(f"{name} {getattr(policy, name)} to {value}" for name, value in changes.items())
    steps = [f"On {hw.name}, {'; '.join(reasons)}. Fitting changes {moves}."] if changes else []
    needed = shared_bytes(fitted, hw, key_size, value_size)
    steps.append(f"It fits {hw.name}: the kernel needs {needed} B of the {hw.smem_per_block} B of shared memory.")
    return derived(policy, steps, **changes)


def _shrunk(policy: Policy, hw: Profile, key_size: int) -> dict[str, Any]:
    """The next change that saves shared memory, if there is one."""
    if isinstance(policy, TopkPolicy):
        if most_rows(policy) > 1 and policy.strategy == "radix":
            return {"max_batches_per_block": min(most_rows(policy), hw.smem_per_block // 16 + 2) - 1}
        if policy.bits_per_pass > 1:
            return {"bits_per_pass": policy.bits_per_pass - 1}
    elif isinstance(policy, RadixSortPolicy) and _wants_fewer_counters(policy, hw, key_size):
        if policy.threads_per_block <= 2 * hw.warp_size:
            return {"bits_per_pass": policy.bits_per_pass - 1}
    elif policy.items_per_thread > 1:
        return {"items_per_thread": policy.items_per_thread - 1}
    if policy.threads_per_block > hw.warp_size:
        return {"threads_per_block": policy.threads_per_block - hw.warp_size}
    return {}


def _wants_fewer_counters(policy: RadixSortPolicy, hw: Profile, key_size: int) -> bool:
    """If they take over half the room, or the tile cannot shrink."""
    crowded = 2 * counter_bytes(policy, hw, key_size) > hw.smem_per_block
    return policy.bits_per_pass > 1 and (crowded or policy.tile_items == hw.warp_size)


def select(kind: type[P], hw: Profile, key_size: int, value_size: int) -> P:
    """muh's answer for a call on plain arrays, which are primitive and can be bulk copied."""
    answers: dict[type, Any] = {
        RleEncodePolicy: lambda: selectors.rle_encode(hw, key_size),
        ScanByKeyPolicy: lambda: selectors.scan_by_key(hw, key_size, value_size),
        ReduceByKeyPolicy: lambda: selectors.reduce_by_key(hw, key_size, value_size),
        RadixSortPolicy: lambda: selectors.radix_sort(hw, key_size, value_size),
        MergePolicy: lambda: selectors.merge(hw, key_size, value_size, can_bulk_copy=True),
        TopkPolicy: lambda: selectors.batched_topk(hw, key_size),
    }
    return answers[kind]()


def resolve(
    kind: type[P], wanted: Policy | str | None, card: Profile | Device, key_size: int, value_size: int = 0
) -> P:
    """The policy that a call's `policy=` stands for, checked against the card. Tunings have been looked for."""
    hw = card.profile if isinstance(card, Device) else card
    if isinstance(wanted, str) and annotation.is_annotation(wanted):
        wanted = annotation.read(wanted, kind, key_size)
    if wanted is None or isinstance(wanted, str):
        source = one_of("policy", "fitted" if wanted is None else wanted, ("muh", "fitted", "tuned"))
        if source == "tuned":
            raise ValueError(
                f"no tuning covers {kind.algorithm} of these types and this size on {hw.name} with this version "
                'of its kernel; run `muhlab tune`, or use policy="fitted"'
            )
        policy, fix = select(kind, profile("bi-v100"), key_size, value_size), 'use policy="fitted"'
        if source == "fitted":
            return fit(policy, card, key_size, value_size)
    elif isinstance(wanted, kind):
        policy, fix = wanted, 'change it, pass it through muhlab.fit, or use policy="fitted"'
    else:
        raise TypeError(f'policy must be a {kind.__name__}, "muh", "fitted" or "tuned", not {type(wanted).__name__}')
    if found := obstacles(policy, hw, key_size, value_size):
        raise ValueError(f"{hw.name} cannot run this {kind.algorithm} policy: {'; '.join(found)}. To run, {fix}")
    if idle := idle_fields(policy, hw):
        warn(f"{hw.name} ignores the policy's {', '.join(idle)}")
    return policy
