from typing import NamedTuple

from muhlab import selectors
from muhlab.algorithm import register
from muhlab.hardware import Profile
from muhlab.kernels import rules
from muhlab.kernels.blocks import CHAIN_BYTES, exchanged_items, scan_bytes, storage
from muhlab.kernels.runs import NOTES_BEAT_FENCES as FENCES
from muhlab.kernels.runs import RunAlgorithm
from muhlab.policy import RleEncodePolicy, derived

NARROW = "Such narrow keys are read faster than a look-back passes totals on, so there are several passes."
FEW_TILES = "A look-back takes several steps and has fences here, so tiles are large and few."
OVERLAP = "Threads keep many items in flight, and several blocks on an SM hide each other's look-back."


class Rule(NamedTuple):
    """A situation, and the tile for it."""

    card: str  # the words of `facts` that must all hold
    regimes: str  # any one of these
    threads: int
    items: dict[int, int]  # by the bytes of a key; the rule is for these keys alone
    strategy: str
    reason: str


# The first rule that applies wins. The numbers were adjusted between runs of `muhlab bench --suite auto` on an H100
# and on 16 of its SMs, and the times of the tiles that lost were not kept. The rules' own times, on problems that they
# were not adjusted on, are in data/measurements/suite.csv.
# Nothing has been timed with 16-byte keys, whose threads take about as many bytes as those of 8-byte keys.
# fmt: off
RULES = (
    #    card                 regimes         threads  items                             strategy      reason
    Rule("untrusted",         "large huge",   512, {1: 48,        4: 12, 8: 6,  16: 3},  "multi_pass", rules.UNTRUSTED),
    Rule("untrusted",         "large huge",   256, {       2: 32},                       "multi_pass", rules.UNTRUSTED),
    Rule("untrusted crowded", "medium",       512, {                     8: 6,  16: 3},  "multi_pass", rules.UNTRUSTED),
    Rule("untrusted",         "small medium", 256, {1: 16, 2: 16, 4: 12, 8: 6,  16: 3},  "multi_pass", rules.UNTRUSTED),
    Rule("fenced crowded",    "medium",       512, {                     8: 6,  16: 3},  "multi_pass", FENCES),
    Rule("fenced crowded",    "medium",       256, {1: 16, 2: 16, 4: 12},                "multi_pass", FENCES),
    Rule("fenced",            "large huge",   512, {1: 48},                              "multi_pass", NARROW),
    Rule("fenced",            "large huge",   256, {       2: 32},                       "multi_pass", NARROW),
    Rule("crowded",           "huge",         512, {1: 48},                              "multi_pass", NARROW),
    Rule("fenced crowded",    "large huge",   512, {              4: 31, 8: 23, 16: 11}, "lookback",   FEW_TILES),
    Rule("",                  "small",        256, {1: 32, 2: 24, 4: 23, 8: 15, 16: 7},  "lookback",   OVERLAP),
    Rule("",                  "medium",       256, {1: 48, 2: 24, 4: 23, 8: 15, 16: 7},  "lookback",   OVERLAP),
    Rule("",                  "large huge",   256, {1: 48, 2: 32, 4: 23, 8: 15, 16: 7},  "lookback",   OVERLAP),
)
# fmt: on


def rule_for(hw: Profile, key_size: int, regime: str, may_wait: bool) -> Rule:
    facts = {
        "untrusted": not may_wait,  # no block may wait for another
        "fenced": rules.is_fenced(hw),
        "crowded": rules.has_long_lookback(hw),  # it has more SMs than a warp has lanes
    }
    for_card = (rule for rule in RULES if all(facts[word] for word in rule.card.split()))
    return next(rule for rule in for_card if regime in rule.regimes.split() and key_size in rule.items)


class RleEncode(RunAlgorithm[RleEncodePolicy]):
    name, kernel_version = "rle_encode", "1"
    policy = RleEncodePolicy
    selectors = (selectors.rle_encode,)
    arrays = {"keys": "key_type"}
    choices = {"items_per_thread": (*range(1, 25), 28, 32, 40, 48, 64)}

    def default(self, hw: Profile, key_size: int, value_size: int) -> RleEncodePolicy:
        return selectors.rle_encode(hw, key_size)

    def auto(self, hw: Profile, key_size: int, value_size: int, regime: str, may_wait: bool) -> RleEncodePolicy:
        rule, (load, why_load) = rule_for(hw, key_size, regime, may_wait), rules.load(hw, "warp_transpose")
        waits, steps = rule.strategy == "lookback", [rule.reason]
        if not waits:
            steps.append("Each thread keeps up to 64 bytes in flight.")
        elif key_size > 2:
            load, why_load = "warp_transpose", "A thread has so many bytes that they pass through shared memory."
        fields: dict = rules.chain(hw, waits) | {"load_algorithm": load}
        return derived(RleEncodePolicy(rule.threads, rule.items[key_size], **fields), [*steps, why_load])

    def shared_bytes(self, policy: RleEncodePolicy, hw: Profile, key_size: int, value_size: int) -> int:
        tile = max(exchanged_items(policy, hw, policy.load_algorithm) * key_size, 2 * policy.tile_items)
        return storage(tile) + scan_bytes(policy, hw, 8) + CHAIN_BYTES


RECORD = register(RleEncode())
