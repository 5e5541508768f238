"""Kernel arguments as a flat array of words, which is what CPU threads and CUDA launches both read.

Numba's dispatcher infers the type of every argument at every call, which takes 20 µs for a few named tuples. Here the
types are inferred once, and recorded as an `ArgumentLayout`. Compiled code then compares later arguments with that
record while it copies their values, in about 1 µs.

An argument is a number, None, a NumPy array, a device array, or a tuple of arguments. A device array is an object
whose attribute `kernel_argument` is a tuple of its Numba type and the integers that a kernel receives for it.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numba
import numpy as np
from numba import types

from bgmix.compute.jit import leaf_kernel
from bgmix.compute.native import WORD_BYTES, allocate_on_stack, declare_c_function, read_word, write_word
from bgmix.compute.simd import device_function

MAX_WORDS = 2048

# A layout has one record for each object, in pre-order.
_RECORD_WORDS = 8
_KIND, _TYPE, _PARENT, _POSITION, _SLOT, _EXPECTED, _EXPECTED_FLAGS, _ITEMSIZE = range(_RECORD_WORDS)
_TUPLE, _DEVICE_ARRAY, _CONSTANT, _INTEGER, _SCALAR, _ARRAY = range(6)
_DEVICE_ARRAY_ATTRIBUTE = sys.intern("kernel_argument")

# Word indices in the C structures of CPython's objects and of NumPy's ABI
_HEADER_WORDS = object.__basicsize__ // WORD_BYTES
_OBJECT_TYPE = _HEADER_WORDS - 1
_SCALAR_VALUE = _HEADER_WORDS
_DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(_HEADER_WORDS, _HEADER_WORDS + 7)
_DTYPE_CODES = _HEADER_WORDS + 1  # three characters: kind, type and byte order
_STRUCTURED_KIND = ord("V")
_TYPE_FLAGS = 0x503  # writeable, aligned, and contiguous in C or Fortran order

_get_tuple_item = declare_c_function("PyTuple_GetItem", 2)
_get_tuple_size = declare_c_function("PyTuple_Size", 1)
_get_attribute = declare_c_function("PyObject_GetAttr", 2)
_release_reference = declare_c_function("Py_DecRef", 1)
_convert_integer = declare_c_function("PyLong_AsUnsignedLongLongMask", 1)


def get_numba_type(value: Any) -> Any:
    if isinstance(value, tuple):
        return types.BaseTuple.from_types(list(map(get_numba_type, value)), type(value))
    return value.kernel_argument[0] if hasattr(value, _DEVICE_ARRAY_ATTRIBUTE) else numba.typeof(value)


class ArgumentLayout:
    """The structure and types of a tuple of arguments. It keeps no reference to their values."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.word_count = 0
        self._records: list[list[int]] = []
        self._references: list[Any] = []  # the objects whose addresses the records hold
        self._add(arguments, 0, 0)
        if max(self.word_count, len(self._records)) > MAX_WORDS:
            raise TypeError(f"the arguments take {self.word_count} words; the limit is {MAX_WORDS}")
        self._words = np.array([len(self._records), *(word for record in self._records for word in record)], np.int64)
        self.address = self._words.ctypes.data

    def find_slots(self, arguments: tuple[Any, ...], values: Sequence[Any]) -> Iterator[tuple[int, int]]:
        """For each object in `arguments` that is one of `values`, yield its index in `values` and its first word."""
        indices = {id(value): index for index, value in enumerate(values)}
        objects = [arguments]
        for record in self._records[1:]:
            objects.append(value := objects[record[_PARENT]][record[_POSITION]])
            if id(value) in indices:
                yield indices[id(value)], record[_SLOT]

    def get_item_slots(self) -> list[int]:
        """Return the first word of each argument, and then the number of words."""
        return [record[_SLOT] for record in self._records[1:] if not record[_PARENT]] + [self.word_count]

    def _add(self, value: Any, parent: int, position: int) -> None:
        """Add the records for `value`, which is at `position` in the object of record `parent`."""
        index = len(self._records)
        if isinstance(value, tuple):
            self._add_record(_TUPLE, value, parent, position, 0, expected=len(value))
            for item_position, item in enumerate(value):
                self._add(item, index, item_position)
        elif hasattr(value, _DEVICE_ARRAY_ATTRIBUTE):
            self._add_record(_DEVICE_ARRAY, value, parent, position, 0, expected=id(_DEVICE_ARRAY_ATTRIBUTE))
            numba_type, *integers = value.kernel_argument
            self._add_record(_CONSTANT, numba_type, index, 0, 0, expected=id(numba_type))
            self._references.append(numba_type)
            for item_position, integer in enumerate(integers, 1):
                self._add(integer, index, item_position)
        elif isinstance(value, np.ndarray):
            dtype = value.dtype
            codes = int.from_bytes(f"{dtype.kind}{dtype.char}{dtype.byteorder}".encode(), "little")
            flags = value.flags.num & _TYPE_FLAGS | value.ndim << 32
            expected = id(dtype) if dtype.kind == "V" else codes
            self._add_record(_ARRAY, value, parent, position, 5 + 2 * value.ndim, expected, flags)
            self._references.append(dtype)
        elif value is None:
            self._add_record(_CONSTANT, value, parent, position, 1, expected=id(None))
        elif type(value) in (int, bool):
            self._add_record(_INTEGER, value, parent, position, 1)
        elif isinstance(value, float | np.float32 | np.integer | np.bool_):
            self._add_record(_SCALAR, value, parent, position, 1)
        else:
            raise TypeError(f"a kernel cannot take an argument of type {type(value).__name__}")

    def _add_record(
        self, kind: int, value: Any, parent: int, position: int, word_count: int, expected: int = 0, flags: int = 0
    ) -> None:
        itemsize = value.itemsize if kind == _ARRAY else 0
        self._records.append([kind, id(type(value)), parent, position, self.word_count, expected, flags, itemsize])
        self._references.append(type(value))
        self.word_count += word_count


