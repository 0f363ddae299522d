"""How muh and CUB 3.6 spell types and policies in C++."""

from muhlab.policy import Policy

C_TYPES = {
    "bool": "bool",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
    "V16": "__uint128_t",
}
PREFIXES = {
    "load_algorithm": "BLOCK_LOAD_",
    "load_modifier": "LOAD_",
    "store_algorithm": "BLOCK_STORE_",
    "scan_algorithm": "BLOCK_SCAN_",
}
# CUB's batched top-k is another algorithm, whose policy has none of muh's fields.
CUB_POLICIES = {
    "scan_by_key": "cub::ScanByKeyPolicy",
    "rle_encode": "cub::RleEncodePolicy",
    "merge": "cub::MergePolicy",
    "reduce_by_key": "cub::ReduceByKeyPolicy",
    "radix_sort": "cub::RadixSortPolicy",
}
SELECTORS = {name: kind.removeprefix("cub::").replace("Policy", "Selector") for name, kind in CUB_POLICIES.items()}
CUB_HEADERS = {
    "scan_by_key": "scan",
    "rle_encode": "run_length_encode",
    "merge": "merge",
    "topk": "batched_topk",
    "reduce_by_key": "reduce",
    "radix_sort": "radix_sort",
}
# Values that only our kernels understand. CUB's striped store skips the exchange, and would scramble the result.
OURS_ALONE = (
    ("strategy", "multi_pass"),
    ("strategy", "fused"),
    ("strategy", "sampled"),
    ("store_algorithm", "striped"),
)


def c_type(name: str) -> str:
    return C_TYPES.get(name, f"{name}_t")


def unexportable(policy: Policy) -> list[str]:
    return [f"{name}={value}" for name, value in OURS_ALONE if getattr(policy, name, None) == value]


def cub_initializer(policy: Policy) -> str:
    """In braces, for the type in CUB_POLICIES."""
    fields = policy.as_dict()
    waits = [fields.pop(name) for name in ("delay_kind", "delay_ns", "l2_write_latency") if name in fields]
    words = [f"cub::{PREFIXES[n]}{str(value).upper()}" if n in PREFIXES else str(value) for n, value in fields.items()]
    if policy.algorithm == "radix_sort":
        return _sort_initializer(*words)
    if policy.algorithm == "merge":
        bulk = str(bool(fields["use_bulk_copy"])).lower()
        return f"{{{', '.join(words[:-1])}, {bulk}, {bulk}}}"  # for keys, and for values
    lookback = f"{{{', '.join(words)}, {{cub::LookbackDelayAlgorithm::{', '.join(map(str, waits))}}}}}"
    if policy.algorithm == "scan_by_key":
        return f"{{cub::ScanByKeyAlgorithm::lookback, {lookback}}}"
    if policy.algorithm == "reduce_by_key":
        return f"{{cub::ReduceByKeyAlgorithm::lookback, {lookback}}}"
    return f"{{cub::RleAlgorithm::lookback, {lookback}, {{}}}}"


def _sort_initializer(threads: str, items: str, scan: str, bits: str) -> str:
    """Onesweep's part is ours. The others hold plain values, so that CUB's kernels for them compile."""
    loads = "cub::BLOCK_LOAD_DIRECT, cub::LOAD_DEFAULT"
    ranking = "cub::RADIX_SORT_STORE_DIRECT, cub::RADIX_RANK_MATCH_EARLY_COUNTS_ANY"
    one_block = f"{{256, 8, {loads}, cub::RADIX_RANK_MEMOIZE, cub::BLOCK_SCAN_WARP_SCANS, 4}}"
    parts = (
        "cub::RadixSortAlgorithm::onesweep",
        f"{{128, 16, 1, {bits}}}",
        f"{{256, {bits}}}",
        f"{{{threads}, {items}, {ranking}, {scan}, 1, {bits}}}",
        f"{{cub::ScanAlgorithm::lookback, {{256, 8, {loads}, cub::BLOCK_STORE_DIRECT, {scan}, {{}}}}, {{}}}}",
        *[one_block] * 2,
        *["{256, 8, cub::LOAD_DEFAULT, 4}"] * 2,
        one_block,
    )
    return f"{{{', '.join(parts)}}}"
