"""CUB as a peer: the cuda-cccl wheel's, with its own tuning or one of ours, or the CUB in some folder."""

import ctypes
import json
from collections.abc import Sequence
from functools import cache, partial
from importlib import metadata
from pathlib import Path

import numpy as np

from muhlab.devices.arrays import BYTE, Array
from muhlab.devices.base import DeviceError
from muhlab.devices.build import cached, run_compiler
from muhlab.devices.cuda import CudaDevice
from muhlab.devices.toolchain import Toolchain
from muhlab.lab.cases.counterparts import Cub, c_type
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring.peers import Contender, require_safe_types
from muhlab.lab.measuring.preparing import Builds
from muhlab.policy import Policy

SOURCE = Path(__file__).with_name("cub_peer.cu")
POLICIES_PER_LIBRARY = 12  # parsing CUB costs as much as compiling several kernels


def include_folder(folder: Path) -> Path:
    """The folder that holds cub/, given that folder, cub/ itself or an SDK's include folder."""
    for candidate in (folder, folder / "cccl", folder.absolute().parent):
        if (candidate / "cub" / "device").is_dir():
            return candidate.absolute()
    raise ValueError(f"{folder} holds no CUB; name the folder that has cub/device/ in it, such as the SDK's include")


def _in_cub(problem: Problem) -> Cub:
    if not problem.cub:
        raise DeviceError(f"it has no {problem.algorithm}")
    return problem.cub


def _source(problem: Problem, policies: Sequence[Policy] = (), selector: Path | None = None) -> str:
    cub, types = _in_cub(problem), dict(zip(("KEY_T", "VALUE_T"), problem.types, strict=False))
    settings: dict = {role: c_type(name) for role, name in types.items()}
    settings["PEER_FUNCTION"], settings["PEER_ARGUMENTS"] = cub.call(problem)
    settings["NEEDS_BFLOAT16"] = int("bfloat16" in problem.types)
    if policies:
        settings |= {"POLICIES": ", ".join(map(cub.initializer, policies)), "POLICY_COUNT": len(policies)}
        settings["POLICY_T"] = cub.policy
    if selector:
        # A copy named by its content, so that an edited header is built afresh.
        content = selector.read_bytes()
        settings["SELECTOR_HEADER"] = f'"{cached("cub", ".cuh", [content], lambda to: to.write_bytes(content)).name}"'
        settings["SELECTOR"] = f"muhlab::{cub.selector}<{', '.join(types)}>"
    defines = "".join(f"#define {name} {value}\n" for name, value in settings.items())
    return defines + SOURCE.read_text(encoding="utf-8").replace("CODE_OF_THE_CASE", cub.code(problem))


def wheel_of_headers() -> metadata.Distribution:
    try:
        return metadata.distribution("cuda-cccl")
    except metadata.PackageNotFoundError:
        raise DeviceError("CUB's headers are missing: pip install cuda-cccl==1.2.1") from None


def build_from_wheel(
    problem: Problem, arch: int, policies: Sequence[Policy] = (), selector: Path | None = None
) -> Path:
    """Needs nvcc and no GPU. The cache entry does not depend on where the wheel or nvcc is installed."""
    wheel, source = wheel_of_headers(), _source(problem, policies, selector)
    flags = ["-std=c++17", "-O3", f"-arch=sm_{arch}", "-shared", "-Xcompiler=-fPIC"]
    flags += ["-Xcompiler=-fno-gnu-unique"]  # or the libraries' equally named templates would share their statics
    include = wheel.locate_file("cuda/cccl/headers/include")
    fix = "The CUB peer needs the CUDA toolkit's nvcc on the PATH, and types and sizes that CUB supports."

    def build(target: Path) -> None:
        text = cached("cub", ".cu", [source], lambda path: path.write_text(source, encoding="utf-8"))
        run_compiler(["nvcc", *flags, f"-I{include}", text, "-o", target], fix)

    return cached("cub", ".so", (source, flags, wheel.version), build)


def builds(problem: Problem, device: CudaDevice, policies: Sequence[Policy] = ()) -> Builds:
    """What `default` needs of the wheel, or given `policies`, what `with_policies` needs."""
    if not problem.cub or device.profile.vendor != "nvidia":
        return {}
    build = partial(build_from_wheel, problem, device.profile.arch_version)
    return {_source(problem, group): partial(build, group) for group in _in_libraries(policies) or [()]}


