"""An override of a name that Numba has renamed would be ignored silently."""

import ast
from pathlib import Path

import numba
import pytest
from numba.core import compiler

from bgmix.compute import numba_internals


@pytest.mark.parametrize(
    "subclass",
    [
        numba_internals.KernelCache,
        numba_internals.InlineOnlyLibrary,
        numba_internals.EntryPointLibrary,
        numba_internals.KernelCompiler,
    ],
)
def test_each_overridden_method_exists_in_numba(subclass):
    names = [name for name, value in vars(subclass).items() if callable(value) and not name.startswith("__")]
    assert names
    assert [name for name in names if not hasattr(subclass.__base__, name)] == []


def test_each_overridden_attribute_exists_in_numba():
    def identity(value):
        return value

    dispatcher = numba.njit(cache=True)(identity)
    assert isinstance(dispatcher._cache, numba_internals.KernelCache.__base__)
    assert {"load", "save"} <= set(dir(dispatcher._cache._cache_file))
    assert callable(dispatcher.compile)
    for name in ("forceinline", "no_compile", "no_cpython_wrapper", "no_cfunc_wrapper", "error_model", "nrt"):
        assert hasattr(compiler.Flags(), name)


def test_no_other_module_imports_numba_internals():
    package = Path(numba_internals.__file__).parents[1]
    paths = set(package.rglob("*.py")) - {Path(numba_internals.__file__)}
    for path in paths:
        nodes = ast.walk(ast.parse(path.read_bytes()))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        assert not [module for module in modules if module.startswith(("numba.core", "numba.cpython"))], path
