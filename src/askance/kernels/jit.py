"""The decorator that compiles hot loops with Numba."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class _Kernel:
    """Imports Numba at the first call, so that commands which run no kernel start faster."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    @functools.cached_property
    def _compiled(self) -> Any:
        import numba

        jit = functools.partial(numba.njit, self._function, nogil=True, error_model="numpy")
        try:
            return jit(cache=True)
        except RuntimeError:
            # Numba can write to none of NUMBA_CACHE_DIR, the install and the user's cache folder. A shared
            # temporary folder is no substitute: the cache is made of pickles, which run code when read.
            return jit(cache=False)

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self._compiled._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self._compiled(*arguments)


def kernel(function: Function) -> Function:
    """Compile a function with Numba at its first call, and cache the result on disk where that is possible.

    Kernels release the GIL and do not check bounds.
    """
    return cast(Function, _Kernel(function))
