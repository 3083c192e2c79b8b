"""Finds LLVM's tools, and asks them about this machine."""

import platform
import re
import shutil
from functools import cache
from pathlib import Path

from harness import run_command


@cache
def llvm_tools() -> Path:
    config = shutil.which("llvm-config-22") or "llvm-config"
    return Path(run_command([config, "--bindir"]).strip())


def describe_processor() -> str:
    """Such as "AMD EPYC (Zen 5, AVX-512)". A virtual machine may hide the model
    number, so the core's name comes from LLVM."""
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    core = run_command([llvm_tools() / "llc", "--version"]).split("Host CPU:")[1]
    details = [core.split()[0].replace("znver", "Zen ")]
    vectors = {"avx512f": "AVX-512", "avx2": "AVX2"}
    details += [name for flag, name in vectors.items() if flag in info][:1]
    return f"{model[1] if model else platform.machine()} ({', '.join(details)})"
