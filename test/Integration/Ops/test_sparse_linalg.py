"""linalg ops on sparse tensors, beside NumPy."""

import os
import re
import subprocess

import numpy as np
import pytest
from contractions import Contraction, Encoding, draw_contraction, make_operand
from harness import BIN, Draw, Tensor, Vast, assert_close, attempt, refusal, run
from programs import check_gradients, devices, main
from stock import get_stored, run_stock

TRIALS = int(os.environ.get("SGRAD_TRIALS", 2))
draw = Draw(3)


def check_contraction(case, *flags, dynamic=False, cuda=False):
    cotangent = draw.dense(*case.output.data.shape).data
    result = run(
        case.program(dynamic),
        [x.as_input() for x in case.operands],
        *flags,
        wrt=range(len(case.operands)),
        cotangents=[cotangent],
        cuda=cuda,
    )
    assert "dense copy" not in result.stderr
    assert_close(result["result0"], case.evaluate(), 1e-11)
    if encoding := case.output.encoding:
        np.testing.assert_array_equal(
            get_stored(result.outputs["result0"]),
            encoding.close(case.evaluate("stored") > 0),
        )
    for i, x in enumerate(case.operands):
        assert_close(result[f"grad{i}"], case.gradient(i, cotangent), 1e-11, f"grad{i}")
        if x.encoding:
            stored = get_stored(result.outputs[f"grad{i}"])
            np.testing.assert_array_equal(stored, x.stored)


@pytest.mark.parametrize("seed", range(30 * TRIALS))
def test_a_random_contraction_agrees_with_einsum(seed):
    flags = ["-O0"] * (seed % 5 == 0)
    check_contraction(draw_contraction(seed), *flags, dynamic=seed % 2)


@pytest.mark.parametrize("seed", range(5 * TRIALS))
def test_a_random_contraction_agrees_with_the_sparsifier(seed):
    case = draw_contraction(seed, plain=True)
    inputs = [x.as_input() for x in case.operands]
    theirs = run_stock(case.program(), inputs)
    assert_close(run(case.program(), inputs)["result0"], theirs["result0"], 1e-12)


def levels(text):
    """Such as "1d 0c" for CSC."""
    kinds = {"d": "dense", "c": "compressed"}
    return Encoding(tuple((int(w[0]), "", 1, kinds[w[1]]) for w in text.split()))


CSR, CSC, DCSR, CSF = map(levels, ("0d 1c", "1d 0c", "0c 1c", "0c 1c 2c"))
BSR = Encoding(
    (
        (0, "floordiv", 2, "dense"),
        (1, "floordiv", 3, "compressed"),
        (0, "mod", 2, "dense"),
        (1, "mod", 3, "dense"),
    )
)
# The einsum, the encodings of its operands and its result, and the kernel it needs.
KERNELS = {
    "SpMV": ("ik,k->i", [CSR, None, None], "spmm"),
    "transposed SpMV": ("ki,k->i", [DCSR, None, None], "spmm"),
    "SpMM": ("ik,kj->ij", [CSC, None, None], "spmm"),
    "dense times sparse": ("ik,kj->ij", [None, CSR, None], "spmm"),
    "scaled SpMM": ("i,ik,k,jk->ij", [None, CSR, None, None, None], "spmm"),
    "batched SpMM": ("kli,lkj->lij", [CSF, None, None], "spmm"),
    "BSR": ("ik,kj->ij", [BSR, None, None], "spmm"),
    "SDDMM": ("ij,ik,kj->ij", [CSR, None, None, CSR], "sddmm"),
    "summed SDDMM": ("ij,jkl,ilk->j", [CSC, None, None, None], "sddmm"),
    "SpGEMM": ("ik,kj->ij", [CSR, CSC, DCSR], "spgemm"),
    "batched SpGEMM": ("lik,jkl->jli", [CSF, CSF, None], "spgemm"),
    "sparse vector": ("ik,k->i", [CSR, levels("0c"), levels("0c")], "select_rows"),
    "TTV": ("ijk,k->ij", [CSF, None, DCSR], "scatter"),
    "TTM": ("ijk,lk->ijl", [CSF, None, None], "spmm"),
    "MTTKRP": ("ikl,kj,lj->ij", [CSF, None, None, None], "group"),
    "MTTKRP of the last mode": ("kli,kj,lj->ij", [CSF, None, None, None], "group"),
}


def make_case(name):
    einsum, encodings, _ = KERNELS[name]
    random, sizes = np.random.default_rng(0), {"i": 4, "j": 5, "k": 6, "l": 3}
    *inputs, output = (
        make_operand(random, subscripts, sizes, encoding)
        for subscripts, encoding in zip(
            re.split(",|->", einsum), encodings, strict=True
        )
    )
    loops = "".join(loop for loop in sizes if loop in einsum)
    return Contraction(loops, inputs, [list(range(len(inputs)))], output)


