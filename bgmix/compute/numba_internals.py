"""Every use of Numba's private API. `pyproject.toml` bounds Numba's version, and a test checks each overridden name.

It gives kernels entry points without Python wrappers, and overrides these behaviors:
- The disk cache. Numba's watches only the kernel's own file, shares one index among concurrent processes, fails on a
  truncated file, and imports the whole compiler before it loads anything.
- The compilation of inlined functions. `numba.extending.overload` optimizes and assembles each function separately,
  and again inside each caller. Here only the kernel that inlines them generates machine code.
- The optimization of entry points, which takes 40% off a cold start.
- The compiler's passes, and its `min`, `max` and `int`, which likewise only cost time.
"""

import gc
import hashlib
import operator
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types
from numba.core import cgutils, compiler, event, serialize
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typed_passes import InlineOverloads, IRLegalization, NopythonRewrites
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.core.untyped_passes import InlineClosureLikes, WithLifting
from numba.cpython.builtins import cast_int, do_minmax
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import intrinsic, lower_builtin

__all__ = ["cgutils", "event", "signature", "tuple_setitem"]

NO_WRAPPER_OPTIONS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
LEAF_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}
_UNUSED_PASSES = InlineClosureLikes, WithLifting, InlineOverloads, NopythonRewrites, IRLegalization
_CHECKSUM_BYTES = hashlib.sha256().digest_size

if hasattr(os, "register_at_fork"):  # a child forked during a compilation would inherit a lock that nobody releases
    os.register_at_fork(
        before=global_compiler_lock._lock.acquire,
        after_in_parent=global_compiler_lock._lock.release,
        after_in_child=global_compiler_lock._lock.release,
    )


class CacheFiles:
    """One file for each key. Its checksum covers the sources too, so a stale, partial or corrupt file is a miss."""

    def __init__(self, path_prefix: Path, source_digest: str) -> None:
        self._path_prefix = path_prefix
        self._fingerprint = f"{numba.__version__} {source_digest}".encode()

    def load(self, key: Any) -> Any:
        try:
            contents = self._get_path(key).read_bytes()
        except OSError:
            return None
        payload = contents[_CHECKSUM_BYTES:]
        if contents[:_CHECKSUM_BYTES] != self._compute_checksum(payload):
            return None
        saved_key, value = pickle.loads(payload)
        return value if saved_key == key else None

    def save(self, key: Any, value: Any) -> None:
        payload = serialize.dumps((key, value))
        with suppress(OSError):  # on a full disk, the next process compiles again
            self._get_path(key).write_bytes(self._compute_checksum(payload) + payload)

    def _get_path(self, key: Any) -> Path:
        return Path(f"{self._path_prefix}.{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}.kernel")

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._fingerprint + payload).digest()


class KernelCache(FunctionCache):
    """Numba's cache on `CacheFiles`. Raises RuntimeError if no cache directory is writable."""

    def __init__(self, function: Callable[..., Any], source_digest: str) -> None:
        super().__init__(function)
        self.files = CacheFiles(Path(self.cache_path, self._impl.filename_base), source_digest)
        self._cache_file = self.files

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # loading needs no more; the base class refreshes the whole context, for 0.25 s
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # the cache directory cannot be created
            super().save_overload(signature, compiled)


@contextmanager
def disable_garbage_collection() -> Iterator[None]:
    """Numba allocates millions of objects while it compiles, and collecting them takes a seventh of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():  # move the new objects to the oldest generation, without examining them
                gc.freeze()
                gc.unfreeze()
            gc.enable()


def create_dispatcher(function: Callable[..., Any], source_digest: str, options: dict[str, Any]) -> Any:
    """Return `numba.njit(function)`, cached on disk for as long as `source_digest` is unchanged."""
    dispatcher = numba.njit(**options)(function)
    dispatcher.compile = disable_garbage_collection()(dispatcher.compile)
    with suppress(RuntimeError):  # no writable directory: compile in every process
        dispatcher._cache = KernelCache(function, source_digest)
    return dispatcher


class InlineOnlyLibrary(JITCodeLibrary):
    """LLVM IR that is linked into its callers and never assembled on its own."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Run only the passes that remove Numba's temporaries, so that callers do not inherit them."""
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(self._final_module, llvm.create_pass_builder(self._codegen._tm, llvm.PipelineTuningOptions()))

    def _finalize_final_module(self) -> None:
        self._finalized = True


