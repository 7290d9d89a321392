"""Arrays as compressed bytes that keep their shape and type."""

import base64
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_BYTES = 2**31


def packed(array: NDArray[Any]) -> tuple[dict[str, Any], bytes]:
    """Return the header that `unpacked` needs, and the compressed bytes."""
    return {"shape": list(array.shape), "dtype": array.dtype.str}, zlib.compress(array.tobytes())


def unpacked(header: Mapping[str, Any], content: bytes) -> NDArray[Any]:
    kind = np.dtype(header["dtype"])
    size = math.prod(map(int, header["shape"])) * kind.itemsize
    if kind.kind not in "biuf" or not 0 <= size <= MOST_BYTES:
        raise ValueError(f"an array holds numbers, and at most {MOST_BYTES // 2**30} GB")
    return np.frombuffer(zlib.decompressobj().decompress(content, size + 1), kind).reshape(header["shape"]).copy()


def packed_as_text(array: NDArray[Any]) -> dict[str, Any]:
    header, content = packed(array)
    return {**header, "zlib_base64": base64.b64encode(content).decode()}


def unpacked_from_text(content: Mapping[str, Any]) -> NDArray[Any]:
    return unpacked(content, base64.b64decode(content["zlib_base64"]))