@devices
@pytest.mark.parametrize("name", KERNELS)
def test_a_named_kernel(name, cuda):
    case = make_case(name)
    check_contraction(case, dynamic=cuda, cuda=cuda)
    lowered = subprocess.run(
        [BIN / "sgrad-opt", "--sgrad-tensor-pipeline"],
        input=case.program(),
        capture_output=True,
        text=True,
        check=True,
    )
    assert f"sgrad_rt.{KERNELS[name][2]} " in lowered.stdout


def generic(maps, ins, outs, body, loops="ij"):
    """Defines %r. `maps` is an einsum, an operand is `%name: type`, and in the body,
    which ends with %t, their elements are %p, %q and %o."""
    subscripts = [", ".join(text.split()) for text in re.split(",|->", maps)]
    names, types = zip(*(x.split(": ") for x in [*ins, outs]), strict=True)
    kinds = ['"parallel"' if k in subscripts[-1] else '"reduction"' for k in loops]
    affine = [f"affine_map<({', '.join(loops)}) -> ({s})>" for s in subscripts]
    inputs = f"ins({', '.join(names[:-1])} : {', '.join(types[:-1])})" if ins else ""
    arguments = [f"%{name}: f64" for name in [*"pq"[: len(ins)], "o"]]
    return f"""
        %r = linalg.generic {{indexing_maps = [{", ".join(affine)}],
            iterator_types = [{", ".join(kinds)}]}} {inputs} outs({names[-1]} : {types[-1]}) {{
        ^bb0({", ".join(arguments)}):
          {body.replace("; ", chr(10))}
          linalg.yield %t : f64
        }} -> {types[-1]}
        """


SETUP = """
    %zero = arith.constant 0.0 : f64
    %two = arith.constant 2.0 : f64
    %rows = tensor.dim %a, %c0 : !a
    %columns = tensor.dim %a, %c1 : !a
    %none = tensor.empty(%rows, %columns) : !a
"""
A, B, X = draw.sparse("csr", 5, 5), draw.sparse("csr", 5, 5), draw.dense(5, 5, low=1)
a, b, x = A.data, B.data, X.data
EVERYWHERE = np.ones((5, 5), bool)
ROW = np.arange(5.0)[:, None]


def run_checked(body, result_type):
    program = main(f"(%a: !a, %b: !a, %x: !m) -> {result_type}", SETUP + body + "%r")
    return check_gradients(program, [A, B, X], [0, 1, 2])


@pytest.mark.parametrize(
    ("other", "body", "expected", "pattern"),
    [
        ("%b: !a", "%t = arith.subf %p, %q : f64", a - b, A.mask | B.mask),
        ("%b: !a", "%t = arith.mulf %p, %q : f64", a * b, A.mask & B.mask),
        (
            "%b: !a",
            "%t = arith.maximumf %p, %q : f64",
            np.maximum(a, b),
            A.mask | B.mask,
        ),
        ("%x: !m", "%t = arith.divf %p, %q : f64", a / x, A.mask),
        ("%x: !m", "%t = arith.addf %p, %q : f64", a + x, EVERYWHERE),
        ("%x: !m", "%t = math.exp %p : f64", np.exp(a), EVERYWHERE),
        ("%x: !m", "%t = math.tanh %p : f64", np.tanh(a), A.mask),
        ("%x: !m", "%t = math.powf %p, %two : f64", a**2, A.mask),
        ("%x: !m", "%t = arith.mulf %p, %zero : f64", 0 * a, A.mask),
        (
            "%b: !a",
            "%e = math.exp %q : f64; %t = arith.mulf %p, %e : f64",
            a * np.exp(b),
            A.mask,
        ),
        (
            "%x: !m",
            "%k = arith.cmpf ugt, %p, %zero : f64; %t = arith.select %k, %p, %zero : f64",
            np.maximum(a, 0),
            A.mask,
        ),
        (
            "%x: !m",
            "%i = linalg.index 0 : index; %k = arith.index_cast %i : index to i32; "
            "%f = arith.sitofp %k : i32 to f64; %t = arith.mulf %p, %f : f64",
            a * ROW,
            A.mask,
        ),
    ],
)
def test_an_elementwise_body(other, body, expected, pattern):
    op = generic("i j,i j->i j", ["%a: !a", other], "%none: !a", body)
    result = run_checked(op, "!a")
    assert_close(result["result0"], expected, 1e-12)
    np.testing.assert_array_equal(result.outputs["result0"].mask, pattern)


def test_an_output_is_scaled_in_place():
    result = run_checked(
        generic("i j", [], "%a: !a", "%t = arith.mulf %o, %two : f64"), "!a"
    )
    assert_close(result["result0"], 2 * a, 1e-12)
    np.testing.assert_array_equal(result.outputs["result0"].mask, A.mask)