class EntryPointLibrary(JITCodeLibrary):
    """Machine code from a single run of LLVM's pipeline. Numba's three runs give no faster code for these kernels."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        builder = llvm.create_pass_builder(self._codegen._tm, llvm.PipelineTuningOptions(speed_level=2))
        builder.getModulePassManager().run(self._final_module, builder)

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(compiler.Compiler):
    """Omits the passes for closures, `with` blocks, array expressions and reference counts: kernels have none."""

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in _UNUSED_PASSES]
        return [pipeline]


def _define_extremum(comparison: Callable[..., bool]) -> Callable[..., Any]:
    def select_extremum(*_: Any) -> Any:
        """Stands for `min` or `max` of numbers."""

    def resolve(argument_types: tuple[Any, ...]) -> Any:
        result_type = cpu_target.typing_context.unify_types(*argument_types)
        return signature(result_type, *argument_types) if isinstance(result_type, types.Number) else None

    register_typing(select_extremum, resolve)
    lower_builtin(select_extremum, types.VarArg(types.Any))(
        lambda context, builder, call, values: do_minmax(context, builder, call.args, values, comparison)
    )
    return select_extremum


def _compile(function: Callable[..., Any], argument_types: tuple[Any, ...], library_class: type) -> Any:
    context = cpu_target.target_context
    flags = compiler.Flags()
    flags.forceinline = library_class is InlineOnlyLibrary
    flags.no_compile = True
    flags.no_cpython_wrapper = True
    flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    flags.nrt = False
    copy = FunctionType(function.__code__, _BUILTINS | function.__globals__, closure=function.__closure__)
    copy.__qualname__, copy.__defaults__ = function.__qualname__, function.__defaults__
    library = library_class(context.codegen(), function.__name__)
    typing_context = cpu_target.typing_context
    return KernelCompiler(typing_context, context, library, argument_types, None, flags, {}).compile_extra(copy)


@cache
def _compile_for_inlining(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    return _compile(function, argument_types, InlineOnlyLibrary)


def get_cpu_description() -> tuple[str, ...]:
    """Return the target triple, CPU name and features that machine code is generated for."""
    return cpu_target.target_context.codegen().magic_tuple()


def compile_entry_point(function: Callable[..., int], argument_types: tuple[Any, ...]) -> tuple[bytes, str]:
    """Return the object code of a function of four words, without wrappers, and the name of its symbol."""
    with global_compiler_lock:
        compiled = _compile(function, argument_types, EntryPointLibrary)
        compiled.library._ensure_finalized()
        return compiled.library._codegen._tm.emit_object(compiled.library._final_module), compiled.fndesc.llvm_func_name


def load_entry_point(code: tuple[bytes, str]) -> int:
    """Load the result of `compile_entry_point` for the life of the process, and return the function's address."""
    object_code, symbol = code
    with global_compiler_lock:
        engine = cpu_target.target_context.codegen()._engine._ee
        engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        address = engine.get_function_address(symbol)
        engine.finalize_object()
    return address


@intrinsic
def call_entry_point(_: Any, address: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Call a loaded entry point by Numba's calling convention, and return whether it raised an exception."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        parameter_types = [types.int64] * 4
        function_type = context.call_conv.get_function_type(types.int64, parameter_types)
        function = builder.inttoptr(values[0], function_type.as_pointer())
        status, _ = context.call_conv.call_function(builder, function, types.int64, parameter_types, values[1:])
        return status.is_error

    return types.boolean(*[types.int64] * 5), lower


@intrinsic
def unpack_arguments(_: Any, pointer: Any) -> Any:
    """Return the tuple that `pointer` refers to, whose flattened fields each take one word."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        builder.function.attributes.alignstack = 64  # else spilled vectors may straddle cache lines
        packer = context.get_arg_packer([pointer.dtype])
        words = builder.bitcast(values[0], cgutils.intp_t.as_pointer())
        fields = []
        for index, field_type in enumerate(packer.argument_types):
            address = builder.bitcast(builder.gep(words, [cgutils.intp_t(index)]), field_type.as_pointer())
            fields.append(builder.load(address))
        return packer.from_arguments(builder, fields)[0]

    return signature(pointer.dtype, pointer), lower


def register_typing(function: Any, resolve: Callable[[tuple[Any, ...]], Any]) -> None:
    """Type CPU calls of `function`. `resolve(argument_types)` returns a signature, or None if it does not apply."""

    class Template(AbstractTemplate):
        key = function
        metadata = {"target": "cpu"}  # noqa: RUF012

        def generic(self, argument_types: Any, _: Any) -> Any:
            return resolve(tuple(argument_types))

    infer_global(function, types.Function(Template))


def register_inlined(function: Callable[..., Any]) -> None:
    """Make `function` callable from CPU kernels, which inline it."""
    register_typing(function, lambda argument_types: _compile_for_inlining(function, argument_types).signature)

    @lower_builtin(function, types.VarArg(types.Any))
    def lower_call(context: Any, builder: Any, call_signature: Any, values: Any) -> Any:
        compiled = _compile_for_inlining(function, call_signature.args)
        context.add_linking_libs([compiled.library])
        return context.call_internal(builder, compiled.fndesc, call_signature, values)


# Numba's own are overloads, which it compiles and assembles again for each combination of types.
_BUILTINS = {"min": _define_extremum(operator.lt), "max": _define_extremum(operator.gt), "int": cast_int}
