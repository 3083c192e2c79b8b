import copy
import gc
import pickle
import resource
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
import sparsegrad

DENSE = np.array([[0, 0.5, 0, 2], [0, 0, 0, 0], [-1, 0, 0.25, 0]])
A = sp.csr_array(DENSE)
X = np.arange(8.0).reshape(4, 2) / 8
Y = np.tanh(DENSE @ X)


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "lil", "dia"])
def test_any_sparse_format_feeds_any_layout(module, kind):
    np.testing.assert_allclose(module.layer(A.asformat(kind), X), Y)
    for layout in ("csr", "csc", "coo"):
        result = module[layout](A.asformat(kind))
        assert result.format == layout
        np.testing.assert_allclose(result.toarray(), np.tanh(DENSE))


def test_strided_and_converted_arrays(module):
    misaligned = np.frombuffer(b"." + X.tobytes(), offset=1).reshape(X.shape)
    spread = np.repeat(X[::-1], 2, axis=1)[::-1, ::2]
    for x in (np.asfortranarray(X), spread, misaligned, X.astype(">f4"), X.tolist()):
        np.testing.assert_allclose(module.layer(A, x), Y)
    np.testing.assert_allclose(module.layer(A, x=X), Y)
    assert module.layer(A, X[:, :0]).shape == (3, 0)


def test_scalars(module):
    assert module.scale(1.5, 4) == (6, 4)
    for bad in (0.5, 2**31):
        with pytest.raises(ValueError, match=f"argument 1 .*{bad} does not fit in i32"):
            module.scale(1, bad)


def test_a_pattern_takes_values_in_its_sources_order(module):
    source = sp.coo_array(([1.0, 2, 4], ([2, 0, 2], [1, 3, 1])), (3, 4))
    pattern = sparsegrad.Pattern(source)
    assert pattern.indices.tolist() == [[2, 0, 2], [1, 3, 1]]
    graph = pattern.with_values(source.data / 8)
    expected = np.tanh(source.toarray() / 8)
    for layout in ("csr", "csc"):
        result = module[layout](graph)
        assert isinstance(result, sparsegrad.Sparse)
        listed = sp.coo_array(
            (result.values, tuple(result.pattern.indices)), result.shape
        )
        np.testing.assert_allclose(listed.toarray(), expected)
        np.testing.assert_allclose(module.layer(result, X), np.tanh(expected @ X))


EDGES = [[2, 0, 2, 1], [1, 3, 1, 0]]


def test_duplicates_are_counted_refused_or_merged(module):
    listed = sp.coo_array((np.ones(4), EDGES), (3, 4))
    for make in (
        lambda **option: sparsegrad.Pattern(listed, **option),
        lambda **option: sparsegrad.Pattern.from_indices(EDGES, (3, 4), **option),
    ):
        assert (make().num_entries, make().num_duplicates) == (4, 1)
        with pytest.raises(ValueError, match=r"entries 0 and 2 are both at \(2, 1\)"):
            make(duplicates="refuse")
        with pytest.raises(ValueError, match="'merge'"):
            make(duplicates="drop")
        merged = pickle.loads(pickle.dumps(make(duplicates="merge")))
        assert (merged.num_entries, merged.num_duplicates) == (3, 0)
        assert merged.indices.tolist() == [[0, 1, 2], [3, 0, 1]]
        result = module.layer(make(duplicates="merge").with_values(np.ones(3)), X)
        np.testing.assert_allclose(result, np.tanh(X[[3, 0, 1]]))
    assert sparsegrad.Pattern(A.tocsc(), duplicates="refuse").num_duplicates == 0


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_positions_line_a_result_up_with_its_argument(module, layout):
    for source in (sp.coo_array((np.ones(4), EDGES), (3, 4)), A, A.tocsc()):
        pattern = sparsegrad.Pattern(source)
        pattern.positions(layout)[:] = 0
        result = module[layout](pattern.with_values(source.data))
        stored, listed = result.pattern.indices, pattern.indices
        np.testing.assert_array_equal(stored[:, pattern.positions(layout)], listed)
        np.testing.assert_array_equal(listed[:, pattern.permutation(layout)], stored)
        np.testing.assert_allclose(
            result.values[pattern.positions(layout)],
            np.tanh(source.toarray()[tuple(listed)]),
        )
        assert result.pattern.permutation(layout).tolist() == [*range(len(stored.T))]


