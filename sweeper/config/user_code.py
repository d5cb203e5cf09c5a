"""The user's own `module:function`, found beside the file that names it or among installed packages."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from sweeper.errors import BadInput, first_line, hint, quoted
from sweeper.paths import exists

OUR_PACKAGES = ("losses", "trainers", "sweeper")
# The top-level modules that were found beside such a file, which a worker could not import.
unshared: dict[str, ModuleType] = {}


@dataclass(frozen=True)
class UserCode:
    function: Callable[..., Any]
    # The files and packages beside the naming file that it is made of.
    sources: list[Path]

    def text(self) -> bytes:
        """By which to tell that it has changed."""
        paths = [path for source in self.sources for path in sorted(source.rglob("*.py")) or [source]]
        return b"".join(path.read_bytes() for path in paths if path.is_file())

    def read_definition(self) -> bytes:
        """Return the text of `sources`, or without any, that of the installed module that defines `function`.

        Of a script or a notebook, only the function itself counts. Compiled code has no text.
        """
        if self.sources:
            return self.text()
        module = inspect.getmodule(self.function)
        try:
            return inspect.getsource(module if module and module.__name__ != "__main__" else self.function).encode()
        except OSError, TypeError:
            return b""


def resolve(reference: str, folder: Path, place: str) -> UserCode:
    module_name, _, name = reference.partition(":")
    folder = folder.resolve()
    for package in OUR_PACKAGES:
        importlib.import_module(package)  # So that nothing in the folder can take its place.
        if module_name == package and exists(folder / f"{package}.py"):
            raise BadInput(f"{place}: {package}.py has the name of one of defer-sweep's own packages. Rename it.")
    importlib.invalidate_caches()
    top_level_name = module_name.partition(".")[0]
    with _hide_cached_modules(top_level_name, folder):
        before = set(sys.modules)
        sys.path.insert(0, str(folder))
        try:
            module = importlib.import_module(module_name)
        except Exception as error:
            raise BadInput(
                f"{place}: cannot import {quoted(module_name)} ({type(error).__name__}: {first_line(error)}). "
                "It must lie beside this file, or be installed."
            ) from error
        finally:
            sys.path.remove(str(folder))
            sources = _claim(sorted(set(sys.modules) - (before - {top_level_name})), folder)
    function = getattr(module, name, None)
    if not callable(function):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise BadInput(f"{place}: {module_name} has no function {quoted(name)}. {hint(name, known)}")
    return UserCode(function, sources)


@contextmanager
def _hide_cached_modules(top_level_name: str, directory: Path) -> Iterator[None]:
    """Make imports read the files in `directory` again, so that the code that runs is the text that is hashed.

    Modules that an earlier `resolve` imported are dropped. Those that the caller imported are restored afterwards: the
    ones from `directory`, and one named `top_level_name` from elsewhere if `directory` has a module of that name.
    """
    stale_names = {name for name, module in unshared.items() if sys.modules.get(name) is module}
    caller_names = {name for name, module in list(sys.modules.items()) if _get_path(module).parent == directory}
    if (local_spec := PathFinder.find_spec(top_level_name, [str(directory)])) and local_spec.origin:
        caller_names.add(top_level_name)
    # A module whose top level is running has called us, and importing it again would recurse.
    frames = traceback.walk_stack(None)
    running_names = {frame.f_globals.get("__name__") for frame, _ in frames if frame.f_code.co_name == "<module>"}
    hidden_names = (stale_names | caller_names) - {*OUR_PACKAGES, "__main__", *running_names}
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in hidden_names}
    try:
        yield
    finally:
        sys.modules.update({name: hidden[name] for name in hidden if name.partition(".")[0] not in stale_names})


def _get_path(module: object) -> Path:
    """Return the file of a module, the directory of a package, or an empty path if `module` has neither."""
    # A lazy module would load itself on an ordinary attribute access.
    spec = inspect.getattr_static(module, "__spec__", None)
    if not isinstance(spec, ModuleSpec) or "." in spec.name:
        return Path()
    location = next(iter(spec.submodule_search_locations or [(spec.has_location and spec.origin) or ""]))
    return Path(location).parent.resolve() / Path(location).name if location else Path()


def _claim(imported: list[str], folder: Path) -> list[Path]:
    """Notes which of the `imported` modules came from `folder`, and returns their paths."""
    sources = []
    for name in imported:
        if name not in (*OUR_PACKAGES, "__main__") and (path := _get_path(sys.modules[name])).parent == folder:
            unshared[name] = sys.modules[name]
            sources.append(path)
    return sources
