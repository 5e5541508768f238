"""A PNG encoder for masks. With ISA-L's deflate it takes a third of the time of FFmpeg's or OpenCV's."""

import struct

import numpy as np
from isal import isal_zlib

_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def encode_png(mask: np.ndarray, bit_depth: int = 8) -> bytes:
    """Encode a uint8 HxW array as grayscale. With a `bit_depth` of 1, every nonzero pixel becomes white."""
    height, width = mask.shape
    samples = np.packbits(mask, axis=1) if bit_depth == 1 else mask
    rows = np.empty((height, 1 + samples.shape[1]), np.uint8)
    rows[:, 0] = 0  # each row's filter type: none, since a mask already consists of runs
    rows[:, 1:] = samples
    header = struct.pack(">IIBBBBB", width, height, bit_depth, 0, 0, 0, 0)
    data = isal_zlib.compress(rows.data, 1)
    return _SIGNATURE + _create_chunk(b"IHDR", header) + _create_chunk(b"IDAT", data) + _create_chunk(b"IEND", b"")


def _create_chunk(chunk_type: bytes, data: bytes) -> bytes:
    body = chunk_type + data
    return struct.pack(">I", len(data)) + body + struct.pack(">I", isal_zlib.crc32(body))
