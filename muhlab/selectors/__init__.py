"""muh's selectors, oddities included. Pure Python: no GPU and no compiler."""

from muhlab.selectors._merge import merge
from muhlab.selectors._radix_sort import radix_sort
from muhlab.selectors._reduce_by_key import reduce_by_key
from muhlab.selectors._rle_encode import rle_encode
from muhlab.selectors._scaling import scale_mem_bound
from muhlab.selectors._scan_by_key import scan_by_key
from muhlab.selectors._tables import from_row, table
from muhlab.selectors._topk import batched_topk, topk

__all__ = [
    "batched_topk",
    "from_row",
    "merge",
    "radix_sort",
    "reduce_by_key",
    "rle_encode",
    "scale_mem_bound",
    "scan_by_key",
    "table",
    "topk",
]
