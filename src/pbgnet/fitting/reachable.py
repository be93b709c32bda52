"""Everything that an object can reach: its attributes, and what its functions and classes read.

cloudpickle makes the walk, and what it writes is thrown away. It would write an importable function or class as a mere
name, though that may read a fitted global. So the user's code is opened here, and its contents go back to the pickler.
"""

import dis
import gc
import io
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

# These cannot be pickled, and hold no model.
_HANDLES = (io.IOBase, type(threading.Lock()), type(threading.RLock()))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Reached(NamedTuple):
    """The objects that were wanted, outermost first; and why part of the walk failed, if it did."""

    found: list[Any]
    failure: str | None


def reachable(root: Any, wanted: Callable[[Any], bool]) -> Reached:
    walk, failure = _Walk(wanted), None
    walk.pending.append(root)
    while walk.pending:
        try:
            walk.dump(walk.pending.pop())
        except Exception as error:  # an object may raise anything as it is pickled
            failure = failure or f"{type(error).__name__}: {error}"
        if not walk.pending:
            walk.follow_modules()
    return Reached(walk.found, failure)


class _Discard:
    def write(self, _: Any) -> None:
        pass


class _Walk(cloudpickle.Pickler):
    def __init__(self, wanted: Callable[[Any], bool]) -> None:
        super().__init__(_Discard(), protocol=5, buffer_callback=lambda _: False)  # so that no buffer is copied
        self.wanted = wanted
        self.found: list[Any] = []
        self.pending: list[Any] = []
        self.visited: dict[int, Any] = {}  # it holds the objects, so that no id is used again
        self.modules: set[ModuleType] = set()
        self.glanced: set[ModuleType] = set()
        self.names: set[str] = set()

    def persistent_id(self, obj: Any) -> int | None:
        """The pickler asks this of every object, and does not look into one that gets an id."""
        if _is_plain(obj):
            return None
        if id(obj) in self.visited:
            return 0
        self.visited[id(obj)] = obj
        if self.wanted(obj):
            self.found.append(obj)
        if issubclass(type(obj), ModuleType):
            self.modules.add(obj)
            return 0
        if issubclass(type(obj), type):
            self._follow_class(obj)
            return 0
        if type(obj) is FunctionType:
            self._follow_function(obj)
            return 0
        if hasattr(type(obj), "cache_info"):  # functools.cache pickles as a name, and may hold what a loader gave
            self.pending += gc.get_referents(obj)
        return 0 if _holds_no_objects(obj) else None

    def _follow_class(self, kind: type) -> None:
        module = sys.modules.get(kind.__module__)
        if _is_library(module):
            self._glance_at(module)
            return
        self.pending += kind.__bases__
        for name, member in vars(kind).items():
            if name != "_abc_impl":
                self.pending.append(member.func if isinstance(member, cached_property) else member)

    def _follow_function(self, function: FunctionType) -> None:
        self.pending += [function.__defaults__, function.__kwdefaults__, function.__closure__, vars(function)]
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        if _is_library(module):
            self._glance_at(module)
            return
        for code in _nested(function.__code__):
            self.names.update(code.co_names)
            read = (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
            quoted = (each for each in code.co_consts if isinstance(each, str))  # as in globals()["model"]
            self.pending += map(function.__globals__.get, [*read, *quoted])

    def _glance_at(self, library: ModuleType | None) -> None:
        """A library's code is not followed, but a package that the user installed may keep a model at its top level."""
        if library is not None and library not in self.glanced:
            self.glanced.add(library)
            self.pending += filter(self.wanted, list(vars(library).values()))

    def follow_modules(self) -> None:
        """What the user's code may read as `module.name`, or import inside a function."""
        imported = {sys.modules[name] for name in self.names if name in sys.modules}
        for module in self.modules | imported:
            if _is_library(module):
                self._glance_at(module)
                continue
            members = (vars(module)[name] for name in self.names & vars(module).keys())
            self.pending += (each for each in members if not _is_plain(each) and id(each) not in self.visited)


def _nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the comprehensions, lambdas and functions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_plain(obj: Any) -> bool:
    return obj is None or type(obj) in (str, bytes, int, float, bool)


def _holds_no_objects(obj: Any) -> bool:
    kind, torch = type(obj), sys.modules.get("torch")
    if issubclass(kind, np.ndarray):
        return not obj.dtype.hasobject
    return issubclass(kind, _HANDLES) or (torch is not None and issubclass(kind, torch.Tensor))


@cache
def _is_library(module: ModuleType | None) -> bool:
    """Whether it is part of Python or of pbgnet, or was installed."""
    if module is None or module.__name__ == "__main__":
        return False
    package = module.__name__.partition(".")[0]
    file = vars(module).get("__file__") or getattr(sys.modules.get(package), "__file__", None)
    if file is None or package == "pbgnet":
        return package == "pbgnet" or package in sys.stdlib_module_names
    path = Path(file)
    if {"site-packages", "dist-packages"} & set(path.parts) or path.is_relative_to(_STANDARD_LIBRARY):
        return True
    # As after `pip install --target`.
    return any(any(each.parent.glob(f"{package}[-_]*.dist-info")) for each in path.parents if each.name == package)
