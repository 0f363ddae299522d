"""What is wrong with one policy on one card."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from enum import auto

from muhlab.hardware import Profile
from muhlab.lab.audit.questions import Question
from muhlab.lab.cases.counterparts import AMPLE_BYTES
from muhlab.policy import Choice, Policy, derived
from muhlab.runtime.fitting import fit, idle_fields, obstacles, shared_bytes


class Flag(Choice):
    OVERFLOW = auto()
    PARTIAL_WARP = auto()
    MISSING_FEATURE = auto()
    OVER_LIMIT = auto()
    IGNORED_FIELD = auto()
    ESTIMATE_OVER = auto()
    NEEDLESS_CUT = auto()
    NO_KERNEL = auto()
    MUHLAB_LIMIT = auto()


ILLEGAL = (Flag.OVERFLOW, Flag.PARTIAL_WARP, Flag.MISSING_FEATURE, Flag.OVER_LIMIT)
MEANINGS = {
    Flag.OVERFLOW: "illegal: muhlab's kernel needs more shared memory than a block may have",
    Flag.PARTIAL_WARP: "illegal: the threads are not whole warps",
    Flag.MISSING_FEATURE: "illegal: needs a feature that the card lacks",
    Flag.OVER_LIMIT: "illegal: breaks another limit; --json names it",
    Flag.IGNORED_FIELD: "a delay or cache hint has no effect on this card",
    Flag.ESTIMATE_OVER: "too large by muh's estimate, which is no kernel's real need",
    Flag.NEEDLESS_CUT: "the cap took items, and muhlab's kernel has room for the number in brackets",
    Flag.NO_KERNEL: "muhlab has no kernel for these sizes, so muh's estimate stands in for its need",
    Flag.MUHLAB_LIMIT: "muhlab's kernel could not run it, though the tree's own may",
}
# By their words, the obstacles that hold of any kernel. All others are those of ours.
_OF_THE_CARD = {
    "whole warps": Flag.PARTIAL_WARP,
    "card has no": Flag.MISSING_FEATURE,
    "threads exceed": Flag.OVER_LIMIT,
}


@dataclass(frozen=True)
class Entry:
    case: Question
    policy: Policy
    estimate_bytes: int
    kernel_bytes: int | None  # None where we have no kernel, or it does not compile with this policy
    room_for_items: int | None  # the most items a thread that fit, where the cap left fewer
    flags: dict[Flag, str]  # each with its reason
    fitted: Policy | None
    fitted_bytes: int | None
    where: str = field(default="", compare=False)  # the header and line, if it came from a tree

    @property
    def legal(self) -> bool:
        return not any(flag in ILLEGAL for flag in self.flags)


def explained(flags: Collection[Flag]) -> str:
    return " ".join(f"{flag} ({MEANINGS[flag]})." for flag in Flag if flag in flags)


def identity(case: Question, policy: Policy, hw: Profile) -> tuple:
    """Arguments that change nothing, in the answer or in ours, share the entry of the first."""
    return case.sizes, case.has_kernel, policy, case.select(hw)


def by_flag(found: Iterable[tuple[Flag, str]]) -> dict[Flag, str]:
    reasons: dict[Flag, list[str]] = {}
    for flag, reason in found:
        reasons.setdefault(flag, []).append(reason)
    return {flag: "; ".join(some) for flag, some in reasons.items()}


def faults(policy: Policy, hw: Profile, sizes: tuple[int, int], any_kernel: bool) -> dict[Flag, str]:
    """With `any_kernel` the policy is for a kernel that we do not know, so what stops only ours is a remark."""
    return by_flag(_flagged(reason, any_kernel) for reason in obstacles(policy, hw, *sizes))


def _flagged(reason: str, any_kernel: bool) -> tuple[Flag, str]:
    for words, flag in _OF_THE_CARD.items():
        if words in reason:
            return flag, reason
    flag = Flag.MUHLAB_LIMIT if any_kernel else Flag.OVERFLOW if "shared memory" in reason else Flag.OVER_LIMIT
    return flag, f"in muhlab's kernel, {reason}"


def judge(case: Question, policy: Policy, uncut_items: int, hw: Profile, any_kernel: bool = False) -> Entry:
    limit, believed = hw.smem_per_block, case.estimate(policy)
    ample = replace(hw, smem_per_block=AMPLE_BYTES)
    flags = faults(policy, hw if case.has_kernel else ample, case.sizes, any_kernel)
    if believed > limit and Flag.OVERFLOW not in flags:
        flag = Flag.ESTIMATE_OVER if case.has_kernel or any_kernel else Flag.OVERFLOW
        flags[flag] = f"muh's estimate of {believed} B exceeds the limit of {limit} B"
    if idle := idle_fields(policy, hw):
        flags[Flag.IGNORED_FIELD] = f"the card ignores {', '.join(idle)}"

    if not case.has_kernel:
        flags[Flag.NO_KERNEL] = MEANINGS[Flag.NO_KERNEL]
        return Entry(case, policy, believed, None, None, flags, _fitted_by_estimate(case, policy, hw), None)

    fitted = _fitted(case, policy, hw)
    compiles = not obstacles(policy, replace(ample, has_bulk_copy=True), *case.sizes)
    needed = shared_bytes(policy, hw, *case.sizes) if compiles else None
    if room := _room_for_items(case, policy, uncut_items, hw):
        flags[Flag.NEEDLESS_CUT] = f"{uncut_items} items a thread were cut to {policy.items_per_thread}; {room} fit"
    fitted_bytes = shared_bytes(fitted, hw, *case.sizes) if fitted else None
    return Entry(case, policy, believed, needed, room, flags, fitted, fitted_bytes)


def _fitted(case: Question, policy: Policy, hw: Profile) -> Policy | None:
    try:
        return fit(policy, hw, *case.sizes)
    except ValueError:
        return None


def _fitted_by_estimate(case: Question, policy: Policy, hw: Profile) -> Policy | None:
    fitted = _fitted(case, policy, replace(hw, smem_per_block=AMPLE_BYTES))
    while fitted and case.estimate(fitted) > hw.smem_per_block:
        steps = {"max_batches_per_block": 1, "items_per_thread": 1, "threads_per_block": hw.warp_size}
        name = next((name for name, step in steps.items() if getattr(fitted, name, 0) > step), None)
        fitted = derived(fitted, (), **{name: getattr(fitted, name) - steps[name]}) if name else None
    return fitted and derived(policy, [f"Fitted to {hw.label} by muh's estimate."], **fitted.as_dict())


def _room_for_items(case: Question, policy: Policy, uncut_items: int, hw: Profile) -> int | None:
    """Tried on the fitted policy, since rounding up to whole warps takes some of the room."""
    larger = _fitted(case, replace(policy, items_per_thread=uncut_items), hw)
    return larger.items_per_thread if larger and larger.items_per_thread > policy.items_per_thread else None
