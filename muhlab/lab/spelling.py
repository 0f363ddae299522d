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
}
SELECTORS = {"scan_by_key": "ScanByKeySelector", "rle_encode": "RleEncodeSelector", "merge": "MergeSelector"}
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
    if policy.algorithm == "merge":
        bulk = str(bool(fields["use_bulk_copy"])).lower()
        return f"{{{', '.join(words[:-1])}, {bulk}, {bulk}}}"  # for keys, and for values
    lookback = f"{{{', '.join(words)}, {{cub::LookbackDelayAlgorithm::{', '.join(map(str, waits))}}}}}"
    if policy.algorithm == "scan_by_key":
        return f"{{cub::ScanByKeyAlgorithm::lookback, {lookback}}}"
    return f"{{cub::RleAlgorithm::lookback, {lookback}, {{}}}}"
