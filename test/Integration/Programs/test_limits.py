"""What lies within docs/reference/limits.md works, and what lies beyond is refused by name."""

import numpy as np
from harness import (
    Draw,
    assert_close,
    refusal,
    run,
)
from programs import VOXELS, devices, main

draw = Draw(1)


def test_endless_recursion_is_an_error():
    program = main("(%x: !v) -> !v", "%r = call @main(%x) : (!v) -> !v\n%r")
    assert "nested more than 1000 deep" in refusal(program, [np.ones(1)])


def test_the_memory_limit_covers_a_tape_of_scalars():
    body = """
        %r = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> f64 {
          %z = math.sin %y : f64
          scf.yield %z : f64
        }
        %r"""
    program = main("(%x: f64, %n: index) -> f64", body)
    assert "out of memory" in refusal(program, [1, 10**7], "--memory-limit=1M", wrt=[0])


def nest(depth, innermost):
    """Defines %r0 by `innermost`, which defines %r, inside `depth` branches."""
    opening = "".join(f"%r{i} = scf.if %go -> f64 {{\n" for i in range(depth))
    results = ["%r", *(f"%r{i}" for i in range(depth - 1, 0, -1))]
    closing = "".join(
        f"scf.yield {r} : f64 }} else {{ scf.yield %x : f64 }}\n" for r in results
    )
    return f"{opening}{innermost}\n{closing}"


SQUARE = "%r = arith.mulf %x, %x : f64"


def test_deep_nesting():
    def program(depth):
        return main("(%x: f64, %go: i1) -> f64", nest(depth, SQUARE) + "%r0")

    assert run(program(4900), [3, 1], "-O0")["result0"] == 9
    assert "brackets are nested more than 5000 deep" in refusal(program(50_000), [3, 1])


def test_brackets_in_strings_and_comments_do_not_nest():
    brackets = "{" * 6000
    body = f"""
        // {brackets}
        sgrad.print %x {{format = "\\"{brackets}"}} : (f64) -> ()
        %x"""
    assert brackets in run(main("(%x: f64) -> f64", body), [3]).stdout


def test_nesting_that_inlining_adds_up():
    call = "%r = func.call @inner(%x, %go) : (f64, i1) -> f64"
    inner = f"""
    func.func private @inner(%x: f64, %go: i1) -> f64 {{
      {nest(3000, SQUARE)} return %r0 : f64
    }}"""
    program = main("(%x: f64, %go: i1) -> f64", nest(3000, call) + "%r0", inner)
    assert "ops are nested more than 5000 deep" in refusal(program, [3, 1])


def test_calls_that_double_forty_times():
    def function(level, body):
        return f"func.func private @f{level}(%x: f64) -> f64 {{ {body}\n return %r : f64 }}\n"

    def call(result, level, x):
        return f"{result} = func.call @f{level}({x}) : (f64) -> f64\n"

    helpers = function(0, SQUARE) + "".join(
        function(i + 1, call("%y", i, "%x") + call("%r", i, "%y")) for i in range(40)
    )
    program = main("(%x: f64) -> f64", call("%r", 40, "%x") + "%r", helpers)
    assert "has more than 1048576 ops" in refusal(program, [1])


def test_a_mask_sinks_through_a_long_chain():
    count, size = 3001, 10**5
    body = f"%y0 = sgrad.matmul %u, %v : (tensor<{size}x1xf64>, tensor<1x{size}xf64>) -> !m\n"
    body += "".join(f"%y{i + 1} = sgrad.neg %y{i} : (!m) -> !m\n" for i in range(count))
    body += f"""
        %n = arith.constant {size} : index
        %k = arith.constant dense<[[5], [7]]> : tensor<2x1xi64>
        %one = arith.constant dense<1.0> : tensor<1xf64>
        %a = sgrad.create_coo %k, %one, %n, %n : (tensor<2x1xi64>, tensor<1xf64>, index, index) -> !a
        %masked = sgrad.mask_as %y{count}, %a : (!m, !a) -> !a
        %r = sgrad.values %masked : (!a) -> !v
        %r"""
    u = np.arange(float(size))
    program = main(f"(%u: tensor<{size}x1xf64>, %v: tensor<1x{size}xf64>) -> !v", body)
    assert run(program, [u[:, None], u[None]], "--memory-limit=16M")["result0"] == [-35]


def save_shifted(path, x, shift):
    """`x` in the far corner of a tensor that is larger by `shift`."""
    shift = np.array(shift)
    coords = (np.argwhere(x.mask) + shift).T[:, ::-1]
    shape = [*(x.mask.shape + shift), *x.data.shape[x.mask.ndim :]]
    np.savez(path, format=b"coo", shape=shape, coords=coords, data=x.data[x.mask][::-1])
    return path


