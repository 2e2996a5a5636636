"""The rules that judge one row: those on its fields, the checks and the filter."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate.contract import Field, walk
from tidegate.contract.values import literal
from tidegate.judge.arrays import Mask, inside, lengths, mask, nulls, whole
from tidegate.judge.expressions import columns_of, evaluate
from tidegate.judge.rows import Conformed
from tidegate.model import Fault, Operation
from tidegate.model.aside import shared


def _bound(field: Field, value: object) -> pa.Scalar:
    core = field.datatype.core
    return pa.scalar(literal(value, core), core.arrow())


def _fails(passes: pa.Array) -> Mask:
    """A null passes. NaN compares false with any bound, so it fails."""
    return mask(pc.invert(passes))


def _too_long(values: pa.Array, field: Field) -> Mask:
    limit = field.max_length or 0
    if field.datatype.item:
        return lengths(values) > limit
    over = mask(pc.greater(pc.binary_length(values), limit))
    # Text has no more characters than bytes, and bytes are quicker to count.
    if over.any() and pa.types.is_string(values.type):
        return mask(pc.greater(pc.utf8_length(values), limit))
    return over


def _not_allowed(values: pa.Array, field: Field) -> Mask:
    allowed = pa.array([_bound(field, each) for each in field.allowed or ()], values.type)
    if pa.types.is_floating(values.type):
        # Adding zero turns -0.0 into the 0.0 that it equals.
        zero = pa.scalar(0, values.type)
        values, allowed = pc.add(values, zero), pc.add(allowed, zero)
    return ~mask(pc.is_in(values, allowed)) & ~nulls(values)


Rule = Callable[[pa.Array, Field], Mask]
_Breach = tuple[str, str, Field, Mask]
"""A kind of rule, the path and field that it is on, and the rows that break it."""

FIELD_RULES: Mapping[str, Rule] = {
    "not_null": lambda values, _: nulls(values),
    "max_length": _too_long,
}
"""Rules on a field's value as a whole."""
ITEM_RULES: Mapping[str, Rule] = {
    "min": lambda values, field: _fails(pc.greater_equal(values, _bound(field, field.min))),
    "max": lambda values, field: _fails(pc.less_equal(values, _bound(field, field.max))),
    "pattern": lambda values, field: _fails(
        pc.match_substring_regex(values, f"^(?:{field.pattern})$")
    ),
    "allowed": _not_allowed,
}
"""Rules on a scalar, or on each item of a list or map."""
_DETAILS = {
    "not_null": "is required, but null",
    "max_length": "is longer than {field.max_length}",
    "min": "is not at least {field.min}",
    "max": "is not at most {field.max}",
    "pattern": "does not match its pattern",
    "allowed": "is not among its allowed values",
}


def broken_rules(conformed: Conformed) -> list[Fault]:
    """Every field rule and check that a write breaks, under the version in force for it."""
    faults = []
    writes = conformed.writes
    for contract, span, rows in conformed.spans():
        indexes = conformed.indexes[span]
        breaches = shared(partial(_of_column, rows), contract.fields.items(), len(rows))
        for kind, path, field, broken in chain.from_iterable(breaches):
            if broken.any():
                broken = broken & (writes & ~_exempt(conformed, kind, path))[span]
                detail = f"{path} {_DETAILS[kind].format(field=field)}"
                faults.append(Fault(f"{kind}:{path}", indexes[broken], detail))
        for name, sql in contract.checks.items():
            values, errors = evaluate(rows, sql)
            judged = (writes & ~conformed.unknown(columns_of(sql, contract.fields)))[span]
            for broken, what in ((_fails(values), "is false"), (errors, "gave an error")):
                detail = f"the check {name} {what}: {' '.join(sql.split())}"
                faults.append(Fault(f"check:{name}", indexes[broken & judged], detail))
    return [fault for fault in faults if len(fault.indexes)]


def missing_keys(conformed: Conformed) -> list[Fault]:
    """The rows with a null in their key, where no other fault says why. No waiver lifts these."""
    faults = []
    for name in conformed.contract.key:
        missing = nulls(whole(conformed.rows[name]))
        if missing.any():
            missing &= (conformed.operations != Operation.TRUNCATE) & ~conformed.faulty(
                fault for fault in conformed.faults if fault.subject == name
            )
            detail = f"{name} is part of the key, but null or absent"
            faults.append(Fault(f"not_null:{name}", conformed.indexes[missing], detail))
    return faults


def filtered(conformed: Conformed) -> tuple[Mask, list[Fault]]:
    """The writes that the filter is false for, and a fault for those where it gave an error.

    A skip is final, so a row is never skipped over a value that is in doubt.
    """
    unwanted, failed = np.zeros((2, len(conformed.indexes)), np.bool_)
    sql = conformed.contract.filter
    if sql is None:
        return unwanted, []
    for _, span, rows in conformed.spans():
        values, failed[span] = evaluate(rows, sql)
        unwanted[span] = _fails(values)
    judged = conformed.writes & ~conformed.unknown(columns_of(sql, conformed.contract.fields))
    rule = f"filter:{conformed.contract.dataset}"
    fault = Fault(rule, conformed.indexes[failed & judged], "the filter gave an error")
    return unwanted & judged, [fault] if len(fault.indexes) else []


def _exempt(conformed: Conformed, kind: str, path: str) -> Mask:
    """The rows whose null is not the producer's: it stands for a value that is lost or to come."""
    if kind != "not_null":
        return conformed.among(())
    groups = [some[path] for some in (conformed.excused, conformed.unchanged) if path in some]
    groups += [
        fault.indexes
        for fault in conformed.faults
        if fault.subject == path and not fault.rule.startswith("semantic_drift:")
    ]
    return conformed.among(groups)


def _kinds(field: Field) -> list[str]:
    return [
        kind
        for kind in _DETAILS
        if (field.required if kind == "not_null" else getattr(field, kind) is not None)
    ]


def _of_column(rows: pa.Table, named: tuple[str, Field]) -> list[_Breach]:
    name, field = named
    return list(_breaches(name, field, whole(rows[name]), None))


def _breaches(path: str, field: Field, array: pa.Array, present: Mask | None) -> Iterator[_Breach]:
    """`present` marks the records that are not null: only they can lack a required member."""
    kinds = _kinds(field)
    for kind in kinds:
        if kind in FIELD_RULES:
            broken = FIELD_RULES[kind](array, field)
            yield kind, path, field, broken if present is None else broken & present
    on_items = [kind for kind in kinds if kind in ITEM_RULES]
    if not on_items and not any(_kinds(member) for _, member in walk(field.fields)):
        return
    inner = inside(array)
    for kind in on_items:
        yield kind, path, field, inner.up(ITEM_RULES[kind](inner.values, field), len(array))
    if field.fields:
        records = ~nulls(inner.values)
        for (name, member), values in zip(
            field.fields.items(), inner.values.flatten(), strict=True
        ):
            for kind, where, own, broken in _breaches(f"{path}.{name}", member, values, records):
                yield kind, where, own, inner.up(broken, len(array))
