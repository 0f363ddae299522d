"""From a call to its plan and executor, whatever kind of array came in and whichever device runs it."""

import ctypes
from collections.abc import Callable, Hashable, Mapping, Sequence
from threading import get_ident
from typing import Any

import numpy as np

from muhlab.checks import brief
from muhlab.devices import default_device
from muhlab.devices.arrays import HELD, NUMPY, Kind, dense, kind_of
from muhlab.devices.base import Device
from muhlab.notices import warn
from muhlab.runtime import tunings
from muhlab.runtime.executor import Executor, Values
from muhlab.runtime.plan import Items, Planner

MOST_PLANNERS = 1024

# os.environ.get raises and catches an error for a name that is not set, which takes as long as an allocation.
_setting = ctypes.PyDLL(None).getenv
_setting.restype = ctypes.c_char_p


def run(
    planner: Planner,
    options: tuple[Any, ...],
    arrays: dict[str, Any],
    policy: Any,
    device: Device | None,
    numbers: Values | None = None,
    sizes: tuple[int, ...] = (),
    as_option: Callable[[str, Any], Any] | None = None,
    if_copied: Planner | None = None,
) -> Sequence[Any]:
    """The outputs of `planner(card, policy, *options, *each array's Items)(*sizes, *each array's Extent)`.

    `options` are part of a key, so equal ones must mean the same. `numbers` go straight to the kernels.
    The outputs are of the first array's kind, and in its place. So must the other arrays be, unless they are options.
    Options that are elsewhere go through `as_option`, and are then brought there.

    GPU arrays on a GPU are used in place, on their library's stream. So is an `Array` that the device already holds,
    which is how benchmarks call. Any others cross through NumPy, and then the planner is `if_copied`, if there is one.
    """
    kind, values, extents = kind_of(next(iter(arrays.values()))), numbers or {}, [*sizes]
    if types := kind.inspect(arrays, values, extents):
        settings = device is None and (_setting(b"MUHLAB_DEVICE"), _setting(b"MUHLAB_PORTABLE"))
        try:
            executor, for_shapes = _planned(planner, options, kind, device, settings, policy, types, get_ident())
        except TypeError:  # something is wrong, or cannot be a key. The checks below say what
            executor = None
        if executor:
            plan, figures = for_shapes(*extents)
            if executor.device.is_current():
                return executor.run(plan, figures, values, arrays)
            with executor.device.current():
                return executor.run(plan, figures, values, arrays)
    return _run_settled(planner, options, arrays, policy, device, values, sizes, as_option, if_copied or planner)


@tunings.remembered(MOST_PLANNERS)
def _planned(
    planner: Planner, options: tuple, kind: Kind, device: Any, settings: Any, policy: Any, key: tuple, thread: int
) -> Any:
    """No executor unless the device can use those arrays in place. Without a device, the `settings` choose one."""
    gpus, items = set(key[:-1:3]), map(Items, key[1::3], map(bool, key[2::3]))
    if len(gpus) > 1:
        return None, None
    card = default_device(*gpus) if device is None else device
    if not isinstance(card, Device) or (kind is not HELD and card.gpu_index not in gpus):
        return None, None
    return Executor(card, kind), planner(card, policy, *options, *items)


def _run_settled(
    planner: Planner,
    options: tuple[Any, ...],
    given: dict[str, Any],
    policy: Any,
    device: Any,
    numbers: Values,
    sizes: tuple[int, ...],
    as_option: Callable[[str, Any], Any] | None,
    if_copied: Planner,
) -> Sequence[Any]:
    """Checks the arrays, and runs on plain ones that hold the same items where the device can use them."""
    (first, like), *others = given.items()
    arrays = {first: (like := as_array(first, like))}
    arrays |= {name: (as_option or as_array)(name, value) for name, value in others}
    kind, device = kind_of(like), _device_for({first: like} if as_option else arrays, device)
    in_place = kind.gpu_index(like) is not None and device.gpu_index is not None
    if is_copied := not in_place and kind is not HELD:
        planner = if_copied

    # Whatever is wrong is refused before anything is copied.
    stand_ins = {name: dense(0, tuple(one.shape), kind_of(one).dtype(one), None) for name, one in arrays.items()}
    types = HELD.inspect(stand_ins, {}, extents := [*sizes])
    planned = _planned if all(isinstance(one, Hashable) for one in (policy, *options)) else _planned.__wrapped__
    planned(planner, options, HELD, device, False, policy, types, get_ident())[1](*extents)

    with device.current():
        arrays = {name: _brought(array, device, like if in_place else None) for name, array in arrays.items()}
        outputs = run(planner, options, arrays, policy, device, numbers, sizes)
        return [kind.from_numpy(device.download(array), like) for array in outputs] if is_copied else outputs


def _device_for(arrays: Mapping[str, Any], device: Any) -> Device:
    homes = {name: (kind := kind_of(array), kind.gpu_index(array)) for name, array in arrays.items()}
    if len(set(homes.values())) > 1:
        where = [f"{n} is {k.name} on {'the CPU' if i is None else f'GPU {i}'}" for n, (k, i) in homes.items()]
        raise TypeError(f"the arrays must be of one kind and in one place, but {', '.join(where)}")
    if device is not None and not isinstance(device, Device):
        raise TypeError(f"device must be muhlab.gpu() or muhlab.emulator(), not {device!r}")
    (_, index), *_ = homes.values()
    device = device or default_device(index)
    if None not in (index, device.gpu_index) and index != device.gpu_index:
        raise ValueError(f"the arrays are on GPU {index}, not {device.gpu_index}; use muhlab.gpu({index})")
    return device


def as_array(name: str, value: Any) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, and its mask would be ignored; pass {name}.filled(...)")
    kind = kind_of(value)
    if kind.tracks_gradient(value):
        warn(f"{name} requires grad, but this call's results carry none; pass {name}.detach() if that is meant")
    if kind is not NUMPY:
        return kind.settled(value)
    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} is {brief(value)}, whose rows differ in length; pad them to one length") from None


def _brought(array: Any, device: Device, resident: Any) -> Any:
    """Into the device's own memory, or if the call has a `resident` array on the GPU, into that one's library."""
    kind, library = kind_of(array), kind_of(resident)
    if kind is HELD:
        return array
    if resident is None:
        return device.upload(kind.to_numpy(array))
    if kind is library and kind.gpu_index(array) == device.gpu_index:
        kind.describe(array)  # which refuses items that are not aligned
        return array.detach() if kind.tracks_gradient(array) else array
    if library.is_capturing(resident):
        raise ValueError(
            "an option must be copied to the GPU, which a CUDA graph cannot capture; "
            f"pass it as a {library.name} array on GPU {device.gpu_index}"
        )
    return library.from_numpy(kind.to_numpy(array).copy(), resident)
