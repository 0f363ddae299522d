"""Instrumented builds, which record what a kernel did. Ordinary builds hold none of that code."""

import copy
from functools import cache

import numpy as np

from muhlab.devices.base import Device
from muhlab.lab.cases.topk import Topk
from muhlab.lab.measuring.timing import Benchmark
from muhlab.policy import Policy

TILE_FIELDS = ("started", "published", "resolved", "polls", "tiles_read")  # prefix.cuh's TileTrace
TOPK_COUNTERS = ("passes", "survivors", "candidates")  # rank.cuh's Counter


@cache
def twin_of(device: Device) -> Device:
    """The same device, with builds of its own."""
    twin = copy.copy(device)
    twin.programs, twin.trace = {}, device.empty((1,), np.dtype(np.uint64))
    return twin


def trace(benchmark: Benchmark, policy: Policy) -> dict[str, list[int] | float]:
    """Top-k: counts for each row. Otherwise a list over the tiles for each field, times in ns from the first start."""
    problem, twin = benchmark.problem, twin_of(benchmark.device)
    topk, tiles = isinstance(problem, Topk), -(-problem.size // policy.tile_items)
    blank = np.zeros(len(TOPK_COUNTERS), np.uint32) if topk else np.zeros((tiles, len(TILE_FIELDS)), np.int64)
    for _ in range(2):  # the first launch also loads the kernel
        twin.trace = twin.upload(blank.copy())
        outputs = problem.run(twin, benchmark.inputs, policy)
    benchmark.check(problem.download(twin, outputs))
    assert twin.trace
    found = twin.download(twin.trace)
    if isinstance(problem, Topk):
        return {name: round(int(total) / problem.rows, 2) for name, total in zip(TOPK_COUNTERS, found, strict=True)}
    found[:, :3] -= found[:, 0].min()
    return dict(zip(TILE_FIELDS, found.T.tolist(), strict=True))
