"""Compiling kernels with numba, and caching them so that they never go stale.

numba's own cache looks only at the file that a kernel stands in. It would go on running old code after a
change to a function, a constant or a named tuple that the kernel takes from another file.
"""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.environment import Environment
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

from . import linking
from .linking import CalleeCompiler, KernelCompiler

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
_PACKAGE = __name__.partition(".")[0]


def jit(**options: Any) -> Callable[[Kernel], Kernel]:
    """A decorator like `numba.njit(**options)`, whose kernels are cached on disk.

    Where no cache folder can be written, each process compiles the kernels for itself.
    """

    def compile_lazily(function: Any) -> Any:
        return _Kernel(function, options)

    return compile_lazily


class _CachedDispatcher(CPUDispatcher):
    def __init__(self, function: Any, options: dict[str, Any], compiler: type[KernelCompiler]) -> None:
        super().__init__(function, {}, {"nopython": True, "no_cfunc_wrapper": True, **options}, compiler)
        with suppress(RuntimeError):  # numba found no folder to write to
            self._cache = _KernelCache(function, options)


class _Kernel(_CachedDispatcher):
    """What Python calls. Where another kernel names it, numba is given its `callee` instead."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(function, options, KernelCompiler)
        self._options = options

    @cached_property
    def callee(self) -> Any:
        return _CachedDispatcher(self.py_func, self._options | {"no_cpython_wrapper": True}, CalleeCompiler)

    @property
    def _numba_type_(self) -> Any:
        return self.callee._numba_type_

    def compile(self, signature: Any) -> Any:
        return super().compile(signature)

    # CPython maps and unmaps memory each time its frames cross the end of a 16 KB chunk, which cost a fifth
    # of the compiler's time. One large frame gets a chunk with room for all that it calls.
    compile.__code__ = compile.__code__.replace(co_stacksize=2**17)


class _KernelSerializer(CompileResultCacheImpl):
    def reduce(self, compiled: Any) -> tuple[Any, ...]:
        *parts, environments = super().reduce(compiled)
        return *parts, tuple(map(_without_scipy, environments))


def _without_scipy(environment: Any) -> Any:
    """Loading a callee's environment imports its module, though machine code reads none of its globals.

    numba's `arraymath` would import `scipy.linalg`, which is a sixth of a short command's time.
    """
    if environment.globals["__name__"] != "numba.np.arraymath":
        return environment
    plain = Environment(vars(numba))
    plain.env_name = environment.env_name
    plain.consts[:] = environment.consts
    return plain


class _KernelCache(FunctionCache):
    """Names each cached file by a digest of everything that was compiled into it."""

    _impl_class = _KernelSerializer

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(function)
        # A set of fastmath flags prints in another order in each process.
        self._options = {name: sorted(v) if isinstance(v, set) else v for name, v in options.items()}

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first load all that its compiler needs, which is a fifth of a short command's time."""
        self._select_file(signature)
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._select_file(signature)
        with suppress(OSError):  # a full disk only costs the next process a compilation
            super().save_overload(signature, compiled)

    def _select_file(self, signature: Any) -> None:
        parts = [self._options, _file_digest(linking.__file__), *_argument_layout(signature)]
        parts += _dependencies(self._py_func, set())
        digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()
        self._cache_file = IndexDataCacheFile(
            self._cache_path, f"{self._impl.filename_base}.{digest}", digest
        )


def _argument_layout(types: Any) -> Iterator[object]:
    """The types of the arguments, with the field names of named tuples, which compile to positions."""
    for kind in types:
        yield str(kind)
        if isinstance(kind, numba.types.BaseTuple):
            yield getattr(kind, "fields", ())
            yield from _argument_layout(kind)


def _dependencies(function: FunctionType, seen: set[FunctionType]) -> Iterator[object]:
    """The source of a function and of those that it calls, and the constants that they read."""
    seen.add(function)
    yield _file_digest(function.__code__.co_filename)
    for value in _globals_used(function):
        value = inspect.unwrap(value)  # from a compiled function or an intrinsic to its Python source
        if isinstance(value, FunctionType) and _is_ours(value.__module__) and value not in seen:
            yield from _dependencies(value, seen)
        elif isinstance(value, np.ndarray | np.generic):
            yield value.dtype.str, value.shape, value.tobytes()
        elif isinstance(value, int | float | str | tuple):
            yield value
        elif isinstance(value, type):
            yield getattr(value, "_fields", ())


def _globals_used(function: FunctionType) -> list[Any]:
    """The values that a function names, directly or as attributes of the project's modules."""
    names = sorted(set(_names_in(function.__code__)))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [value for value in values if isinstance(value, ModuleType) and _is_ours(value.__name__)]
    values += [vars(module)[name] for module in modules for name in names if name in vars(module)]
    return [value for value in values if not isinstance(value, ModuleType)]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == _PACKAGE


@cache
def _file_digest(path: str) -> bytes:
    return hashlib.blake2b(Path(path).read_bytes()).digest()
