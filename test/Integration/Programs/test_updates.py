"""Updates in place give the values of whole-tensor ops, and cost what they change."""

import numpy as np
import pytest
from harness import Draw, assert_close, refusal, run
from programs import check_gradients, devices, main


def add(table, rows, updates):
    result = table.copy()
    np.add.at(result, rows, updates)
    return result


def most(table, rows, updates):
    result = table.copy()
    np.maximum.at(result, rows, updates)
    return result


def loop(body, start="%t"):
    """Runs `body`, from %h to %next, twice."""
    return f"""%r = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = {start}) -> !m {{
        {body}
        scf.yield %next : !m
    }}"""


def twice(step):
    return lambda t, k, u: step(step(t, k, u), k, u)


SCATTER = "sgrad.scatter_add {}, %k, {} : (!m, !k, !m) -> !m"
ZERO_SCATTER = f"""%z = sgrad.zeros_like %t : (!m) -> !m
    %s = {SCATTER.format("%z", "%u")}"""
UPDATES = {
    "once": (f"%r = {SCATTER.format('%t', '%u')}", add),
    "in a loop": (loop(f"%next = {SCATTER.format('%h', '%u')}"), twice(add)),
    "the old table is read afterwards": (
        f"""%new = {SCATTER.format("%t", "%u")}
        %r = sgrad.mul %new, %t : (!m, !m) -> !m""",
        lambda t, k, u: add(t, k, u) * t,
    ),
    "the old rows are read afterwards": (
        loop(f"""%new = {SCATTER.format("%h", "%u")}
        %old = sgrad.gather %h, %k : (!m, !k) -> !m
        %next = {SCATTER.format("%new", "%old")}"""),
        twice(lambda t, k, u: add(add(t, k, u), k, t[k])),
    ),
    "a loop reads its initial value": (
        loop(f"""%old = sgrad.gather %t, %k : (!m, !k) -> !m
        %next = {SCATTER.format("%h", "%old")}"""),
        lambda t, k, u: add(t, k, 2 * t[k]),
    ),
    "two updates of one table": (
        loop(f"""%a = {SCATTER.format("%h", "%u")}
        %v = sgrad.sin %u : (!m) -> !m
        %b = {SCATTER.format("%h", "%v")}
        %next = sgrad.mul %a, %b : (!m, !m) -> !m"""),
        twice(lambda t, k, u: add(t, k, u) * add(t, k, np.sin(u))),
    ),
    "a maximum": (
        loop(
            '%next = sgrad.scatter_reduce %h, %k, %u {kind = "max"} : (!m, !k, !m) -> !m'
        ),
        most,
    ),
    "a function of the sums": (
        loop(f"""{ZERO_SCATTER}
        %f = sgrad.tanh %s : (!m) -> !m
        %next = sgrad.sub %h, %f : (!m, !m) -> !m"""),
        twice(lambda t, k, u: t - np.tanh(add(0 * t, k, u))),
    ),
    "a function that is not zero at zero": (
        loop(f"""{ZERO_SCATTER}
        %f = sgrad.exp %s : (!m) -> !m
        %next = sgrad.sub %h, %f : (!m, !m) -> !m"""),
        twice(lambda t, k, u: t - np.exp(add(0 * t, k, u))),
    ),
    "scaled by their norm": (
        f"""{ZERO_SCATTER}
        %q = sgrad.square %s : (!m) -> !m
        %n = sgrad.sum %q : (!m) -> !s
        %e = sgrad.log1p %n : (!s) -> !s
        %f = sgrad.mul %s, %e : (!m, !s) -> !m
        %r = sgrad.sub %t, %f : (!m, !m) -> !m""",
        lambda t, k, u: t - (s := add(0 * t, k, u)) * np.log1p(np.sum(s * s)),
    ),
    "in one branch": (
        loop(f"""%first = arith.cmpi eq, %i, %c0 : index
        %next = scf.if %first -> !m {{
          %new = {SCATTER.format("%h", "%u")}
          scf.yield %new : !m
        }} else {{
          scf.yield %h : !m
        }}"""),
        add,
    ),
    "of a strided slice": (
        f"""%n = tensor.dim %t, %c0 : !m
        %wide = sgrad.concat %t, %t {{dim = 1}} : (!m, !m) -> !m
        %w = tensor.dim %t, %c1 : !m
        %part = tensor.extract_slice %wide[0, 1] [%n, %w] [1, 1] : !m to !m
        {loop("%next = " + SCATTER.format("%h", "%u"), "%part").replace("%r =", "%new =")}
        %r = sgrad.mul %new, %part : (!m, !m) -> !m""",
        lambda t, k, u: add(p := np.roll(t, -1, 1), k, 2 * u) * p,
    ),
}