@pytest.mark.parametrize(
    ("op", "function"),
    [("addf", np.sum), ("maximumf", np.max), ("minimumf", np.min), ("mulf", np.prod)],
)
@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_a_reduction_counts_the_zeros_that_are_not_stored(op, function, axes):
    mask = A.mask | (ROW == 1) | (ROW.T == 3)
    mask[4, :3] = False
    matrix = Tensor(draw.dense(5, 5, high=0.5).data * mask, "csr", mask)
    start = draw.dense(*[5] * (2 - len(axes)), low=-1.9, high=-1.8)
    kind = "!s" if len(axes) == 2 else "!v"
    body = f"""%r = linalg.reduce {{ arith.{op} }} ins(%a : !a) outs(%y : {kind})
        dimensions = {list(axes)}\n%r"""
    result = check_gradients(
        main(f"(%a: !a, %y: {kind}) -> {kind}", body), [matrix, start], [0, 1]
    )
    expected = function([function(matrix.data, axes), start.data], 0)
    assert_close(result["result0"], expected, 1e-12)
    assert not result.stderr


NAMED = {
    "linalg.matvec ins(%a, %v : !a, !v) outs(%v : !v) -> !v": a @ x[0] + x[0],
    "linalg.vecmat ins(%v, %a : !v, !a) outs(%v : !v) -> !v": x[0] @ a + x[0],
    "linalg.matmul ins(%a, %b : !a, !a) outs(%x : !m) -> !m": a @ b + x,
    "linalg.matmul ins(%a, %b : !a, !a) outs(%none : !a) -> !a": a @ b,
    "linalg.matmul ins(%a, %x : !a, !m) outs(%b : !a) -> !a": a @ x + b,
    "linalg.matmul ins(%x, %x : !m, !m) outs(%b : !a) -> !a": x @ x + b,
    "linalg.add ins(%a, %b : !a, !a) outs(%none : !a) -> !a": a + b,
    "linalg.copy ins(%a : !a) outs(%x : !m) -> !m": a,
    "linalg.fill ins(%zero : f64) outs(%a : !a) -> !a": 0 * a,
    "linalg.transpose ins(%a : !a) outs(%none : !a) permutation = [1, 0]": a.T,
    "linalg.broadcast ins(%v : !v) outs(%none : !a) dimensions = [0]": x[[0] * 5],
}


@pytest.mark.parametrize("op", NAMED)
def test_a_named_op(op):
    first_row = "%v = tensor.extract_slice %x[0, 0] [1, %columns] [1, 1] : !m to !v"
    result_type = re.search(r"outs\(%\w+ : (!\w)", op)[1]
    result = run_checked(f"{first_row}\n%r = {op}\n", result_type)
    assert_close(result["result0"], NAMED[op], 1e-12)
    assert not result.stderr


PRODUCT = "%m = arith.mulf %p, %q : f64; %t = arith.addf %o, %m : f64"


@pytest.mark.parametrize(
    ("maps", "expected"),
    [
        ("i i,i j->i j", x + np.diag(a)[:, None] * x),
        ("2 j,i j->i j", x + a[2] * x),
        ("i j,j j->j i", x + (a * np.diag(x)).T),
    ],
)
def test_diagonals_and_slices(maps, expected):
    result = run_checked(generic(maps, ["%a: !a", "%x: !m"], "%x: !m", PRODUCT), "!m")
    assert_close(result["result0"], expected, 1e-12)
    assert not result.stderr


@pytest.mark.parametrize("is_filter_sparse", [True, False])
def test_a_convolution_visits_only_entries(is_filter_sparse):
    image = draw.dense(6, 6) if is_filter_sparse else draw.sparse("csr", 6, 6)
    taps = draw.sparse("csr", 3, 3) if is_filter_sparse else draw.dense(3, 3)
    types = ("!m", "!a") if is_filter_sparse else ("!a", "!m")
    program = main(
        f"(%x: {types[0]}, %w: {types[1]}, %y: !m) -> !m",
        f"%r = linalg.conv_2d ins(%x, %w : {', '.join(types)}) outs(%y : !m) -> !m\n%r",
    )
    result = check_gradients(program, [image, taps, np.zeros((4, 4))], [0, 1])
    windows = np.lib.stride_tricks.sliding_window_view(image.data, (3, 3))
    assert_close(result["result0"], np.einsum("ijkl,kl", windows, taps.data), 1e-12)
    assert not result.stderr


