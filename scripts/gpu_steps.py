"""Runs the steps of `make gpu-check` against one deadline, and keeps their results."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Timer

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build-gpu-check"
PACKAGE = BUILD / "python"
CORES = len(os.sched_getaffinity(0))

Command = Sequence[str | Path]
# Takes the name of its row, and gives the row's notes.
Check = Callable[[str], str]


class CheckError(Exception):
    result = "FAILED"


class UnfinishedError(CheckError):
    result = "NOT FINISHED"


class Steps:
    def __init__(self, output: Path, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.seconds = seconds
        self.has_failed = False
        self.logs = output / "logs"
        self.logs.mkdir(parents=True, exist_ok=True)
        self.table = output / "results.txt"
        self.table.write_text("")

    def show(self, check: str, result: str, notes: str) -> None:
        row = f"{check:<46} {result:<13} {notes}\n"
        print(row, end="", flush=True)
        with self.table.open("a") as table:
            table.write(row)

    def attempt(self, name: str, check: Check) -> bool:
        """Shows the row of a check, and tells whether it passed."""
        try:
            self.show(name, "passed", check(name))
        except CheckError as error:
            self.show(name, error.result, str(error))
            if not isinstance(error, UnfinishedError):
                self.has_failed = True
            return False
        return True

    def attempt_all(self, checks: Mapping[str, Check]) -> None:
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(self.attempt, checks, checks.values()))

    def follow(
        self, name: str, command: Command, share: float, **variables: str
    ) -> Iterator[str]:
        """The lines of standard output as they come. A log gets those and the errors.

        The command may take `share` of the whole check's time.
        """
        limit = min(share * self.seconds, self.deadline - time.monotonic())
        if limit <= 0:
            raise UnfinishedError("no time was left to start it")
        path = self.logs / (re.sub(r"\W+", "-", name) + ".log")
        path.write_text("")
        defaults = {"PYTHONUNBUFFERED": "1", "PYTHONPATH": str(PACKAGE)}
        with path.open("a", buffering=1) as log:
            try:
                child = subprocess.Popen(
                    command,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                    errors="replace",
                    cwd=ROOT,
                    env=os.environ | defaults | variables,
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
        if not child.returncode:
            return
        output = path.read_text(errors="replace")
        # A test that failed before the time ran out still counts.
        if time.monotonic() >= end - 0.1 and "FAILED" not in output:
            raise UnfinishedError(f"stopped after {limit:.0f} s; see {path}")
        cause = re.search(r"^.*([Ee]rror:|FAILED).*$", output, re.MULTILINE)
        text = cause[0].strip().removeprefix("error: ") if cause else "failed"
        raise CheckError(f"{text}; see {path}")

    def run(self, name: str, command: Command, share: float, **variables: str) -> str:
        return "".join(self.follow(name, command, share, **variables))