def write_update(name):
    signature = "(%t: !m {sgrad.donate}, %k: !k, %u: !m) -> !m"
    return main(signature, UPDATES[name][0] + "\n%r")


def draw_update(size, count):
    draw = Draw(size)
    rows = draw.indices(size, count).data
    rows[1::3] = rows[:1]
    return [draw.dense(size, 3).data, rows, draw.dense(count, 3).data]


@devices
@pytest.mark.parametrize("name", UPDATES)
def test_an_update(name, cuda):
    # The second has too many rows to renumber. A second call sees the same table.
    for size, count in (40, 7), (5, 7), (4, 0):
        inputs = draw_update(size, count)
        done = run(write_update(name), inputs, "--benchmark=2", cuda=cuda)
        assert_close(done["result0"], UPDATES[name][1](*inputs), 1e-12)


@pytest.mark.parametrize("name", [name for name in UPDATES if name != "a maximum"])
def test_the_gradient_of_an_update(name):
    check_gradients(write_update(name), draw_update(12, 4), [0, 2])


STEP = """
func.func private @loss(%t: !m, %k: !k, %j: tensor<?xi32>) -> !s {
  %a = sgrad.gather %t, %k : (!m, !k) -> !m
  %b = sgrad.gather %t, %j : (!m, tensor<?xi32>) -> !m
  %p = sgrad.mul %a, %b : (!m, !m) -> !m
  %s = sgrad.sum %p : (!m) -> !s
  return %s : !s
}"""
DESCENT = main(
    "(%t: !m, %k: !k, %j: tensor<?xi32>, %rate: !s, %steps: index) -> !m",
    """%r = scf.for %i = %c0 to %steps step %c1 iter_args(%h = %t) -> !m {
      %l, %g = sgrad.value_and_grad @loss(%h, %k, %j) {wrt = array<i64: 0>}
          : (!m, !k, tensor<?xi32>) -> (!s, !m)
      %d = sgrad.mul %g, %rate : (!m, !s) -> !m
      %next = sgrad.sub %h, %d : (!m, !m) -> !m
      scf.yield %next : !m
    }
    %r""",
    STEP,
)


@devices
@pytest.mark.parametrize("rate", [0.1, np.inf])
def test_gradient_descent_on_a_table(rate, cuda):
    table = Draw(0).dense(50, 4).data
    k, j = np.array([3, 9, 3, 40]), np.array([9, 0, 7, 40], np.int32)
    done = run(DESCENT, [table, k, j, np.array(rate), 3], cuda=cuda)
    with np.errstate(invalid="ignore"):
        for _ in range(3):
            table = table - rate * add(
                add(np.zeros_like(table), k, table[j]), j, table[k]
            )
    assert_close(done["result0"], table, 1e-12)


def count_allocated(done):
    """The bytes of all the allocations that a profile lists."""
    lines = done.stdout.partition("allocated bytes")[2].splitlines()[1:]
    return sum(int(line.split()[2]) for line in lines)


def test_a_step_allocates_no_table():
    table, k = np.ones((20_000, 16)), np.arange(8)
    inputs = [table, k, k.astype(np.int32), np.array(0.1), 50]
    # The loop starts with a copy.
    assert 1 <= count_allocated(run(DESCENT, inputs, "--profile")) / table.nbytes < 2