def test_results_share_nothing(module):
    x = X.copy()
    for result in module.shared(x):
        result += 1
    first, second, constant = module.shared(x)
    first += 1
    np.testing.assert_array_equal(second, X)
    assert constant.tolist() == [1, 2]


def test_errors_are_exceptions(module, tmp_path):
    with pytest.raises(sparsegrad.Error, match=r"<string>:10:\d+.*3.*4"):
        module.layer(A, X[:3])
    outside = A.copy()
    outside.indices[0] = 977
    with pytest.raises(sparsegrad.Error, match=r"argument 0.*977"):
        module.layer(outside, X)
    with pytest.raises(sparsegrad.Error, match="4"):
        module.layer(sparsegrad.Pattern(A).with_values(np.ones(3)), X)
    for arguments in [(DENSE, X), (A, A), (A, X * 1j), (A, "x"), (A,), (A, X, X)]:
        with pytest.raises(TypeError, match="@layer"):
            module.layer(*arguments)
    with pytest.raises(AttributeError, match="layer"):
        module.lair(A, X)
    (tmp_path / "bad.mlir").write_text("\nfunc.func @f() { sgrad.nothing }")
    with pytest.raises(sparsegrad.Error, match=r"bad\.mlir:2:"):
        sparsegrad.compile(tmp_path / "bad.mlir")
    with pytest.raises(FileNotFoundError):
        sparsegrad.compile("missing.mlir")
    np.testing.assert_allclose(module.layer(A, X), Y)


def test_copies_outlive_their_module(module):
    assert copy.deepcopy(module) is module
    graph = sparsegrad.Pattern(A.tocsc()).with_values(A.tocsc().data)
    shared, graph = pickle.loads(pickle.dumps((module.shared, graph)))
    constant = shared(X)[2]
    del shared
    gc.collect()
    assert constant.tolist() == [1, 2]
    np.testing.assert_allclose(module.layer(graph, X), Y)


def test_threads_share_a_pattern(module):
    graph = sparsegrad.Pattern(A.tocsc()).with_values(A.tocsc().data)
    with ThreadPoolExecutor(4) as pool:
        for k, y in enumerate(
            pool.map(lambda k: module.layer(graph, X * k), range(200))
        ):
            np.testing.assert_allclose(y, np.tanh(DENSE @ X * k))


def test_a_long_loop_does_not_grow_the_stack(module):
    assert module.repeat(X[:1, :1], 1_000_000) == 0


def test_a_call_releases_the_gil(module):
    steps = 1000
    while True:
        start = time.perf_counter()
        module.repeat(X, steps)
        if (duration := time.perf_counter() - start) > 0.3:
            break
        steps *= 2
    caller = threading.Thread(target=module.repeat, args=(X, steps))
    ticks = [time.perf_counter()]
    caller.start()
    while caller.is_alive():
        ticks.append(time.perf_counter())
    assert np.diff([*ticks, time.perf_counter()]).max() < duration / 2


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize()


def test_memory_stays_flat(module):
    def call(count):
        for i in range(count):
            try:
                module.layer(A, X[:3].copy() if i % 10 == 0 else X.copy())
            except sparsegrad.Error:
                assert i % 10 == 0

    call(5000)
    before = resident_bytes()
    call(100_000)
    assert resident_bytes() - before < 1 << 20


def test_pytorch_is_never_imported():
    code = """
import sys, sparsegrad
assert sparsegrad.compile("func.func @f(%x: f32) -> f32 { return %x : f32 }").f(2) == 2
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)
