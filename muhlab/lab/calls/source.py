"""Excerpts from the kernels' CUDA source."""

import re
import textwrap

from muhlab.algorithm import named
from muhlab.checks import one_of
from muhlab.display import Text
from muhlab.runtime.program import KERNELS, _flattened

# With the comments and the template line above it. A body runs to the first closing brace at its own indentation.
DEFINITION = re.compile(
    r"^(?: *(?://.*|template <[^(\n]*>)\n)*(?P<indent> *)(?:template <.*> )?(?:static )?"
    r"(?:KERNEL\((?P<kernel>\w+)|(?:DEVICE|CONSTEXPR) [^(\n]*?(?P<function>\w+)\(|(?:struct|class) (?P<type>\w+))"
    r"(?=(?P<rest>[^{;]*\{(?:.*\}.*|(?s:.*?)\n(?P=indent)\}.*)))",
    re.MULTILINE,
)


class Code(Text):
    def _repr_markdown_(self) -> str:
        """The viewer highlights it. nbval compares outputs, and highlighted HTML changes with Pygments' version."""
        return f"```c++\n{self}\n```"  # JupyterLab knows neither "cuda" nor "cpp"


def source(algorithm: str, name: str) -> str:
    """The CUDA source of a kernel, a device function or a struct that the algorithm uses, read from its files.

    An unknown name lists those that there are. Where a name has several definitions, all are shown.

    >>> lab.source("merge", "split_at")
    """
    found: dict[str, dict[str, None]] = {}
    for file in sorted((KERNELS / named(algorithm).name).glob("*.cu")):
        for match in DEFINITION.finditer(_flattened(file)):
            texts = found.setdefault(match["kernel"] or match["function"] or match["type"], {})
            text = match[0] + match["rest"]
            if not any(text in earlier for earlier in texts):  # as a constructor is in its class
                texts[textwrap.dedent(text)] = None
    return Code("\n\n".join(found[one_of(f"name in {algorithm}'s source", name, sorted(found))]))
