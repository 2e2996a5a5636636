"""Defaults that `--help` shows, and so needs before any library is loaded."""

WINDOW_MESSAGES = 300_000
WINDOW_BYTES = 32 << 20
WINDOW_SECONDS = 3.0