@devices
@pytest.mark.parametrize("half", ["f16", "bf16"])
def test_a_half_table_is_not_converted(half, cuda):
    def narrow(program):
        return program.replace("f64", half)

    table, k = np.ones((20_000, 16), np.float32), np.arange(8)
    expected = table.copy()
    for program, others, factor in (
        (DESCENT, [k, k.astype(np.int32), np.array(0.25, np.float32), 5], 2**-5),
        (write_update("in a loop"), [k, table[:8]], 3),
    ):
        done = run(narrow(program), [table, *others], "--profile", cuda=cuda)
        expected[:8] = factor
        np.testing.assert_array_equal(done["result0"], expected)
        assert count_allocated(done) < table.nbytes


def test_a_bad_index_is_refused():
    inputs = [np.ones((40, 3)), np.array([1, 40]), np.ones((2, 3))]
    assert "index 40 is outside [0, 40)" in refusal(write_update("once"), inputs)


# Each reads row %i of %x as %row.
READS = {
    "extract_slice": "%row = tensor.extract_slice %x[%i, 0] [%c1, %w] [1, 1] : !m to !m",
    "slice": "%row = sgrad.slice %x, %i, %j : (!m, index, index) -> !m",
    "gather": """%k = arith.index_cast %i : index to i64
        %ks = tensor.from_elements %k : tensor<1xi64>
        %one = sgrad.gather %x, %ks : (!m, tensor<1xi64>) -> tensor<1x?xf64>
        %row = tensor.cast %one : tensor<1x?xf64> to !m""",
    "in a branch": """%inside = arith.cmpi slt, %i, %n : index
        %row = scf.if %inside -> !m {
          %part = sgrad.slice %x, %i, %j : (!m, index, index) -> !m
          scf.yield %part : !m
        } else {
          %part = sgrad.slice %x, %c0, %c1 : (!m, index, index) -> !m
          scf.yield %part : !m
        }""",
    "by elements": """%e = tensor.empty(%c1, %w) : !m
        %row = scf.for %c = %c0 to %w step %c1 iter_args(%part = %e) -> !m {
          %element = tensor.extract %x[%i, %c] : !m
          %more = tensor.insert %element into %part[%c0, %c] : !m
          scf.yield %more : !m
        }""",
}


def write_reader(name):
    return main(
        "(%x: !m) -> !s",
        f"""%n = tensor.dim %x, %c0 : !m
        %w = tensor.dim %x, %c1 : !m
        %zero = arith.constant dense<0.0> : !s
        %r = scf.for %i = %c0 to %n step %c1 iter_args(%total = %zero) -> !s {{
          %j = arith.addi %i, %c1 : index
          {READS[name]}
          %f = sgrad.sin %row : (!m) -> !m
          %s = sgrad.sum %f : (!m) -> !s
          %next = sgrad.add %total, %s : (!s, !s) -> !s
          scf.yield %next : !s
        }}
        %r""",
    )


@devices
@pytest.mark.parametrize("name", READS)
def test_the_gradient_of_pieces(name, cuda):
    x = Draw(0).dense(9, 3).data
    assert_close(
        run(write_reader(name), [x], wrt=[0], cuda=cuda)["grad0"], np.cos(x), 1e-13
    )


@pytest.mark.parametrize("name", READS)
def test_the_gradient_of_pieces_is_linear(name):
    def measure(rows):
        done = run(write_reader(name), [np.ones((rows, 8))], "--profile", wrt=[0])
        return count_allocated(done)

    assert measure(1000) < 12 * measure(100)


SLICE = """%r = sgrad.slice %a, %begin, %end {{dim = {}, step = {}}} : (!x, index, index) -> !x
    %r"""


@devices
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize("density", [0.3, 0.002])
def test_a_sparse_slice(layout, density, cuda):
    a = Draw(0).sparse(layout, 30, 40, density=density)
    for dim, begin, end, step in (0, 4, 30, 3), (1, 0, 17, 1), (0, 30, 30, 1):
        program = main(
            "(%a: !x, %begin: index, %end: index) -> !x", SLICE.format(dim, step)
        )
        done = run(program.replace("!x", a.type(True)), [a, begin, end], cuda=cuda)
        kept = range(begin, end, step)
        np.testing.assert_array_equal(done["result0"], a.data.take(kept, dim))
        np.testing.assert_array_equal(
            done.outputs["result0"].mask, a.mask.take(kept, dim)
        )
