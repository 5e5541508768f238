"""How this package's kernels are compiled and called, and the bit operations that they need."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bgmix.compute.cpu import Cpu
from bgmix.compute.numba_internals import register_inlined
from bgmix.compute.source_digest import get_source_digest

BLOCK_LENGTH = 64


def inline_kernel(function: Callable[..., Any]) -> Any:
    """Make `function` callable from other kernels, which inline it, and by `run_kernel`. It cannot allocate memory."""
    register_inlined(function)
    get_source_digest(function.__module__)  # read now: the files may change before the first compilation
    return function


def run_kernel(function: Callable[..., None], *arguments: Any) -> None:
    """Call `function(0, *arguments)`, compiled. Numba's dispatcher would take longer to compile and to call."""
    Cpu(thread_count=1).for_each_index(function, 1, *arguments)


@intrinsic
def compare_block(_: Any, pixels: Any, offset: Any, value: Any) -> Any:
    """Return a uint64 whose bit i is set if `pixels[offset + i]` differs from `value`, for `BLOCK_LENGTH` bytes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        block_type = ir.VectorType(ir.IntType(8), BLOCK_LENGTH)
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        block = builder.load(builder.bitcast(builder.gep(data, [values[1]]), block_type.as_pointer()), align=1)
        first_lane = builder.insert_element(block_type(None), values[2], ir.IntType(32)(0))
        repeated = builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), BLOCK_LENGTH)(None))
        return builder.bitcast(builder.icmp_unsigned("!=", block, repeated), ir.IntType(BLOCK_LENGTH))

    return types.uint64(pixels, types.int64, types.uint8), lower


@intrinsic
def count_trailing_zeros(_: Any, bits: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(types.uint64), lower
