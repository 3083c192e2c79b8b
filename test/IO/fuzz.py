"""Usage: fuzz.py BUILD SECONDS. Seeds a corpus and fuzzes the file readers."""

import io
import os
import sys
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp


def saved(save, value, **options):
    file = io.BytesIO()
    save(file, value, **options)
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
    for arrays in [hybrid, *(np.load(io.BytesIO(archive)) for archive in archives)]:
        members = (key.encode() + b"\n" + saved(np.save, arrays[key]) for key in arrays)
        yield b"ZIP\n" + b"|||".join(members)


build, seconds = Path(sys.argv[1]), sys.argv[2]
corpus = build / "corpus"
corpus.mkdir(exist_ok=True)
for i, sample in enumerate(samples()):
    for layout in range(4):
        (corpus / f"seed-{i}-{layout}").write_bytes(bytes([20 + layout, 6]) + sample)
fuzzer = build / "bin" / "sgrad-fuzz-files"
flags = [f"-max_total_time={seconds}", "-timeout=10", f"-artifact_prefix={build}/"]
os.execv(fuzzer, [fuzzer, *flags, corpus])
