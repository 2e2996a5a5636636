"""Apache Kafka's own programs, run from its Maven artifacts."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.servers import Unavailable

POM = Path(__file__).with_name("kafka.pom.xml")
VERSION = "4.4.0"
SAFE_TO_STOP = "4.2.2"
"""4.3.0 to 4.4.0 can drop transaction markers as they shut down (KAFKA-20734)."""
# Without the optimising compiler a JVM starts sooner, and leaves the cores to the tests.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")


def jars(pom=POM, version=VERSION):
    """The folder of a pom's jars. The first call on a machine downloads them: 54 MB for Kafka."""
    if not shutil.which("java"):
        raise Unavailable("Kafka needs Docker, or Java 17+ and Maven: `java` is not on PATH")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tidegate-tests"
    digest = hashlib.sha256(pom.read_bytes() + version.encode()).hexdigest()
    folder = cache / f"{pom.name.split('.')[0]}-{digest[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            _download(pom, version, folder)
    return folder


def _download(pom, version, folder):
    if not shutil.which("mvn"):
        raise Unavailable("Kafka needs Docker, or Java 17+ and Maven: `mvn` is not on PATH")
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-Dkafka.version={version}"]
    run(["mvn", "-q", "-B", "-f", pom, *goal, f"-DoutputDirectory={partial}"], timeout=600)
    partial.rename(folder)


def java(main, *arguments, flags=QUICK_START, log_level="warn", version=VERSION):
    """The command line that runs one of Kafka's main classes."""
    logging = (
        f"-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
    )
    return [
        "java",
        *flags,
        *logging,
        "-cp",
        f"{jars(version=version)}/*",
        main,
        *map(str, arguments),
    ]


def run(command, timeout=120):
    """Return all that a command printed; raise with that text if it fails."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=timeout
    )
    if done.returncode:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{done.stdout}")
    return done.stdout