def _in_libraries(policies: Sequence[Policy]) -> list[Sequence[Policy]]:
    return [policies[i : i + POLICIES_PER_LIBRARY] for i in range(0, len(policies), POLICIES_PER_LIBRARY)]


def build_from_folder(problem: Problem, arch: int, include: Path) -> Path:
    header = include / "cub" / "device" / f"device_{_in_cub(problem).header}.cuh"
    text = header.read_text(encoding="utf-8", errors="replace") if header.exists() else ""
    if _in_cub(problem).call(problem)[0].rpartition(":")[2] not in text:
        raise DeviceError(f"the one in {include} has no {problem.algorithm}")
    return Toolchain.find().library(_source(problem), arch, ["-std=c++17", "-w", f"-I{include}"], identity=[text])


def default(problem: Problem, device: CudaDevice, inputs: tuple[Array, ...], include: Path | None) -> list[Contender]:
    """CUB with its own tuning."""
    arch = device.profile.arch_version
    require_safe_types(device, inputs)
    if problem.record.may_wait and not device.trusts_lookback(problem.algorithm):
        raise DeviceError("its look-back has no bound, so it runs only once `muhlab selftest` has passed ours")
    if include is None and device.profile.vendor != "nvidia":
        raise DeviceError("current CUB does not build for this card; `muhlab bench --cub-include DIR` times the SDK's")
    library = build_from_folder(problem, arch, include) if include else build_from_wheel(problem, arch)
    return [_contender(problem, device, inputs, _outputs(problem, device), library)]


def with_policies(
    problem: Problem, device: CudaDevice, inputs: tuple[Array, ...], policies: Sequence[Policy]
) -> list[Contender]:
    """CUB's kernel under each of our policies. They must be ones that CUB can express."""
    if device.profile.vendor != "nvidia":
        raise DeviceError("current CUB does not build for this card")
    outputs, size = _outputs(problem, device), POLICIES_PER_LIBRARY
    libraries = [build_from_wheel(problem, device.profile.arch_version, group) for group in _in_libraries(policies)]
    return [
        _contender(problem, device, inputs, outputs, libraries[i // size], i % size, json.dumps(policy.as_dict()))
        for i, policy in enumerate(policies)
    ]


def with_selector(problem: Problem, device: CudaDevice, inputs: tuple[Array, ...], header: Path) -> list[Contender]:
    """CUB under the selector in a header from `muhlab export`, and under muh's policy to compare."""
    if not _in_cub(problem).policy:
        raise DeviceError(f"CUB takes no selector of muh's kind for {problem.algorithm}")
    (muh,) = with_policies(problem, device, inputs, [problem.policy("fitted", device.profile)])
    library = build_from_wheel(problem, device.profile.arch_version, selector=header)
    exported = _contender(problem, device, inputs, _outputs(problem, device), library)
    return [muh._replace(name="cub_muh"), exported._replace(name="cub_exported")]


def _outputs(problem: Problem, device: CudaDevice) -> tuple[Array, ...]:
    outputs = tuple(device.empty(*layout) for layout in problem.output_layouts())
    for array in outputs:
        device.fill(array, 0xA5, device.stream())
    return outputs


_load = cache(ctypes.CDLL)


def _contender(
    problem: Problem,
    device: CudaDevice,
    inputs: tuple,
    outputs: tuple,
    path: Path,
    which: int = 0,
    policy: str = "",
) -> Contender:
    library, nbytes = _load(str(path)), ctypes.c_size_t()
    arrays = (ctypes.c_void_p * 6)(*(array.address for array in (*inputs, *outputs)))
    sizes = (ctypes.c_int * 4)(*(array.shape[0] for array in inputs))

    def call(scratch: int | None) -> tuple[Array, ...]:
        stream = ctypes.c_void_p(device.stream())
        if code := library.run(which, ctypes.c_void_p(scratch), ctypes.byref(nbytes), arrays, sizes, stream):
            raise DeviceError(f"its {problem.algorithm} returned CUDA error {code}")
        return outputs

    def results(outputs: tuple[Array, ...]) -> tuple[np.ndarray, ...]:
        return _in_cub(problem).results(problem, problem.download(device, outputs))

    call(None)
    scratch = device.empty((max(1, nbytes.value),), BYTE)
    number = library.cub_version()
    version = f"{number // 100000}.{number // 100 % 1000}.{number % 100}" if number else "before 1.9.9"
    return Contender("cub", version, lambda: call(scratch.address), results, policy)
