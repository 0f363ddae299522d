"""Warnings that point at the user's own line."""

import inspect
import warnings

from muhlab.files import PACKAGE


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(f"{PACKAGE}/"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