@device_function
def pack_arguments(layout: int, arguments: int, words: int, objects: int) -> bool:
    """Copy the tuple at the address `arguments` to `words`, and return whether it has the layout. Needs the GIL.

    `objects` is scratch space. It has room for MAX_WORDS, and `words` for the layout's `word_count`.
    """
    for index in range(read_word(layout, 0)):
        record = layout + (1 + index * _RECORD_WORDS) * WORD_BYTES
        value = arguments
        if index:
            value = _get_tuple_item(read_word(objects, read_word(record, _PARENT)), read_word(record, _POSITION))
        if read_word(value, _OBJECT_TYPE) != read_word(record, _TYPE):
            return False
        kind, slot, expected = read_word(record, _KIND), read_word(record, _SLOT), read_word(record, _EXPECTED)
        if kind == _SCALAR:
            write_word(words, slot, read_word(value, _SCALAR_VALUE))
        elif kind == _INTEGER:
            write_word(words, slot, _convert_integer(value))
        elif kind == _ARRAY:
            if not _pack_array(value, record, words + slot * WORD_BYTES):
                return False
        elif kind == _DEVICE_ARRAY:
            value = _get_attribute(value, expected)
            _release_reference(value)  # the device array still refers to it
        elif expected != (_get_tuple_size(value) if kind == _TUPLE else value):
            return False
        write_word(objects, index, value)
    return True


@leaf_kernel(nogil=False)
def try_pack_arguments(layout: int, arguments: int, words: int) -> bool:
    """`pack_arguments`, for calls from Python."""
    return pack_arguments(layout, arguments, words, allocate_on_stack(MAX_WORDS))


@device_function
def _pack_array(array: int, record: int, words: int) -> bool:
    """Write the fields of Numba's array: two unused pointers, size, item size, data, shape and strides."""
    dtype = read_word(array, _DTYPE)
    codes = read_word(dtype, _DTYPE_CODES) & 0xFFFFFF
    ndim = read_word(array, _NDIM) & 0xFFFFFFFF
    flags = read_word(array, _FLAGS) & _TYPE_FLAGS | ndim << 32
    dtype_key = dtype if codes & 0xFF == _STRUCTURED_KIND else codes
    if dtype_key != read_word(record, _EXPECTED) or flags != read_word(record, _EXPECTED_FLAGS):
        return False
    size = 1
    for axis in range(ndim):
        size *= write_word(words, 5 + axis, read_word(read_word(array, _SHAPE), axis))
        write_word(words, 5 + ndim + axis, read_word(read_word(array, _STRIDES), axis))
    write_word(words, 0, 0)
    write_word(words, 1, 0)
    write_word(words, 2, size)
    write_word(words, 3, read_word(record, _ITEMSIZE))
    write_word(words, 4, read_word(array, _DATA))
    return True
