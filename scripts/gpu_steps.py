"""Runs the steps of `make gpu-check` against one deadline, and keeps their logs."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from threading import Timer

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build-gpu-check"
# Half a minute is left of the eight that the whole check may take.
DEADLINE = time.monotonic() + 450


class CheckError(Exception):
    result = "FAILED"


class UnfinishedError(CheckError):
    result = "NOT FINISHED"


def follow(name: str, command: Sequence[str | Path], limit: float) -> Iterator[str]:
    """The lines of standard output as they come. A log gets those and the errors."""
    limit = min(limit, DEADLINE - time.monotonic())
    if limit <= 0:
        raise UnfinishedError("no time was left to start it")
    path = BUILD / "logs" / (re.sub(r"\W+", "-", name) + ".log")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("")
    variables = {"PYTHONUNBUFFERED": "1", "PYTHONPATH": str(BUILD / "python")}
    with path.open("a", buffering=1) as log:
        try:
            child = subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                errors="replace",
                env=os.environ | variables,
                start_new_session=True,
            )
        except OSError as error:
            raise CheckError(str(error)) from None
        # The whole group, since a sanitizer's child would keep the pipe open.
        alarm = Timer(limit, os.killpg, (child.pid, signal.SIGKILL))
        alarm.start()
        end = time.monotonic() + limit
        try:
            for line in child.stdout or ():
                log.write(line)
                yield line
            child.wait()
        finally:
            alarm.cancel()
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
    if child.returncode and time.monotonic() >= end - 0.1:
        raise UnfinishedError(f"stopped after {limit:.0f} s; see {path}")
    if child.returncode:
        output = path.read_text(errors="replace")
        cause = re.search(r"^.*([Ee]rror\b|FAILED).*$", output, re.MULTILINE)
        text = cause[0].strip().removeprefix("error: ") if cause else "failed"
        raise CheckError(f"{text}; see {path}")


def run(name: str, command: Sequence[str | Path], limit: float) -> str:
    return "".join(follow(name, command, limit))
