"""Binary columns as one run of bytes, read at many places at once."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tidegate.model.spans import Mask as Mask
from tidegate.model.spans import Places as Places
from tidegate.model.spans import slices

_PADDING = 16
# RE2 reads a binary column as Latin-1, so each class here matches single bytes.
_UTF8 = (
    r"\A(?:[\x00-\x7f]|[\xc2-\xdf][\x80-\xbf]|\xe0[\xa0-\xbf][\x80-\xbf]"
    r"|[\xe1-\xec\xee\xef][\x80-\xbf]{2}|\xed[\x80-\x9f][\x80-\xbf]|\xf0[\x90-\xbf][\x80-\xbf]{2}"
    r"|[\xf1-\xf3][\x80-\xbf]{3}|\xf4[\x80-\x8f][\x80-\xbf]{2})*\z"
)


class Buffer:
    """The values of a binary column, end to end. A read past the last byte gives zeros."""

    def __init__(self, values: pa.Array) -> None:
        values = values.cast(pa.large_binary())
        _, offsets, data = values.buffers()
        bounds = np.zeros(1, np.int64)
        if len(values):
            bounds = np.frombuffer(offsets, np.int64, len(values) + 1, values.offset * 8)
        self.size = int(bounds[-1] - bounds[0])
        self.data = np.empty(self.size + _PADDING, np.uint8)
        self.data[self.size :] = 0
        if self.size:
            self.data[: self.size] = np.frombuffer(data, np.uint8, self.size, int(bounds[0]))
        bounds = bounds - bounds[0]
        self.starts: Places = bounds[:-1]
        self.ends: Places = bounds[1:]
        self.present = valid(values)

    def bytes_at(self, places: Places) -> NDArray[np.uint8]:
        return self.data.take(places, mode="clip")

    def numbers_at(self, places: Places, dtype: str) -> NDArray[Any]:
        """The fixed-width numbers that start at these places, whatever their alignment."""
        return overlapping(self.data, dtype)[np.minimum(places, self.size)]

    def slices(self, starts: Places, ends: Places) -> pa.Array:
        """A binary array of these ranges, which must lie within the buffer."""
        return slices(self.data, starts, ends)


def overlapping(data: NDArray[np.uint8], dtype: str) -> NDArray[Any]:
    """A view whose item n is the fixed-width value that starts at byte n."""
    return np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=(1,))


def valid(values: pa.Array) -> Mask:
    return holds(values.is_valid()) if values.null_count else np.ones(len(values), np.bool_)


def holds(condition: pa.Array) -> Mask:
    """Where a boolean column is true. Null counts as false."""
    return np.asarray(condition.fill_null(False).to_numpy(zero_copy_only=False), np.bool_)


def only(values: pa.Array, keep: Mask) -> pa.Array:
    """The same column, null wherever `keep` is false."""
    if keep.all():
        return values
    return values.take(pa.array(np.arange(len(values)), mask=~keep))


def spread(values: pa.Array, present: Mask) -> pa.Array:
    """A column with `values`, in order, where `present` is true, and null elsewhere."""
    if len(values) == len(present):
        return values
    return values.take(pa.array(np.cumsum(present) - 1, mask=~present))


def text(values: pa.Array) -> pa.Array:
    """Binary values as strings, null where they are not UTF-8."""
    data = values.buffers()[2]
    if data is None or np.frombuffer(data, np.uint8).max(initial=0) < 0x80:
        return values.view(pa.string())
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:
        return only(values, holds(pc.match_substring_regex(values, _UTF8))).view(pa.string())
