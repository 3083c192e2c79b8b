"""The disk cache. A hit leaves an entry's file in place, and a miss replaces it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sparsegrad
from sparsegrad import _program

TEXT = """func.func @f(%x: f32, %y: f32) -> f32 {
  %z = arith.mulf %x, %y : f32
  return %z : f32
}"""
SCRIPT = f"import sparsegrad; assert sparsegrad.compile({TEXT!r}).f(2, 3) == 6"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "100% new" / "cache"
    monkeypatch.setenv("SPARSEGRAD_CACHE_DIR", str(folder))
    return folder


def entries(folder):
    return {path: path.stat().st_ino for path in folder.glob("llvmcache-*")}


def compile_and_call():
    assert sparsegrad.compile(TEXT).f(2, 3) == 6


def test_processes_share_one_private_entry(folder):
    workers = [subprocess.Popen([sys.executable, "-c", SCRIPT]) for _ in range(3)]
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    before = entries(folder)
    compile_and_call()
    assert entries(folder) == before
    assert [path.stat().st_mode & 0o777 for path in (folder, *before)] == [0o700, 0o600]


def test_all_that_shapes_the_code_is_in_the_key(folder, tmp_path):
    (tmp_path / "named.mlir").write_text(TEXT)

    def compile_all():
        callee = sparsegrad.compile(TEXT).f._callee
        assert sparsegrad.compile(TEXT.replace("mulf", "addf")).f(2, 3) == 5
        sparsegrad.compile(tmp_path / "named.mlir")
        sparsegrad.compile(TEXT, optimize=False)
        sparsegrad.compile(TEXT, check_finite=True)
        callee.split((0,))
        callee.split((1,))
        sparsegrad.Function(callee.pullback((0,), (0,)))(2, 3, 1)
        return entries(folder)

    first = compile_all()
    assert len(first) == 8
    sparsegrad.compile(TEXT, threads=1, memory_limit=1 << 20)
    assert compile_all() == first


@pytest.mark.parametrize("name", ["Dialect", "JIT", "Runtime", "Transforms"])
def test_another_build_misses(folder, tmp_path, name):
    compile_and_call()
    library = Path(os.environ["SGRAD_BIN"]).parent / f"lib/libSparseGrad{name}.so"
    notes = subprocess.check_output(["readelf", "--notes", library], text=True)
    build_id = bytes.fromhex(notes.split("Build ID: ")[1].split()[0])
    other = tmp_path / library.name
    other.write_bytes(library.read_bytes().replace(build_id, build_id[::-1]))
    script = f"import ctypes; ctypes.CDLL({str(other)!r}); {SCRIPT}"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(entries(folder)) == 2


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "flipped": lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
    "longer": lambda data: data + b"\0",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_compiled_again(folder, damage):
    compile_and_call()
    (path,) = entries(folder)
    whole = path.read_bytes()
    path.write_bytes(DAMAGE[damage](whole))
    compile_and_call()
    assert path.read_bytes() == whole


def test_an_entry_under_another_name_is_not_used(folder):
    compile_and_call()
    (path,) = entries(folder)
    sparsegrad.compile(TEXT.replace("mulf", "addf"))
    (other,) = entries(folder).keys() - {path}
    shutil.copy(other, path)
    compile_and_call()


def test_an_entry_that_others_may_write_is_replaced(folder):
    compile_and_call()
    (path,) = entries(folder)
    path.chmod(0o666)
    compile_and_call()
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_least_recently_used_entries_go(folder):
    compile_and_call()
    (used,) = entries(folder)
    now = used.stat().st_mtime
    for age, name in enumerate(["llvmcache-large", used.name, "notes.txt"], 1):
        if name != used.name:
            with open(folder / name, "wb") as file:
                file.truncate(512 << 20)
        os.utime(folder / name, (now - 100 * age,) * 2)
    compile_and_call()
    sparsegrad.compile(TEXT, optimize=False)
    assert used.exists() and (folder / "notes.txt").exists()
    assert not (folder / "llvmcache-large").exists()


def test_where_the_cache_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("SPARSEGRAD_CACHE_DIR", "")
    compile_and_call()
    assert not list(tmp_path.iterdir())
    monkeypatch.delenv("SPARSEGRAD_CACHE_DIR")
    compile_and_call()
    assert len(entries(tmp_path / "sparsegrad")) == 1


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    folder.parent.write_text("a file")
    compile_and_call()


def test_a_failure_is_not_cached(folder):
    with pytest.raises(sparsegrad.Error):
        sparsegrad.compile(TEXT.replace("mulf", "muli"))
    assert not entries(folder)


def test_a_callee_compiles_only_what_is_used(folder):
    program = _program.Program(TEXT.encode(), "<string>", False, 0, 0, True, False)
    scalar = _program.Type("scalar", "f32", "f32", None)
    devices = _program.Devices(program)
    callee = _program.Callee("f", program, devices, [scalar, scalar], [scalar])
    callee.split((0,))
    assert len(entries(folder)) == 1
    assert sparsegrad.Function(callee)(2, 3) == 6
    assert len(entries(folder)) == 2
