"""Usage: fuzz.py BUILD SECONDS. Seeds a corpus and fuzzes the file readers."""

import io
import itertools
import os
import sys
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp


def saved(save, *values, **options):
    file = io.BytesIO()
    save(file, *values, **options)
    return file.getvalue()


def samples():
    dense = np.array([[1, 0, 2], [0, 3, 0], [2, 0, 0]])
    for dtype in ("?", "<i2", ">u8", "<f2", "<f4", ">f8"):
        yield saved(np.save, np.asfortranarray(dense.astype(dtype)))
    for matrix in (dense, sp.coo_array(dense / 4)):
        for symmetry in ("general", "symmetric", "skew-symmetric"):
            yield saved(scipy.io.mmwrite, matrix, symmetry=symmetry)
    archives = [
        saved(sp.save_npz, sp.coo_array(dense).asformat(f))
        for f in ("coo", "csr", "csc")
    ]
    yield from archives
    hybrid = {
        "format": b"coo",
        "shape": [3, 3, 2],
        "coords": [[1]],
        "data": np.ones((1, 3, 2)),
    }
    csr = sp.csr_array(dense)
    graph = {
        f"{name}_{part}": getattr(csr, part)
        for name in ("adj", "attr")
        for part in ("data", "indices", "indptr", "shape")
    }
    graph |= {"labels": [0, 1, 1], "names": ["a", "b"], "meta": {"a": 1}}
    named = [{"points": dense}, {"adj": csr, "x": dense}, graph]
    for arrays in named:
        yield saved(np.savez, **arrays)
        yield saved(np.savez_compressed, **arrays)
    for arrays in [hybrid, *named, *(np.load(io.BytesIO(a)) for a in archives)]:
        members = (key.encode() + b"\n" + saved(np.save, arrays[key]) for key in arrays)
        yield b"ZIP\n" + b"|||".join(members)


build, seconds = Path(sys.argv[1]), sys.argv[2]
corpus = build / "corpus"
corpus.mkdir(exist_ok=True)
for i, sample in enumerate(samples()):
    for layout, member in itertools.product(range(4), (0, 0x80)):
        choices = bytes([20 + layout, 6 + member])
        (corpus / f"seed-{i}-{choices.hex()}").write_bytes(choices + sample)
fuzzer = build / "bin" / "sgrad-fuzz-files"
flags = [f"-max_total_time={seconds}", "-timeout=10", f"-artifact_prefix={build}/"]
os.execv(fuzzer, [fuzzer, *flags, corpus])