def compare_shifted(program, inputs, shift, tmp_path, cuda):
    """The program gives indices and a scalar that depends on all its values."""
    runs = []
    for by in (np.zeros_like(shift), shift):
        files = [
            save_shifted(tmp_path / f"{i}.npz", x, by) if x.layout else x
            for i, x in enumerate(inputs)
        ]
        runs.append(run(program, files, "--memory-limit=8M", wrt=[0], cuda=cuda))
    narrow, wide = runs
    assert narrow["result0"].size > 0 and narrow["grad0"].any()
    assert (wide["result0"] - narrow["result0"] == np.array(shift)[:, None]).all()
    for name in ("result1", "grad0"):
        assert_close(wide[name], narrow[name], 1e-13, name)


@devices
def test_coordinates_beyond_32_bits(tmp_path, cuda):
    # Two such coordinates do not fit one sort key either.
    body = """
        %scaled = sgrad.mul %a, %t : (!c, !s) -> !c
        %transposed = sgrad.transpose %scaled : (!c) -> !c
        %sum = sgrad.add %transposed, %b : (!c, !c) -> !c
        %product = sgrad.matmul %sum, %scaled : (!c, !c) -> !c
        %common = sgrad.mul %product, %sum : (!c, !c) -> !c
        %columns = sgrad.convert %common : (!c) -> tensor<?x?xf64, #CSC>
        %masked = sgrad.mask_as %columns, %b : (tensor<?x?xf64, #CSC>, !c) -> !c
        %where = sgrad.indices %common : (!c) -> tensor<2x?xi64>
        %total = sgrad.sum %masked : (!c) -> !s
        %where, %total"""
    program = main(
        "(%t: !s, %a: !c, %b: !c) -> (tensor<2x?xi64>, !s)",
        body,
        "!c = tensor<?x?xf64, #COO>",
    )
    inputs = [draw.dense(), draw.sparse("coo", 9, 9), draw.sparse("coo", 9, 9)]
    compare_shifted(program, inputs, [2**40, 2**40], tmp_path, cuda)


CONVOLUTIONS = """
    %y, %same = sgrad.sparse_conv3d %x, %w {subm = true} : (!grid, !w) -> (!grid, !sgrad.rulebook)
    %z, %grown = sgrad.sparse_conv3d %y, %w {padding = array<i64: 1>} : (!grid, !w) -> (!grid, !sgrad.rulebook)
    %back = sgrad.sparse_conv_transpose3d %z, %w, %grown : (!grid, !w, !sgrad.rulebook) -> !grid
    %where = sgrad.indices %z : (!grid) -> tensor<4x?xi64>
    %total = sgrad.sum %back : (!grid) -> !s
    %where, %total"""


@devices
def test_grids_up_to_62_bits(tmp_path, cuda):
    program = main(
        "(%w: !w, %x: !grid) -> (tensor<4x?xi64>, !s)",
        CONVOLUTIONS,
        VOXELS + "!grid = tensor<?x?x?x?x2xf64, #V>\n!w = tensor<3x3x3x2x2xf64>",
    )
    w, x = draw.dense(3, 3, 3, 2, 2), draw.sparse("coo", 2, 5, 5, 5, block=(2,))
    # Off the near faces, where only the smaller grid would have an edge.
    x.mask[:, 0] = x.mask[:, :, 0] = x.mask[:, :, :, 0] = False
    compare_shifted(program, [w, x], [0, 2**33, 2**13, 2**13], tmp_path, cuda)
    huge = save_shifted(tmp_path / "huge.npz", x, [0, 2**21, 2**21, 2**21])
    assert "at most 2^62 cells" in refusal(program, [w, huge], cuda=cuda)


@devices
def test_a_pattern_of_2_to_31_entries_is_refused(cuda):
    body = """
        %n = arith.constant 65536 : index
        %zero = arith.constant 0 : i64
        %rows = tensor.splat %zero[%n] : !k
        %r = sgrad.gather %a, %rows {dim = 0} : (!a, !k) -> !a
        %r"""
    row = draw.sparse("csr", 1, 2**15, density=1)
    assert (
        "a pattern holds at most 2147483647 entries, but this has 2147483648"
        in refusal(main("(%a: !a) -> !a", body), [row], "--memory-limit=8M", cuda=cuda)
    )


@devices
def test_a_product_of_2_to_31_columns_is_refused(tmp_path, cuda):
    body = """
        %t = sgrad.transpose %a : (!a) -> !a
        %r = sgrad.matmul %t, %x : (!a, !m) -> !m
        %r"""
    a = save_shifted(
        tmp_path / "a.npz", draw.sparse("csr", 2, 2, density=1), [0, 2**31]
    )
    message = refusal(
        main("(%a: !a, %x: !m) -> !m", body), [a, np.ones((2, 1))], cuda=cuda
    )
    assert "a sparse product takes at most 2147483647 columns" in message
