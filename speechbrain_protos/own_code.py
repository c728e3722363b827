"""A user's own Python files: finding them, telling when they change, and importing a copy."""

import ast
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from speechbrain_protos.files import code_digest, digest, file_digest

LIBRARIES = ("speechbrain_protos", "speechbrain", "torch", "transformers")  # never user code
_OURS = "speechbrain_protos."


def own_files(*modules: str) -> dict[Path, Path]:
    """The user's files that modules need, themselves included, by their paths from an import root.

    Installed packages are left out.
    """
    files: dict[Path, Path] = {}
    waiting = list(modules)
    seen = {"", "__main__", "__mp_main__"}
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        path = _own_file(name)
        if path is None:
            continue
        is_package = path.name == "__init__.py"
        files[Path(*path.parts[-(name.count(".") + 1 + is_package) :])] = path
        package = name if is_package else name.rpartition(".")[0]
        waiting += imports(path, package)
    return dict(sorted(files.items()))


def own_digest(module: str) -> str:
    """A digest of the code of `own_files`, which ignores comments and formatting."""
    return digest(list(map(_code, own_files(module).values())))


@cache
def package_digest(*parts: str) -> str:
    """A digest of our source in these packages or files, such as "audio"."""
    paths = [Path(__file__).parent / part for part in parts]
    files = [f for path in paths for f in (sorted(path.glob("*.py")) if path.is_dir() else [path])]
    return digest(list(map(file_digest, files)))


def measure_digest(measure: Any) -> str:
    """A digest of a factor measure, its bound arguments, and any helper that it calls."""
    function = measure.func if isinstance(measure, partial) else measure
    # By its file and not by its module's name, since it may be in a script.
    module: Any = inspect.getmodule(function)
    path = Path(getattr(module, "__file__", None) or "")
    files = []
    if path.suffix == ".py" and path.is_file() and not module.__name__.startswith(_OURS):
        files = [path, *own_files(*imports(path, module.__package__ or "")).values()]
    return digest(code_digest(measure), package_digest("factors"), list(map(_code, files)))


def _code(path: Path) -> str:
    return ast.unparse(ast.parse(path.read_bytes()))


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Import from `folder`, hiding loaded modules of the same names and writing no bytecode."""
    names = {path.relative_to(folder).parts[0].removesuffix(".py") for path in folder.rglob("*.py")}

    def take_out() -> dict[str, ModuleType]:
        return {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in names}

    hidden = take_out()
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    before = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
        sys.path.remove(str(folder))
        take_out()
        sys.modules.update(hidden)


def _own_file(name: str) -> Path | None:
    root = name.partition(".")[0]
    if root in LIBRARIES or _is_installed(root):
        return None
    path = _origin(name)
    return path if path and path.suffix == ".py" and not _is_library(path) else None


def _origin(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):  # as for the function in `from module import function`
        return None
    return Path(spec.origin) if spec and spec.origin else None


def _is_installed(package: str) -> bool:
    path = _origin(package)
    if path is None:  # a plain folder of modules
        return False
    folder = path.parents[1] if path.name == "__init__.py" else path.parent
    return _is_library(path) or any(folder.glob(f"{package}-*.dist-info"))  # as by pip --target


def _is_library(path: Path) -> bool:
    packages = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(packages) or path.is_relative_to(sysconfig.get_path("stdlib"))


def imports(path: Path, package: str = "") -> Iterator[str]:
    """The names that a file imports, anywhere in it."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
