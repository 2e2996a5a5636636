"""A command in this process, which is quicker than starting one."""

import contextlib
import json

from typer.testing import CliRunner

from tidegate.cli import build


def inline(site, *arguments, expect=0):
    """Run it with the site's folder and variables, and return its output. Its errors are raised."""
    env = {name: str(value) for name, value in site.tidegate.env.items()}
    with contextlib.chdir(site.folder):
        result = CliRunner().invoke(
            build(), list(map(str, arguments)), env=env, catch_exceptions=False
        )
    assert expect in (None, result.exit_code), result.output
    return result.stdout


def doctor(site, *flags, expect=0):
    return json.loads(inline(site, "doctor", "--json", *flags, expect=expect))
