"""Upstream's other encodings, and the ops that make and count sparse tensors."""

import subprocess

import numpy as np
import pytest
import scipy.sparse
from harness import BIN, PREAMBLE, Draw, Tensor, assert_close, refusal, run
from programs import check_gradients, devices, main

draw = Draw(4)
BLOCKS = "i floordiv 2: dense, j floordiv 3: compressed, i mod 2: dense, j mod 3: dense"


def matrix(levels, shape="4x6"):
    """Defines the type !t."""
    return f"!t = tensor<{shape}xf64, #sparse_tensor.encoding<{{map = (i, j) -> ({levels})}}>>"


BSR = matrix(BLOCKS)
DENSE = np.zeros((4, 6))
DENSE[[0, 3, 3], [4, 0, 5]] = 1, 2, 3
# The blocks that hold those.
STORED = np.kron([[0, 1], [1, 1]], np.ones((2, 3))) > 0


@devices
def test_every_element_of_a_block_is_an_entry(cuda):
    body = "%r = sgrad.matmul %a, %x : (!t, !m) -> !m\n%r"
    x, g = draw.dense(6, 5), draw.dense(4, 5)
    program = main("(%a: !t, %x: !m) -> !m", body, BSR)
    result = run(program, [DENSE, x], wrt=[0], cotangents=[g], cuda=cuda)
    assert_close(result["result0"], DENSE @ x.data, 1e-12)
    assert_close(result["grad0"], g.data @ x.data.T * STORED, 1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("block", [(2, 2), (3, 2), (4, 8), (9, 3)])
def test_products_by_blocks(block, dtype):
    """At widths that reach each tile, and with a row that is too long for them."""
    height, width = block
    levels = BLOCKS.replace("2", "H").replace("3", str(width)).replace("H", str(height))
    body = """
        %ax = linalg.matmul ins(%a, %x : !t, !m) outs(%y : !m) -> !m
        %r = sgrad.relu %ax : (!m) -> !m
        %r"""
    program = main("(%a: !t, %x: !m, %y: !m) -> !m", body, matrix(levels, "?x?"))
    program = program.replace("f64", "f32" if dtype == np.float32 else "f64")
    for columns, features in [(40, 1), (40, 3), (9, 23), (9, 150), (3000, 1)]:
        stored = np.kron(
            draw.sparse("coo", 5, columns, density=0.8).mask, np.ones(block)
        )
        stored[:height] = 0
        a = draw.dense(*stored.shape).data * stored
        x, y = (draw.dense(size, features).data for size in a.shape[::-1])
        result = run(program, [a, x, y])
        tolerance = 2e-5 if dtype == np.float32 else 1e-12
        assert_close(result["result0"], np.maximum(a @ x + y, 0), tolerance)


@devices
def test_a_result_fills_its_blocks_and_the_gradient_does_not(cuda):
    body = "%r = sgrad.relu %a : (!a) -> !t\n%r"
    result = check_gradients(main("(%a: !a) -> !t", body, BSR), [DENSE], [0], cuda)
    np.testing.assert_array_equal(result.outputs["result0"].mask, STORED)
    np.testing.assert_array_equal(result.outputs["grad0"].mask, DENSE != 0)


@pytest.mark.parametrize(
    ("levels", "format_"),
    [
        (BLOCKS, "bsr"),
        ("i: compressed, j: compressed", "coo"),
        ("j: compressed, i: compressed", "csc"),
        ("j: compressed, i: dense", "csc"),
        ("i: compressed(nonunique, nonordered), j: singleton(nonordered)", "coo"),
    ],
)
def test_scipy_loads_a_result_and_saves_an_argument(levels, format_, tmp_path):
    kind = matrix(levels)
    (tmp_path / "copy.mlir").write_text(PREAMBLE + main("(%a: !t) -> !t", "%a", kind))
    scipy.sparse.save_npz(
        tmp_path / "a.npz", scipy.sparse.bsr_array(DENSE, blocksize=(2, 1))
    )
    command = [BIN / "sgrad-run", "copy.mlir", "--input=a.npz", "--output-dir=."]
    subprocess.run(command, cwd=tmp_path, check=True)
    saved = scipy.sparse.load_npz(tmp_path / "result0.npz")
    assert saved.format == format_ and getattr(saved, "blocksize", (2, 3)) == (2, 3)
    np.testing.assert_array_equal(saved.toarray(), DENSE)


def test_blocks_must_tile_the_matrix():
    kind = matrix(BLOCKS, "?x?")
    body = "%r = sparse_tensor.convert %x : !m to !t\n%r"
    message = refusal(main("(%x: !m) -> !t", body, kind), [np.ones((4, 7))])
    assert "blocks of size 3 do not tile a dimension of size 7" in message


def test_only_dense_levels_are_a_dense_tensor():
    kind = matrix("j: dense, i: dense")
    body = """
        %zeros = tensor.empty() : !t
        %r = linalg.add ins(%a, %zeros : !t, !t) outs(%zeros : !t) -> !t
        %n = sparse_tensor.number_of_entries %r : !t
        %r, %n"""
    result = run(main("(%a: !t) -> (!t, index)", body, kind), [DENSE])
    assert result["result0"].tolist() == DENSE.tolist() and result["result1"] == 24


@pytest.mark.parametrize(
    ("levels", "count"),
    [("i: dense, j: compressed", 3), ("i: compressed, j: dense", 12), (BLOCKS, 18)],
)
def test_casts_allocations_and_the_number_of_entries(levels, count):
    kind = matrix(levels)
    body = """
        %a = tensor.cast %x : !m to !t
        %copy = bufferization.alloc_tensor() copy(%a) : !t
        %none = bufferization.alloc_tensor() : !t
        %sum = linalg.add ins(%copy, %none : !t, !t) outs(%none : !t) -> !t
        %loaded = sparse_tensor.load %sum : !t
        %n = sparse_tensor.number_of_entries %loaded : !t
        %r = tensor.cast %loaded : !t to !m
        bufferization.dealloc_tensor %a : !t
        %r, %n"""
    result = run(main("(%x: !m) -> (!m, index)", body, kind), [DENSE])
    assert result["result0"].tolist() == DENSE.tolist() and result["result1"] == count


# The levels, their arrays, and the elements that the values go to.
ASSEMBLED = {
    "CSR": ("i: dense, j: compressed", [[0, 1, 1, 1, 3], [4, 0, 5, 99]], [4, 18, 23]),
    "DCSC": (
        "j: compressed, i: compressed",
        [[0, 3], [0, 4, 5], [0, 1, 2, 3], [3, 0, 3]],
        [18, 4, 23],
    ),
    "COO": (
        "i: compressed(nonunique), j: singleton",
        [[0, 3], [[0, 4], [3, 0], [3, 5]]],
        [4, 18, 23],
    ),
    "COO of arrays": (
        "i: compressed(nonunique), j: singleton(soa)",
        [[0, 3], [3, 0, 3], [5, 4, 0]],
        [23, 4, 18],
    ),
    "rows": ("i: compressed, j: dense", [[0, 1], [2]], range(12, 18)),
    "BSR": (BLOCKS, [[0, 0, 1], [1]], [15, 16, 17, 21, 22, 23]),
}


def assemble(levels, arrays):
    types = [
        f"tensor<{'?x' * (np.ndim(x) - 1)}{2 if np.ndim(x) > 1 else '?'}xindex>"
        for x in arrays
    ]
    names = [f"%l{i}" for i in range(len(arrays))]
    parameters = ", ".join(f"{n}: {t}" for n, t in zip(names, types, strict=True))
    body = f"""%r = sparse_tensor.assemble ({", ".join(names)}), %v
        : ({", ".join(types)}), !v to !t\n%r"""
    return main(f"(%v: !v, {parameters}) -> !t", body, matrix(levels))


@devices
@pytest.mark.parametrize("name", ASSEMBLED)
def test_assemble(name, cuda):
    levels, arrays, places = ASSEMBLED[name]
    values, g = draw.dense(len(places) + 1).data, draw.dense(4, 6)
    inputs = [values, *map(np.array, arrays)]
    result = run(assemble(levels, arrays), inputs, wrt=[0], cotangents=[g], cuda=cuda)
    expected = np.zeros((4, 6))
    expected.flat[places] = values[:-1]
    assert result["result0"].tolist() == expected.tolist()
    assert result["grad0"].tolist() == [*g.data.flat[places], 0]


@pytest.mark.parametrize(
    ("arrays", "number"),
    [
        ([[0, 1, 1, 1, 3], [4, 977, 5]], "977"),
        ([[0, 1, 1, 1, 977], [4, 0, 5]], "977"),
        ([[0, 1, 1, 1, -977], [4, 0, 5]], "-977"),
        ([[0, 977, 1, 1, 3], [4, 0, 5]], "977"),
        ([[0, 1, 3], [4, 0, 5]], "5"),
        ([[0, 1, 1, 1, 4], [4, 0, 1, 2]], "4"),
    ],
)
def test_assemble_checks_its_arrays(arrays, number):
    program = assemble("i: dense, j: compressed", arrays)
    assert number in refusal(program, [np.ones(3), *map(np.array, arrays)])


def test_a_permuted_tensor_lists_its_entries_by_dimension():
    levels = "(i, j, k) -> (k: compressed, i: dense, j: compressed)"
    kind = f"tensor<?x?x?xf64, #sparse_tensor.encoding<{{map = {levels}}}>>"
    x = draw.sparse("coo", 2, 3, 4)
    body = f"%r = sgrad.values %a : ({kind}) -> !v\n%r"
    result = run(main(f"(%a: {kind}) -> !v", body), [Tensor(x.data)])
    assert result["result0"].tolist() == x.data[x.mask].tolist()
