"""A window's rows in the contract's types: what conforming gives, and every later stage takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tidegate.contract import Contract, Version
from tidegate.judge.arrays import Mask, whole
from tidegate.judge.casts import cast_exactly
from tidegate.model import Fault, Indexes, Operation, SchemaChange
from tidegate.model.aside import shared


@dataclass(frozen=True)
class Conformed:
    """One row for each readable message, in arrival order, whether or not it will land."""

    versions: tuple[Version, ...]
    """The version that the window began under, then each that it made."""
    rows: pa.Table
    """In the last version's types. A value that could not be brought to them is null."""
    indexes: Indexes
    operations: NDArray[np.int8]
    row_versions: NDArray[np.int32]
    """The number of the version in force at each row. It never falls."""
    faults: tuple[Fault, ...] = ()
    """Those about a field name the contract's path. Other rules leave that value alone."""
    changes: tuple[SchemaChange, ...] = ()
    excused: Mapping[str, Indexes] = field(default_factory=dict)
    """By path, the messages that may lack the field although it is required."""
    unchanged: Mapping[str, Indexes] = field(default_factory=dict)
    """By field, the messages that have a placeholder for it. Their value is null."""

    @property
    def contract(self) -> Contract:
        return self.versions[-1].contract

    @property
    def writes(self) -> Mask:
        return np.asarray(self.operations == Operation.WRITE)

    def among(self, groups: Iterable[Indexes]) -> Mask:
        """The rows of the messages that are in any of the groups."""
        marked = np.zeros(len(self.indexes), np.bool_)
        for group in groups:
            marked |= np.isin(self.indexes, group, kind="table") if len(group) else False
        return marked

    def faulty(self, faults: Iterable[Fault]) -> Mask:
        return self.among(fault.indexes for fault in faults)

    def unknown(self, names: Iterable[str]) -> Mask:
        """The rows where one of these fields, or a member of it, has a fault or a placeholder."""
        names = tuple(names)
        prefixes = tuple(f"{name}." for name in names)
        faults = (f for f in self.faults if f"{f.subject}.".startswith(prefixes))
        return self.faulty(faults) | self.among(
            self.unchanged[name] for name in names if name in self.unchanged
        )

    def spans(self) -> Iterator[tuple[Contract, slice, pa.Table]]:
        """Each version's rows in its own types, where an int overflows as it did then."""
        for version in self.versions:
            start, end = np.searchsorted(self.row_versions, [version.number, version.number + 1])
            if start < end:
                rows = retype(self.rows.slice(start, end - start), self.contract, version.contract)
                yield version.contract, slice(start, end), rows


def retype(rows: pa.Table, source: Contract, target: Contract) -> pa.Table:
    """Rows of one version of a revision in the types of another. Fields that they lack are null."""
    if source is target:
        return rows
    columns = {
        name: cast_exactly(whole(rows[name]), source.fields[name].datatype, own.datatype)[0]
        if name in source.fields
        else pa.nulls(len(rows), own.datatype.arrow())
        for name, own in target.fields.items()
    }
    return table_of(columns, len(rows))


def table_of(columns: Mapping[str, pa.Array], size: int) -> pa.Table:
    """A table that keeps its length even under a contract with no fields."""
    return pa.table(dict(columns)) if columns else pa.table({"": pa.nulls(size)}).select([])


def take(rows: pa.Table, keep: Mask) -> pa.Table:
    if keep.all():
        return rows
    if not rows.num_columns:
        return table_of({}, int(keep.sum()))
    # A column's filter copies whole runs, where a table's copies row by row.
    wanted = pa.array(keep)
    columns = shared(lambda column: column.filter(wanted), rows.columns, len(rows))
    return pa.Table.from_arrays(columns, schema=rows.schema)
