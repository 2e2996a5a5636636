"""`tidegate run`."""

from __future__ import annotations

import signal
import threading
from pathlib import Path
from typing import Annotated, Any

import typer

from tidegate import defaults
from tidegate.cli.commands import Commands, add
from tidegate.cli.options import Options
from tidegate.errors import SettingError

_GIVE_UP_SECONDS_UNTIL_IDLE = 120.0
# A longer wait for the file is an outage, which shows in the metrics.
_STORE_WAIT_SECONDS = 2.0
_STORE_MEMORY_MIB = 256


def _option(name: str, metavar: str | None, help: str, **more: Any) -> Any:
    variable = "TIDEGATE_" + name.upper().replace("-", "_")
    return typer.Option(
        f"--{name}", envvar=variable, show_envvar=False, metavar=metavar, help=help, **more
    )


def run(
    options: Options,
    until_idle: Annotated[
        bool, _option("until-idle", None, "Exit once caught up, replay requests included.")
    ] = False,
    window_messages: Annotated[
        int, _option("window-messages", "N", "Close a window at this count.", min=1, max=5_000_000)
    ] = defaults.WINDOW_MESSAGES,
    window_bytes: Annotated[
        int, _option("window-bytes", "N", "Or at this many bytes.", min=1, max=512 << 20)
    ] = defaults.WINDOW_BYTES,
    window_seconds: Annotated[
        float, _option("window-seconds", "SECONDS", "Or at this age.", min=0, max=86400)
    ] = defaults.WINDOW_SECONDS,
    metrics_port: Annotated[
        int, _option("metrics-port", "PORT", "For /metrics, /healthz and /readyz; 0 for none.")
    ] = 9464,
    metrics_host: Annotated[
        str, _option("metrics-host", "HOST", "The address to listen on.")
    ] = "127.0.0.1",
    give_up_seconds: Annotated[
        float | None,
        _option(
            "give-up-seconds",
            "SECONDS",
            "Exit after an outage this long.  [default: never; 120 with --until-idle]",
            min=0,
        ),
    ] = None,
    accept_gap: Annotated[
        list[str] | None,
        _option("accept-gap", "TOKEN", "Go on past the lost offsets that an error named."),
    ] = None,
    accept_new_topic: Annotated[
        list[str] | None,
        _option("accept-new-topic", "TOKEN", "Read the topic that an error said was made again."),
    ] = None,
    snapshot: Annotated[
        Path | None, _option("snapshot", "PATH", "Keep a copy of the file here for analysts.")
    ] = None,
    snapshot_seconds: Annotated[
        float, _option("snapshot-seconds", "SECONDS", "How often to renew it.", min=0.1)
    ] = 300.0,
    upkeep_seconds: Annotated[
        float, _option("upkeep-seconds", "SECONDS", "How often to do upkeep.", min=0.1)
    ] = 60.0,
    audit_seconds: Annotated[
        float, _option("audit-seconds", "SECONDS", "How often to run audits.", min=0.1)
    ] = 300.0,
) -> None:
    """Serve every contract in the folder, as one consumer group.

    SIGTERM or Ctrl-C finishes the window in hand; a second one stops at once, which is safe too.
    """
    stop = stop_on_signals()

    from tidegate.observe import Health, Metrics, serve
    from tidegate.pipeline.settings import Settings
    from tidegate.pipeline.tuning import tune_process
    from tidegate.pipeline.worker import Worker
    from tidegate.stream import WindowLimits

    if snapshot and options.store.startswith("ducklake:"):
        raise SettingError("--snapshot is for a file store; analysts attach a DuckLake directly")
    if give_up_seconds is None and until_idle:
        give_up_seconds = _GIVE_UP_SECONDS_UNTIL_IDLE
    settings = Settings(
        kafka=options.kafka(),
        store=options.store_settings(
            create=True, wait_seconds=_STORE_WAIT_SECONDS, memory_mib=_STORE_MEMORY_MIB
        ),
        contracts=options.contracts,
        registry=options.registry(),
        schemas=options.schema_folder(),
        limits=WindowLimits(window_messages, window_bytes, window_seconds),
        until_idle=until_idle,
        give_up_seconds=give_up_seconds,
        accepted_gaps=_tokens(accept_gap),
        accepted_topics=_tokens(accept_new_topic),
        snapshot=snapshot,
        snapshot_seconds=snapshot_seconds,
        upkeep_seconds=upkeep_seconds,
        audit_seconds=audit_seconds,
    )
    tune_process()
    health = Health(Metrics())
    with serve(health, metrics_host, metrics_port):
        Worker(settings, health, stop).run()


def _tokens(values: list[str] | None) -> frozenset[str]:
    return frozenset(token.strip() for value in values or () for token in value.split(","))


def stop_on_signals() -> threading.Event:
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        # The interrupted thread may hold the event's lock.
        threading.Thread(target=stop.set).start()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handle)
    return stop


def register(commands: Commands) -> None:
    add(commands.root, "run", run, "kafka", "schemas", "contracts", "store", "logs")
