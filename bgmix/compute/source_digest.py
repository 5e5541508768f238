"""The digest of a module's source and of all that it imports, which decides whether a cached kernel is current."""

import hashlib
import re
import sys
from functools import cache
from pathlib import Path

# Compiled code can refer only to module-level imports. A regular expression finds them 20 times faster than `ast`.
_IMPORT = re.compile(r"^(?:import ([\w.]+)|from ([\w.]+) import (\([^)]*\)|.*))", re.MULTILINE)
_BGMIX_ROOT = Path(__file__).parents[2]


@cache
def get_source_digest(module_name: str) -> str:
    return hashlib.sha256("".join(read_sources(module_name).values()).encode()).hexdigest()


def read_sources(module_name: str) -> dict[Path, str]:
    """Read the module and, transitively, the modules that it imports from bgmix or from its own package."""
    filename = getattr(sys.modules.get(module_name), "__file__", None)
    if filename is None:
        return {}
    path = Path(filename)
    depth = module_name.count(".") + (path.name == "__init__.py")
    sources: dict[Path, str] = {}
    pending = [path]
    while pending:
        if (source_path := pending.pop()) not in sources:
            sources[source_path], imports = _read_module(source_path, path.parents[depth], module_name.split(".")[0])
            pending += imports
    return sources


@cache
def _read_module(path: Path, root: Path, package: str) -> tuple[str, list[Path]]:
    """Return a module's source, and the files that it imports from `package`, which is in `root`, or from bgmix."""
    source = path.read_text(encoding="utf-8")
    roots = {package: root, "bgmix": _BGMIX_ROOT}
    imports = []
    for module, parent, members in _IMPORT.findall(source):
        name = module or parent
        if name.startswith("."):
            level = len(name) - len(name.lstrip("."))
            base = path.parents[level - 1].joinpath(*name.split("."))
        elif (top_level := name.split(".")[0]) in roots:
            base = roots[top_level].joinpath(*name.split("."))
        else:
            continue
        stems = [base, *(base / member for member in re.findall(r"\w+", members))] if base.is_dir() else [base]
        imports += [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.exists()]
    return source, imports
