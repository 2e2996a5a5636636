"""Keeping a dataset's profile, and reading it. No fault in it stops or holds anything."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial

from tidegate.contract import Version
from tidegate.errors import SettingError
from tidegate.judge.profile import state
from tidegate.judge.profile.observe import observe
from tidegate.judge.profile.tree import Location, add, without
from tidegate.model import Decoded, Update, Verdict
from tidegate.model.aside import aside
from tidegate.store import Store
from tidegate.store.states import read_states

log = logging.getLogger(__name__)


def start_profile(decoded: Decoded, version: Version) -> Callable[[Verdict], dict[str, Update]]:
    """Count a live window's documents while it is judged. Its verdict then gives the update."""
    if not decoded.documents:
        return lambda _: {}
    count = partial(observe, decoded, version.ignored)
    rows = sum(len(each.values) for each in decoded.documents)
    # What a filter skips is not counted, and only the verdict says which messages those are.
    early = None if version.contract.filter else aside(count, rows)

    def finish(verdict: Verdict) -> dict[str, Update]:
        try:
            seen = early() if early else count(verdict.skipped.values())
        except Exception as error:
            _warn("window left out of the profile", version, error)
            return {}
        return {state.NAME: _adding(seen, version)}

    return finish


def read_profile(store: Store, dataset: str) -> tuple[Location, Version]:
    """With the version in force. Raises SettingError for a dataset that is not JSON."""
    version = store.current(dataset)[1].version
    if version.contract.format != "json":
        raise SettingError(
            f"{dataset} is Avro, and only JSON has a profile; its writers' schemas say what it "
            f"holds. See `tidegate inspect {dataset}`"
        )
    with store.reading() as db:
        data = read_states(db, dataset).get(state.NAME)
    return without(state.load(data), version.ignored), version


def _adding(seen: Location, version: Version) -> Update:
    def apply(data: bytes | None) -> bytes:
        try:
            try:
                before = state.load(data)
            except state.DamagedProfile as error:
                _warn("damaged profile replaced", version, error)
                before = Location()
            return state.dump(add(without(before, version.ignored), seen))
        except Exception as error:
            _warn("window left out of the profile", version, error)
            return data or b""

    return apply


def _warn(event: str, version: Version, error: Exception) -> None:
    # The error's own text may quote a value.
    log.warning(event, extra={"dataset": version.contract.dataset, "error": type(error).__name__})
