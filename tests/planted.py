"""Runs a few lines of CUDA written in a test, with the project's headers at hand."""

from dataclasses import replace

import numpy as np
from inputs import MUH

from muhlab import selectors
from muhlab.runtime import call
from muhlab.runtime.plan import Fill, Launch, Plan
from muhlab.runtime.program import Program, members

FRAME = """#include "include/operators.cuh"
#include "include/prefix.cuh"

struct Arguments { const u32* in; u32* out; volatile u32* fault; };
struct Shared { u32 words[128]; };

KERNEL(planted, Arguments) {
  u32* words = shared_memory<Shared>().words;
  const u32 t = threadIdx.x, b = blockIdx.x;
  BODY
}
"""


def run(folder, device, body, blocks=1, policy_changes=None, **constants):
    """Blocks of 128 threads, with 1024 words counting up as input and 1024 zeroed words as output."""
    file = folder / f"planted{len(list(folder.iterdir()))}.cu"
    file.write_text(FRAME.replace("BODY", body))
    policy = replace(selectors.rle_encode(MUH), threads_per_block=128, **(policy_changes or {}))
    program = Program(file, members("source=in", "out", "fault"), policy, 512, **constants)
    plan = Plan({"out": np.dtype(np.uint32)}, [Fill("out"), Launch(program, "planted", blocks)], may_fault=True)
    source = device.upload(np.arange(1024, dtype=np.uint32))
    return call.run(lambda *_: lambda _: (plan, {"out": (1024,)}), (), {"source": source}, None, device)[0]
