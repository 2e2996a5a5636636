"""The parts of JSON's grammar below its structure: quotes, escapes, numbers and literals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidegate.decode.buffers import overlapping
from tidegate.model.documents import Kind
from tidegate.model.spans import Mask, Places, slices

Bytes = NDArray[np.uint8]
INVALID = 255
"""In place of a `Kind`."""
QUOTE, BACKSLASH = b'"\\'


def table(default: int, *entries: tuple[bytes, int]) -> Bytes:
    """A value for each byte."""
    values = np.full(256, default, np.uint8)
    for letters, value in entries:
        values[list(letters)] = value
    return values


_ESCAPES = table(0, (b'"\\/bfnrtu', 1)).view(np.bool_)
_HEX = table(INVALID, *((f"{n:x}{n:X}".encode(), n) for n in range(16)))
_MINUS, _POINT, _EXPONENT, _SIGN = range(4)
_MARKS = table(INVALID, (b".", _POINT), (b"eE", _EXPONENT), (b"+-", _SIGN))
_LITERALS = (b"null", Kind.NULL), (b"true", Kind.BOOLEAN), (b"false", Kind.BOOLEAN)


@dataclass(frozen=True)
class Quotes:
    places: Places
    """Of the quotes that no backslash escapes."""
    bad_escapes: Places
    lone_surrogates: Places
    """These two are places of documents."""


def find_quotes(data: Bytes, bounds: Places) -> Quotes:
    """Document n is `data[bounds[n]:bounds[n + 1]]`. No escape reaches into the next."""
    text = data[: bounds[-1]]
    is_quote, slashes = text == QUOTE, np.flatnonzero(text == BACKSLASH)
    if not len(slashes):
        return Quotes(np.flatnonzero(is_quote), slashes, slashes)
    owners = np.searchsorted(bounds, slashes, "right") - 1
    order = np.arange(len(slashes))
    leads_run = (np.diff(slashes, prepend=-2) != 1) | (slashes == bounds[owners])
    escapes = (order - np.maximum.accumulate(np.where(leads_run, order, 0))) % 2 == 0
    slashes, owners = slashes[escapes], owners[escapes]
    room = bounds[owners + 1] - slashes
    is_quote[slashes[room > 1] + 1] = False
    letters = data[slashes + 1]
    bad = ~_ESCAPES[letters] | (room < 2)

    coded = np.flatnonzero(letters == ord("u"))
    digits = _HEX[data[slashes[coded, None] + np.arange(2, 6)]]
    bad[coded] |= (digits == INVALID).any(axis=1) | (room[coded] < 6)
    surrogate = (digits[:, 0] == 0xD) & (digits[:, 1] >= 0x8)
    coded, is_low = coded[surrogate], digits[surrogate, 1] >= 0xC
    pairs = ~is_low[:-1] & is_low[1:] & (np.diff(slashes[coded]) == 6)
    pairs &= np.diff(owners[coded]) == 0
    lone = np.ones(len(coded), np.bool_)
    lone[:-1] &= ~pairs
    lone[1:] &= ~pairs
    return Quotes(np.flatnonzero(is_quote), owners[bad], owners[coded[lone]])


def bare_kinds(data: Bytes, starts: NDArray[Any], ends: NDArray[Any]) -> Bytes:
    """The kind of each unquoted value, or INVALID. None may be empty."""
    kinds = np.full(len(starts), INVALID, np.uint8)
    lettered = data.take(starts) > ord("9")
    if not lettered.any():
        return _number_kinds(data, starts, ends)
    places = np.flatnonzero(lettered)
    heads, sizes = overlapping(data, "<u8")[starts[places]], ends[places] - starts[places]
    for word, kind in _LITERALS:
        same = heads & np.uint64(256 ** len(word) - 1) == int.from_bytes(word, "little")
        kinds[places[same & (sizes == len(word))]] = kind
    places = np.flatnonzero(~lettered)
    kinds[places] = _number_kinds(data, starts[places], ends[places])
    return kinds


def _number_kinds(data: Bytes, starts: NDArray[Any], ends: NDArray[Any]) -> Bytes:
    """Looks only at what is no digit: each mark needs the right neighbours, and its turn."""
    kinds = np.full(len(starts), Kind.INTEGER, np.uint8)
    if not len(starts):
        return kinds
    _, offsets, joined = slices(data, starts, ends).buffers()
    bounds = np.frombuffer(offsets, np.int32, len(starts) + 1)
    text = np.frombuffer(joined, np.uint8, bounds[-1])
    bad = ~_is_digit(text.take(bounds[1:] - 1))
    lead = bounds[:-1] + (text.take(bounds[:-1]) == ord("-"))
    first, second = text.take(lead, mode="clip"), text.take(lead + 1, mode="clip")
    bad |= ~_is_digit(first) | ((first == ord("0")) & _is_digit(second) & (lead + 1 < bounds[1:]))
    if len(places := np.flatnonzero(~_is_digit(text))):
        owners = np.repeat(np.arange(len(starts), dtype=np.int32), np.diff(bounds)).take(places)
        marks = np.where(places < lead.take(owners), np.uint8(_MINUS), _MARKS.take(text[places]))
        before, after = text.take(places - 1), text.take(places + 1, mode="clip")
        fine = (marks == _MINUS) | ((marks == _EXPONENT) & _is_digit(before))
        fine |= (marks == _POINT) & _is_digit(before) & _is_digit(after)
        fine |= (marks == _SIGN) & (before | 0x20 == ord("e")) & _is_digit(after)
        fine[1:] &= (owners[1:] != owners[:-1]) | (marks[1:] > marks[:-1])
        kinds[owners[marks != _MINUS]] = Kind.FRACTION
        bad[owners[~fine]] = True
    kinds[bad] = INVALID
    return kinds


def _is_digit(letters: Bytes) -> Mask:
    return np.asarray(letters - np.uint8(ord("0")) < 10)
