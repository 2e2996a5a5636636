"""Parsing documents that differ from a valid one only in their scalars, a column at a time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tidegate.decode.buffers import overlapping
from tidegate.decode.json.lexing import INVALID, QUOTE, Bytes, bare_kinds, find_quotes
from tidegate.decode.json.tokens import Nodes, scan
from tidegate.model.documents import Kind
from tidegate.model.spans import Mask, Places

MAX_SCALARS = 400


@dataclass(frozen=True)
class Chunk:
    """Some documents, end to end, and where their quotes are."""

    data: Bytes
    bounds: Places
    quotes: Places
    first_quotes: Places
    controls: Places
    """For each document, how many bytes below 0x20 it has."""


@dataclass(frozen=True)
class _Literal:
    """The text between two scalars."""

    text: bytes
    quotes: int
    brackets: tuple[tuple[int, int, int], ...]
    """For each brace in it: 0 if it opens and 1 if it closes, its node, and its place."""

    def is_at(self, data: Bytes, places: Places) -> Mask:
        size = len(self.text)
        runs = overlapping(data, f"V{size}")
        found = runs[np.minimum(places, len(runs) - 1)]
        # Mostly all are, and one comparison of the lot shows that.
        if found.tobytes() == self.text * len(places):
            return np.ones(len(places), np.bool_)
        return np.asarray(found.view(f"S{size}") == self.text)


@dataclass(frozen=True)
class Template:
    sample: Nodes
    scalars: tuple[int, ...]
    """Their nodes, in the text's order. A literal precedes each, and one follows the last."""
    literals: tuple[_Literal, ...]

    @classmethod
    def of(cls, data: Bytes, start: int, end: int) -> Template | None:
        """None for an invalid document, or one with an array, whose length would vary."""
        sample, causes = scan(data, np.array([start]), np.array([end]))
        if causes[0] or (sample.kinds == Kind.ARRAY).any() or len(sample.kinds) > MAX_SCALARS:
            return None
        objects = np.flatnonzero(sample.kinds == Kind.OBJECT).tolist()
        scalars = np.flatnonzero(sample.kinds != Kind.OBJECT)
        scalars = scalars[np.argsort(sample.starts[scalars])]
        literals = []
        for low, high in zip(
            [start, *sample.ends[scalars]], [*sample.starts[scalars], end], strict=True
        ):
            brackets = tuple(
                (side, node, int(edges[node] - low))
                for side, edges in enumerate((sample.starts, sample.ends))
                for node in objects
                if low <= edges[node] - side < high
            )
            quotes = find_quotes(data[low:], np.array([0, high - low])).places
            literals.append(_Literal(data[low:high].tobytes(), len(quotes), brackets))
        return cls(sample, tuple(scalars.tolist()), tuple(literals))

    def match(self, chunk: Chunk, documents: Places) -> Nodes:
        """The nodes of those documents that fit. The others may be valid all the same."""
        data, size = chunk.data, len(self.sample.kinds)
        controls = sum(byte < 0x20 for literal in self.literals for byte in literal.text)
        lengths = chunk.bounds[documents + 1] - chunk.bounds[documents]
        least = sum(len(literal.text) for literal in self.literals)
        documents = documents[(chunk.controls[documents] == controls) & (lengths >= least)]
        at, limits = chunk.bounds[documents], chunk.bounds[documents + 1]
        quote = chunk.first_quotes[documents]
        spans = np.empty((2, size, len(at)), np.int32)
        kinds = np.full((size, len(at)), Kind.OBJECT, np.uint8)
        fits = np.ones(len(at), np.bool_)
        for step, literal in enumerate(self.literals):
            if not len(at):
                break
            fits &= literal.is_at(data, at)
            if np.count_nonzero(fits) < len(at) // 2:
                documents, at, limits, quote = (a[fits] for a in (documents, at, limits, quote))
                spans, kinds, fits = spans.compress(fits, 2), kinds.compress(fits, 1), fits[fits]
            for side, node, place in literal.brackets:
                spans[side, node] = at + place
            at, quote = at + len(literal.text), quote + literal.quotes
            if step == len(self.scalars):
                fits &= at == limits
                break
            node, following = self.scalars[step], self.literals[step + 1]
            quoted = data.take(at, mode="clip") == QUOTE
            quote += quoted
            # A string ends at its second quote, and a bare value shortly before the next key's.
            ends = chunk.quotes.take(quote, mode="clip")
            if quoted.all():
                ends += 1
            else:
                if following.quotes:
                    bare_ends = ends - following.text.index(QUOTE)
                else:
                    bare_ends = limits - len(following.text)
                ends = np.where(quoted, ends + 1, bare_ends)
            fits &= (at < ends) & (ends < limits)
            kinds[node] = Kind.STRING
            if len(bare := np.flatnonzero(fits & ~quoted)):
                kinds[node, bare] = bare_kinds(data, at[bare], ends[bare])
                fits &= kinds[node] != INVALID
            spans[0, node], spans[1, node] = at, ends
            at, quote = ends, quote + quoted
        if not fits.all():
            documents, spans, kinds = (
                documents[fits],
                spans.compress(fits, 2),
                kinds.compress(fits, 1),
            )
        sample, count = self.sample, len(documents)
        roots = np.arange(count) * size
        return Nodes(
            documents,
            roots,
            sample.names,
            kinds.T.ravel(),
            spans[0].T.ravel(),
            spans[1].T.ravel(),
            np.tile(sample.keys, count),
            np.repeat(roots.astype(np.int32), size) + np.tile(sample.firsts, count),
            np.tile(sample.counts, count),
        )
