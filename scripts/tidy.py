"""Runs clang-tidy once on each C and C++ source of a build tree."""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Nearly all of the time for one of their files would go to MLIR's headers.
BATCHES = ("lib/Dialect", "lib/Transforms")


def list_sources(entry: dict[str, str]) -> list[dict[str, str]]:
    """An entry for each source that a unity build has joined, or else `entry`."""
    file = entry["file"]
    if Path(file).parent.name != "Unity":
        return [entry]
    return [
        {**entry, "file": source, "command": entry["command"].replace(file, source)}
        for source in re.findall(r'#include "(.*)"', Path(file).read_text())
    ]


def select_commands(build: Path, pattern: str) -> dict[str, dict[str, str]]:
    """One command for each source. CUDA is read as the host harness builds it."""
    commands: dict[str, dict[str, str]] = {}
    entries = json.loads((build / "compile_commands.json").read_text())
    for entry in chain.from_iterable(map(list_sources, entries)):
        source = Path(entry["file"]).resolve()
        ours = source.is_relative_to(ROOT) and not any(
            part.startswith((".", "build"))
            for part in source.relative_to(ROOT).parts[:1]
        )
        if ours and "nvcc" not in entry["command"] and re.search(pattern, str(source)):
            # A header that GCC has precompiled is of no use to Clang.
            entry["command"] = re.sub(
                r"-include \S*cmake_pch\.hxx", "", entry["command"]
            )
            commands.setdefault(entry["file"], entry)
    return commands


def select_changed(sources: list[str], base: str) -> set[str]:
    """Those that differ from that commit's, and one that includes each such header."""
    listing = ["git", "diff", "--name-only", "-z", base, "--"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    selected = {str(ROOT / name) for name in names}.intersection(sources)
    texts = {source: Path(source).read_text() for source in sources}
    for header in (Path(name) for name in names if name.endswith((".h", ".cuh"))):
        readers = [s for s in sources if f'{header.name}"' in texts[s]]
        if selected.isdisjoint(readers):
            selected.update(readers[:1])
    return selected


def join_sources(commands: dict[str, dict[str, str]], folder: Path) -> None:
    """Replaces the sources of each of `BATCHES` by one file that includes them."""
    for batch in BATCHES:
        sources = [name for name in commands if Path(name).is_relative_to(ROOT / batch)]
        if not sources:
            continue
        joined = folder / f"{Path(batch).name}.cpp"
        include = '#include "{}" // NOLINT(bugprone-suspicious-include)\n'
        joined.write_text("".join(map(include.format, sources)))
        entry = commands[sources[0]]
        entry["command"] = entry["command"].replace(sources[0], str(joined))
        entry["command"] += f" -I{shlex.quote(str(ROOT / batch))}"
        entry["file"] = str(joined)
        for name in sources:
            del commands[name]
        commands[str(joined)] = entry


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("pattern", nargs="?", default="", help="regex over paths")
    parser.add_argument("--base", help="check only what changed since this commit")
    args = parser.parse_args()
    commands = select_commands(args.build, args.pattern)
    if not commands:
        parser.error(f"no source matches '{args.pattern}'")
    if args.base:
        commands = {s: commands[s] for s in select_changed(list(commands), args.base)}
    tool = shutil.which("clang-tidy-22") or "clang-tidy"
    headers = f"^{re.escape(str(ROOT))}/(include|lib|tools|test|python|examples|bench)/"

    # Clang finds omp.h among the headers of GCC, which builds the project.
    gcc = subprocess.check_output(["g++", "-print-file-name=include"], text=True)
    flags = [
        "--quiet",
        f"--config-file={ROOT / '.clang-tidy'}",
        "--header-filter",
        headers,
        f"--extra-arg=-idirafter{gcc.strip()}",
    ]

    with tempfile.TemporaryDirectory() as database:
        join_sources(commands, Path(database))
        Path(database, "compile_commands.json").write_text(
            json.dumps(list(commands.values()))
        )

        def passes(source: str) -> bool:
            run = subprocess.run(
                [tool, *flags, "-p", database, source],
                capture_output=True,
                text=True,
                check=False,
            )
            if run.returncode != 0:
                print(run.stdout + run.stderr, end="", flush=True)
            return run.returncode == 0

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            clean = sum(pool.map(passes, commands))
    print(f"clang-tidy: {clean} of {len(commands)} sources are clean")
    return 0 if clean == len(commands) else 1


if __name__ == "__main__":
    sys.exit(main())
