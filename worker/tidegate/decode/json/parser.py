"""From a column of JSON texts to one tape. Each text is valid or not on its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tidegate.decode.buffers import Buffer, text, valid
from tidegate.decode.causes import Cause
from tidegate.decode.json.lexing import Bytes, find_quotes
from tidegate.decode.json.templates import Chunk, Template
from tidegate.decode.json.tokens import Nodes, scan
from tidegate.model import Fault, Indexes
from tidegate.model.aside import shared
from tidegate.model.documents import Tape, Values
from tidegate.model.spans import Places, groups

CHUNK_BYTES = 2 << 20
"""Each pass over a chunk should find it still in the processor's cache."""
WORTH_A_TEMPLATE = 200
"""Documents. For fewer, the calls that a template makes cost more than it saves."""
_MAX_MISSES = 2

_Piece = tuple[Nodes, int, int]
"""Some nodes, with their chunk's first document and byte."""


def parse(texts: pa.Array, indexes: Indexes | None = None) -> tuple[Values, list[Fault]]:
    """The texts that are JSON objects, and a fault for the others. Nulls are in neither.

    `indexes` gives each text's message, where that is not its own place.
    """
    buffer = Buffer(texts)
    bounds = np.append(buffer.starts, buffer.size)
    causes = np.zeros(len(texts), np.uint8)
    cuts = np.searchsorted(bounds, np.arange(CHUNK_BYTES, buffer.size, CHUNK_BYTES))
    chunks = list(pairwise(sorted({0, *cuts.tolist(), len(texts)})))

    def read(some: Sequence[tuple[int, int]]) -> list[_Piece]:
        templates: list[Template] = []
        pieces = []
        for low, high in some:
            start, own = int(bounds[low]), causes[low:high]
            chunk = _chunk(buffer.data[start:], bounds[low : high + 1] - start, own)
            if len(foreign := _beyond_ascii(chunk)):
                utf8 = valid(text(texts.take(low + foreign).cast(pa.binary())))
                own[foreign[~utf8]] = Cause.BAD_UTF8
            pieces += [(nodes, low, start) for nodes in _read(chunk, templates, own)]
        return pieces

    middle = len(chunks) // 2
    first, second = shared(read, [chunks[:middle], chunks[middle:]], len(texts))
    tape, roots = _joined(buffer.data, first + second, len(texts))
    indexes = np.arange(len(texts)) if indexes is None else indexes
    good, bad = (roots >= 0) & buffer.present, np.flatnonzero((causes > 0) & buffer.present)
    faults = [Cause(code).fault(indexes[bad[places]]) for code, places in groups(causes[bad])]
    return Values(tape, roots, indexes)[good], faults


def _chunk(data: Bytes, bounds: Places, causes: Bytes) -> Chunk:
    quotes = find_quotes(data, bounds)
    first_quotes = np.searchsorted(quotes.places, bounds)
    causes[quotes.lone_surrogates] = Cause.LONE_SURROGATE
    causes[quotes.bad_escapes] = causes[np.diff(first_quotes) & 1 == 1] = Cause.BAD_JSON
    controls = np.zeros(len(causes), np.int64)
    if data[: bounds[-1]].min(initial=0x20) < 0x20:
        controls = np.diff(np.searchsorted(np.flatnonzero(data[: bounds[-1]] < 0x20), bounds))
    return Chunk(data, bounds, np.append(quotes.places, bounds[-1]), first_quotes, controls)


def _beyond_ascii(chunk: Chunk) -> Places:
    data = chunk.data[: chunk.bounds[-1]]
    high = np.flatnonzero(data >= 0x80) if data.max(initial=0) >= 0x80 else np.zeros(0, np.int64)
    return np.flatnonzero(np.diff(np.searchsorted(high, chunk.bounds)))


def _read(chunk: Chunk, templates: list[Template], causes: Bytes) -> Iterator[Nodes]:
    """Tries the templates that served the last chunk, then new ones, and scans what is left."""
    unread = causes == 0
    earlier, misses = templates[::-1], 0
    templates.clear()
    while len(left := np.flatnonzero(unread)) >= WORTH_A_TEMPLATE and misses < _MAX_MISSES:
        sample = left[len(left) * (1 + misses) // (1 + _MAX_MISSES)]
        template = earlier.pop() if earlier else None
        template = template or Template.of(chunk.data, *chunk.bounds[sample : sample + 2])
        found = 0
        if template:
            yield (nodes := template.match(chunk, left))
            unread[nodes.documents], found = False, len(nodes.documents)
        if template and found >= max(WORTH_A_TEMPLATE // 2, len(left) // 16):
            templates.append(template)
        else:
            misses += 1
    if len(left):
        nodes, causes[left] = scan(chunk.data, chunk.bounds[left], chunk.bounds[left + 1])
        yield replace(nodes, documents=left[nodes.documents])


def _joined(data: Bytes, pieces: Sequence[_Piece], size: int) -> tuple[Tape, Places]:
    """A text with no root has -1."""
    every_name = [pa.array([], pa.string()), *(nodes.names for nodes, _, _ in pieces)]
    names = pa.concat_arrays(every_name).dictionary_encode()
    codes = np.append(np.asarray(names.indices), np.int32(0))  # For a piece that has no keys.
    total = sum(len(nodes.kinds) for nodes, _, _ in pieces)
    kinds, roots = np.empty(total, np.uint8), np.full(size, -1)
    starts, ends, keys, firsts, counts = np.empty((5, total), np.int32)
    node = name = 0
    for nodes, document, byte in pieces:
        span = slice(node, node + len(nodes.kinds))
        roots[nodes.documents + document] = nodes.roots + node
        kinds[span], counts[span] = nodes.kinds, nodes.counts
        np.add(nodes.starts, byte, out=starts[span])
        np.add(nodes.ends, byte, out=ends[span])
        np.add(nodes.firsts, node, out=firsts[span])
        codes[name:].take(nodes.keys, out=keys[span], mode="clip")
        node, name = span.stop, name + len(nodes.names)
    return Tape(data, names.dictionary, kinds, starts, ends, keys, firsts, counts), roots
