"""The same few operations in PyTorch and in NumPy, so that each step is written once."""

from typing import Any

import numpy as np

from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases import rle_encode, topk
from muhlab.lab.measuring.peers import tensors


class NumPy:
    name = "NumPy"
    xp: Any = np  # for what both libraries spell alike

    def array(self, host: np.ndarray) -> Any:
        return host

    def host(self, array: Any) -> np.ndarray:
        return array

    def sort(self, x: Any) -> tuple[Any, Any]:
        """Each row, best first and stably, with its indices."""
        order = np.argsort(-x, kind="stable")
        return np.take_along_axis(x, order, -1), order

    def topk(self, x: Any, k: int) -> tuple[Any, Any]:
        return topk.reference(x, k)

    def softmax(self, x: Any) -> Any:
        weights = np.exp(x - x.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    def encode(self, keys: Any) -> tuple[Any, Any]:
        return rle_encode.reference(keys)

    def repeat(self, items: Any, counts: Any) -> Any:
        return np.repeat(items, counts)

    def sums(self, values: Any, counts: Any) -> Any:
        return np.add.reduceat(values, counts.cumsum() - counts)


class PyTorch(NumPy):
    name = "PyTorch"

    def __init__(self, device: CudaDevice) -> None:
        import torch

        self.xp, self.device = torch, device
        tensors(device, ())  # raises if PyTorch cannot use the card

    def array(self, host: np.ndarray) -> Any:
        return tensors(self.device, (host,))[0]

    def host(self, array: Any) -> np.ndarray:
        return array.cpu().numpy()

    def sort(self, x: Any) -> tuple[Any, Any]:
        return x.sort(descending=True, stable=True)

    def topk(self, x: Any, k: int) -> tuple[Any, Any]:
        return x.topk(k)

    def softmax(self, x: Any) -> Any:
        return x.softmax(-1)

    def encode(self, keys: Any) -> tuple[Any, Any]:
        return keys.unique_consecutive(return_counts=True)

    def repeat(self, items: Any, counts: Any) -> Any:
        return items.repeat_interleave(counts)

    def sums(self, values: Any, counts: Any) -> Any:
        return self.xp.segment_reduce(values, "sum", lengths=counts, unsafe=True)
