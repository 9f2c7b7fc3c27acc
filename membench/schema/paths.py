"""Keeps absolute paths, which name users and projects, out of files that get shared."""

import os
import re
from typing import Any

# A whole word of a command, which may hold spaces, or a path within text or after an option such as -I.
_PATH = re.compile(r"""^/[^\n:,]+$|(?:(?<![^\s=:,("'])|(?<=-[ILo]))/[^\s:,()"']+""")
_OF_THE_KERNEL = ("dev", "proc", "sys")


def without_absolute_paths(value: Any) -> Any:
    """Text or JSON data in which a path is relative to the working folder or, outside it, a bare name."""
    if isinstance(value, dict):
        return {without_absolute_paths(key): without_absolute_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_absolute_paths, value))
    return _PATH.sub(_shortened, value) if isinstance(value, str) and "/" in value else value


def _shortened(match: re.Match[str]) -> str:
    path = match[0]
    first, is_deeper, _ = path[1:].partition("/")
    if not (is_deeper and re.fullmatch(r"[\w.-]+", first)) or first in _OF_THE_KERNEL:
        return path
    if " " in path and not os.path.exists(path):  # a sentence or a command that starts with a path
        return " ".join(map(without_absolute_paths, path.split(" ")))
    relative = os.path.relpath(path)
    return os.path.basename(path.rstrip("/")) if relative.startswith("..") or os.getcwd() == "/" else relative
