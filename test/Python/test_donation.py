"""A call overwrites only what its caller has donated."""

import numpy as np
import pytest
import sparsegrad
import torch
from sparsegrad import donate

PROGRAM = """
!m = tensor<?x?xf32>
!k = tensor<?xi64>
func.func @add(%t: !m {sgrad.donate}, %k: !k, %u: !m) -> !m {
  %r = sgrad.scatter_add %t, %k, %u : (!m, !k, !m) -> !m
  return %r : !m
}
func.func @flipped(%x: !m {sgrad.donate}, %y: !m) -> !m {
  %z = sgrad.transpose %y {perm = array<i64: 1, 0>} : (!m) -> !m
  %r = sgrad.add %x, %z : (!m, !m) -> !m
  return %r : !m
}
func.func @both(%t: !m {sgrad.donate}, %k: !k, %u: !m) -> (!m, !m, !m) {
  %r = func.call @add(%t, %k, %u) : (!m, !k, !m) -> !m
  return %r, %t, %r : !m, !m, !m
}
"""
ROWS, ONES = np.array([2, 7, 2]), np.ones((3, 4), np.float32)
ADDED = np.bincount(ROWS, minlength=10)[:, None] * ONES[0]


@pytest.fixture(scope="module", params=[True, False], ids=["optimised", "O0"])
def updates(request):
    return sparsegrad.compile(PROGRAM, optimize=request.param)


@pytest.fixture(scope="module")
def add():
    return sparsegrad.compile(PROGRAM).add


def make_table():
    return np.arange(40, dtype=np.float32).reshape(10, 4)


def test_a_donated_array_comes_back(add):
    table = make_table()
    assert add(donate(table), ROWS, ONES) is table
    assert (table == make_table() + ADDED).all()


def test_any_other_stays_as_it_is(updates):
    table = make_table()
    assert (updates.add(table, ROWS, ONES) == make_table() + ADDED).all()
    assert (table == make_table()).all()


def test_an_array_that_cannot_be_written_in_place_is_copied(add):
    frozen = make_table()
    frozen.flags.writeable = False
    for table in frozen, np.asfortranarray(make_table()), make_table().astype(float):
        assert (add(donate(table), ROWS, ONES) == make_table() + ADDED).all()
        assert (table == make_table()).all()


def test_so_is_one_that_another_argument_overlaps(updates):
    x = make_table()[:4]
    assert (updates.flipped(donate(x), x) == x + x.T).all()
    assert (x == make_table()[:4]).all()


def test_results_share_no_storage(updates):
    new, old, again = updates.both(donate(make_table()), ROWS, ONES)
    assert (old == make_table()).all() and (new == old + ADDED).all()
    assert (again == new).all() and not np.shares_memory(again, new)


def test_a_parameter_must_be_marked(add):
    with pytest.raises(sparsegrad.Error, match=r"argument 2 is donated.*sgrad\.donate"):
        add(make_table(), ROWS, donate(ONES.copy()))


def test_a_parameter_of_pytorch_is_updated_in_place(add):
    table = torch.nn.Parameter(torch.from_numpy(make_table()))
    loss = table.square().sum()
    with torch.no_grad():
        result = add(donate(table), ROWS, ONES)
    assert result.data_ptr() == table.data_ptr()
    assert (result.numpy() == make_table() + ADDED).all()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_call_that_autograd_records_overwrites_nothing(add):
    table = torch.from_numpy(make_table()).requires_grad_()
    add(donate(table), ROWS, ONES).square().sum().backward()
    assert (table.detach().numpy() == make_table()).all()
    assert (table.grad.numpy() == 2 * (make_table() + ADDED)).all()


def test_a_donation_inside_a_compiled_model(add):
    def model(table, rows, updates):
        return add(donate(table + 1), rows, updates) * 2

    arguments = map(torch.tensor, (make_table(), ROWS, ONES))
    result = torch.compile(model, backend="aot_eager")(*arguments)
    assert (result.numpy() == 2 * (make_table() + 1 + ADDED)).all()
