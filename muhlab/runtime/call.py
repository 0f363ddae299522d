"""From a call to its plan and executor, whatever kind of array came in and whichever device runs it."""

import ctypes
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from muhlab.checks import brief
from muhlab.devices import default_device
from muhlab.devices.arrays import HELD, NUMPY, Array, Kind, Layout, dense_strides, kind_of
from muhlab.devices.base import Device
from muhlab.notices import warn
from muhlab.runtime import tunings
from muhlab.runtime.executor import Executor, Values
from muhlab.runtime.plan import Planner

MOST_PLANS, MOST_EXECUTORS = 2048, 256

# os.environ.get raises and catches an error for a name that is not set, which takes as long as an allocation.
_setting = ctypes.PyDLL(None).getenv
_setting.restype = ctypes.c_char_p


def run(
    planner: Planner,
    arrays: Mapping[str, Any],
    options: tuple[Any, ...],
    policy: Any,
    device: Device | None,
    numbers: Values | None = None,
    guests: Collection[str] = (),
    if_copied: Planner | None = None,
) -> tuple[Any, ...]:
    """The outputs of `planner(card, policy, *the arrays' layouts, *options)`, as arrays of the first one's kind.

    `options` are part of the plan's key, so equal ones must mean the same. `numbers` are 64-bit words, and no part of
    it. An array may be None. All must be of one kind and in one place, except that `guests` are brought there.

    GPU arrays on a GPU are used in place, on their library's stream. So is an `Array` that the device already holds,
    which is how benchmarks call. Any others cross through NumPy, and then the planner is `if_copied`, if there is one.
    """
    kind, values = kind_of(next(iter(arrays.values()))), numbers or {}
    if key := kind.layouts(arrays, values):
        settings = device is None and (_setting(b"MUHLAB_DEVICE"), _setting(b"MUHLAB_PORTABLE"))
        try:
            executor, plan = _planned(planner, kind, device, settings, policy, key, options)
        except TypeError:  # something is wrong, or cannot be a key. The checks below say what
            executor = None
        if executor:
            return executor.run(plan, values, zip(arrays, key))  # noqa: B905  # the key ends with the arrays' home
    return _run_unusual(planner, arrays, options, policy, device, values, guests, if_copied or planner)


@tunings.remembered(MOST_PLANS)
def _planned(planner: Planner, kind: Kind, device: Any, settings: Any, policy: Any, key: tuple, options: tuple) -> Any:
    if not (executor := _executor(kind, key[-1], device, settings)):
        return None, None
    layouts = [fields and tuple.__new__(Layout, fields) for fields in key[:-1]]
    return executor, planner(executor.device, policy, *layouts, *options)


@lru_cache(MOST_EXECUTORS)
def _executor(kind: Kind, home: tuple[Any, ...], device: Any, settings: Any) -> Executor | None:
    """None unless the device can use arrays from that home in place. Without a device, the `settings` choose one."""
    card = default_device(home[0]) if device is None else device
    return Executor(card, kind) if isinstance(card, Device) and (kind is HELD or card.gpu_index == home[0]) else None


def _run_unusual(
    planner: Planner,
    given: Mapping[str, Any],
    options: tuple[Any, ...],
    policy: Any,
    device: Device | None,
    values: Values,
    guests: Collection[str],
    if_copied: Planner,
) -> tuple[Any, ...]:
    """Checks everything, and brings the arrays to where a plan can use them."""
    first = next(iter(given))
    arrays = {name: as_array(name, value) for name, value in given.items() if value is not None or name == first}
    like, kind = arrays[first], kind_of(arrays[first])
    _require_one_home({name: array for name, array in arrays.items() if name not in guests})
    if device is not None and not isinstance(device, Device):
        raise TypeError(f"device must be muhlab.gpu() or muhlab.emulator(), not {device!r}")
    index = kind.gpu_index(like)
    device = device or default_device(index)
    in_place = index is not None and device.gpu_index is not None
    if in_place and index != device.gpu_index:
        raise ValueError(f"the arrays are on GPU {index}, not {device.gpu_index}; use muhlab.gpu({index})")
    is_copied = not in_place and kind is not HELD
    planner = if_copied if is_copied else planner
    # Whatever is wrong is refused before anything is copied or becomes a key.
    planner(device, policy, *[_dense_layout(arrays[name]) if name in arrays else None for name in given], *options)
    with device.current():
        held = {name: _brought(array, device, like if in_place else None) for name, array in arrays.items()}
        *layouts, home = HELD.layouts({name: held.get(name) for name in given}, values) or ()
        library, home = (kind, kind.home(like)) if in_place else (HELD, home)
        executor, plan = _planned(planner, library, device, False, policy, (*layouts, home), options)
        outputs = executor.run(plan, values, zip(given, layouts, strict=True))
        return tuple(kind.from_numpy(device.download(array), like) for array in outputs) if is_copied else outputs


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


def _require_one_home(arrays: Mapping[str, Any]) -> None:
    homes = {name: (kind := kind_of(array), kind.gpu_index(array)) for name, array in arrays.items()}
    if len(set(homes.values())) > 1:
        where = [f"{n} is {k.name} on {'the CPU' if i is None else f'GPU {i}'}" for n, (k, i) in homes.items()]
        raise TypeError(f"the arrays must be of one kind and in one place, but {', '.join(where)}")


def _dense_layout(array: Any) -> Layout:
    return Layout(kind_of(array).dtype(array), shape := tuple(array.shape), dense_strides(shape))


def _brought(array: Any, device: Device, resident: Any) -> Array:
    """Into the device's own memory, or if the call has a `resident` array on the GPU, into that one's library."""
    kind, library = kind_of(array), kind_of(resident)
    if kind is HELD:
        return array
    if resident is None:
        return device.upload(kind.to_numpy(array))
    if kind is library and kind.gpu_index(array) == device.gpu_index:
        return kind.describe(array)
    if library.is_capturing(resident):
        raise ValueError(
            "an option must be copied to the GPU, which a CUDA graph cannot capture; "
            f"pass it as a {library.name} array on GPU {device.gpu_index}"
        )
    return library.describe(library.from_numpy(kind.to_numpy(array).copy(), resident))
