"""A user's source for NVRTC, which has no C library and so none of its headers."""

from muhlab.devices.raw import IMPLIED_HEADERS, RawSource, header

C_LIBRARY = ("assert", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string", "time")
ABSENT_HEADERS = IMPLIED_HEADERS | {form for name in C_LIBRARY for form in (f"{name}.h", f"c{name}")}


def for_nvrtc(source: RawSource) -> str:
    return source.without(ABSENT_HEADERS).text(header("nvrtc.cuh"))