def test_an_absent_entry_annihilates_a_nan():
    op = generic("i j,i j->i j", ["%a: !a", "%x: !m"], "%none: !a", PRODUCT)
    program = main("(%a: !a, %x: !m) -> !a", SETUP + op + "%r")
    poisoned = np.where(A.mask, x, np.nan)
    result = run(program, [A, poisoned], wrt=[0, 1], cotangents=[np.ones((5, 5))])
    assert_close(result["result0"], a * x, 1e-12)
    assert_close(result["grad1"], a, 1e-12)


def test_sizes_that_differ_name_the_op():
    body = "%r = linalg.matvec ins(%a, %v : !a, !v) outs(%y : !v) -> !v\n%r"
    program = main("(%a: !a, %v: !v, %y: !v) -> !v", body)
    message = refusal(program, [A, np.ones(37), np.ones(5)])
    assert "'linalg.matvec' op has size" in message and "37" in message


@pytest.mark.parametrize("sizes", [(0, 3), (3, 0), (3, 4)])
def test_a_matrix_without_entries(sizes):
    op = generic("i j,i j->i j", ["%a: !a", "%a: !a"], "%none: !a", PRODUCT)
    body = f"""{SETUP}{op}
        %s = linalg.reduce {{ arith.maximumf }} ins(%r : !a) outs(%y : !v) dimensions = [1]
        %s"""
    empty = Tensor(np.zeros(sizes), "csr", np.zeros(sizes, bool))
    result = run(main("(%a: !a, %y: !v) -> !v", body), [empty, -np.ones(sizes[0])])
    assert result["result0"].tolist() == [0 if sizes[1] else -1] * sizes[0]


def save_coo(path, shape, coords, data):
    np.savez(path, format=b"coo", shape=shape, coords=np.array(coords), data=data)
    return Vast(path.read_bytes())


def test_cost_follows_the_entries(tmp_path):
    """A triangle count, plus a union, over 2^40 nodes."""
    n = 2**40
    graph = save_coo(
        tmp_path / "a.npz", (n, n), [[0, 0, 7], [7, n - 1, n - 1]], [2.0, 3.0, 5.0]
    )
    program = f"""
    !g = tensor<?x?xf64, {DCSR}>
    func.func @main(%a: !g, %total: tensor<f64>) -> tensor<f64> {{
      %twice = linalg.add ins(%a, %a : !g, !g) outs(%a : !g) -> !g
      %r = linalg.generic {{
          indexing_maps = [affine_map<(i, j, k) -> (i, j)>, affine_map<(i, j, k) -> (j, k)>,
                           affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> ()>],
          iterator_types = ["reduction", "reduction", "reduction"]}}
          ins(%a, %a, %twice : !g, !g, !g) outs(%total : tensor<f64>) {{
      ^bb0(%p: f64, %q: f64, %s: f64, %o: f64):
        %pq = arith.mulf %p, %q : f64
        %t = math.fma %pq, %s, %o : f64
        linalg.yield %t : f64
      }} -> tensor<f64>
      return %r : tensor<f64>
    }}"""
    assert run(program, [graph, 1], "--memory-limit=8M", wrt=[0])["result0"] == 61


def test_a_sampled_product_as_torch_mlir_writes_it(tmp_path):
    """The dense product and the dense result would each take 80 GB."""
    n = 10**5
    mask = save_coo(tmp_path / "a.npz", (n, n), [[0, n - 1], [5, 6]], [2.0, 3.0])
    op = generic(
        "i j,i j->i j",
        ["%a: !a", "%xy: !m"],
        "%empty: !m",
        "%t = arith.mulf %p, %q : f64",
    )
    body = f"""{SETUP}
        %empty = tensor.empty(%rows, %columns) : !m
        %zeros = linalg.fill ins(%zero : f64) outs(%empty : !m) -> !m
        %xy = linalg.matmul ins(%x, %y : !m, !m) outs(%zeros : !m) -> !m
        {op}
        %sparse = tensor.cast %r : !m to !a
        %values = sgrad.values %sparse : (!a) -> !v
        %values"""
    result = run(
        main("(%a: !a, %x: !m, %y: !m) -> !v", body),
        [mask, np.ones((n, 2)), np.ones((2, n))],
        "--memory-limit=64M",
        wrt=[1],
        cotangents=[np.ones(2)],
    )
    assert result["result0"].tolist() == [4, 6]
    assert result["grad1"][[0, 1, -1], 0].tolist() == [2, 0, 3]


def test_other_reductions_say_that_they_are_dense_work():
    op = generic("i j->i", ["%a: !a"], "%y: !v", "%t = arith.subf %p, %o : f64")
    result = attempt(main("(%a: !a, %y: !v) -> !v", op + "%r"), [A, np.zeros(5)])
    assert "works on a dense copy of a sparse tensor, because" in result.stderr
    assert_close(result["result0"], a @ [1, -1, 1, -1, 1], 1e-12)
