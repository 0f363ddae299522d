"""For calls that work row by row: the host's side of include/rows.cuh, and arrays with one value a row."""

from typing import Any

from muhlab.devices.arrays import kind_of
from muhlab.runtime.call import as_array
from muhlab.runtime.plan import Figures, Shape

AXES = 4  # in a kernel's LeadingAxes
_FIGURES = [f"{part}_{axis}" for axis in range(AXES) for part in ("size", "stride")]


def axes_members(path: str) -> list[str]:
    """Of a kernel's LeadingAxes at this path within its arguments."""
    return [f"{name}={path}.axes[{place // 2}].{name.partition('_')[0]}" for place, name in enumerate(_FIGURES)]


def add_leading_axes(figures: Figures, name: str, shape: Shape, strides: Shape) -> None:
    """Size and stride of each leading axis, innermost first, with axes that continue each other joined."""
    if len(shape) == 2:
        figures["size_0"], figures["stride_0"] = shape[0], strides[0]
        return
    axes: list[int] = []
    for size, stride in zip(shape[-2::-1], strides[-2::-1], strict=True):
        if axes and stride == axes[-2] * axes[-1]:
            axes[-2] *= size
        elif size > 1:
            axes += (size, stride)
    if len(axes) > 2 * AXES:
        raise ValueError(
            f"{name} is a view with {len(axes) // 2} separate leading axes; the limit is {AXES}: pass a copy"
        )
    figures.update(zip(_FIGURES, axes, strict=False))


def with_one_stride(name: str, values: Any) -> Any:
    """An array with a value for each row, in which one stride leads from row to row, whatever shape the rows have."""
    if getattr(values, "ndim", 0) <= 1:  # a list becomes a dense array
        return values
    kind = kind_of(values := as_array(name, values))
    return values if kind.is_contiguous(values) else kind.copy(values)


def row_stride(shape: Shape, strides: Shape) -> int:
    return strides[0] if len(shape) == 1 else int(bool(shape))
