"""Forks, signals, exit and memory, each in an interpreter of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = '''
import multiprocessing, os, signal, threading, time
import numpy as np, scipy.sparse as sp, sparsegrad

TEXT = """
#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!m = tensor<?x?xf32>
func.func @relu(%x: !m) -> !m {
  %y = sgrad.relu %x : (!m) -> !m
  return %y : !m
}
func.func @dense(%x: !m) -> !m {
  %y = sgrad.matmul %x, %x : (!m, !m) -> !m
  return %y : !m
}
func.func @sparse(%a: tensor<?x?xf32, #CSR>, %x: !m) -> !m {
  %y = sgrad.matmul %a, %x : (tensor<?x?xf32, #CSR>, !m) -> !m
  return %y : !m
}"""
SMALL = "func.func @f(%x: f32) -> f32 { return %x : f32 }"
square = np.ones((400, 400), np.float32)
tall = np.ones((200_000, 16), np.float32)
identity = sp.identity(len(tall), np.float32, "csr")
fork = multiprocessing.get_context("fork")

def work(_=None):
    assert (module.relu(-tall) == 0).all()
    assert (module.dense(square) == 400).all()
    assert (module.sparse(identity, tall) == 1).all()
    assert sparsegrad.compile(SMALL).f(2) == 2
    return 1

def repeat_in_background(action):
    def repeat():
        while True:
            action()
    threading.Thread(target=repeat, daemon=True).start()

def resident_megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
'''


def run(code, timeout=240, before=""):
    process = subprocess.Popen(
        [sys.executable, "-c", before + PRELUDE + textwrap.dedent(code)],
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        errors = process.communicate(timeout=timeout)[1]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, 9)
        raise
    assert process.returncode == 0, errors


@pytest.mark.parametrize("threads", [0, 1, 2])
def test_a_pool_of_forked_workers(threads):
    run(f"""
        module = sparsegrad.compile(TEXT, threads={threads})
        work()
        with fork.Pool(2) as pool:
            assert pool.map(work, range(2)) == [1, 1]
        work()""")


@pytest.mark.parametrize("parent", ["libgomp", "torch"])
def test_a_first_import_after_a_fork(parent):
    start_threads = {
        "libgomp": """
            gomp = ctypes.CDLL("libgomp.so.1")
            gomp.GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)""",
        "torch": """
            import torch
            torch.ones(1 << 20).exp()""",
    }
    before = f"""
            import ctypes, os{start_threads[parent]}
            assert len(os.listdir("/proc/self/task")) > 1
            # The kernel's account of the child has this name before the flags.
            ctypes.CDLL(None).prctl(15, b"a) b 0\\n0")
            if os.fork():
                os._exit(os.wait()[1] != 0)"""
    code = "module = sparsegrad.compile(TEXT, threads=2); work()"
    run(code, before=textwrap.dedent(before))


def test_data_loader_workers():
    run("""
        import torch
        module = sparsegrad.compile(TEXT, threads=2)
        work()
        def collate(_):
            x = torch.ones(400, 400, requires_grad=True)
            module.dense(x).sum().backward()
            return work() * x.grad.mean().item()
        loader = torch.utils.data.DataLoader(
            range(2), num_workers=2, collate_fn=collate, multiprocessing_context=fork)
        assert list(loader) == [800, 800]""")


def test_a_fork_while_other_threads_hold_locks():
    run("""
        module = sparsegrad.compile(TEXT)
        graph = None
        def plan():
            global graph
            graph = sparsegrad.Pattern(identity).with_values(identity.data)
            module.sparse(graph, tall)
        def child():
            assert (module.sparse(graph, tall) == 1).all() and work()
        plan()
        repeat_in_background(plan)
        repeat_in_background(lambda: module.dense(square))
        repeat_in_background(lambda: sparsegrad.compile(SMALL))
        for _ in range(15):
            process = fork.Process(target=child)
            process.start()
            process.join()
            assert process.exitcode == 0""")


@pytest.mark.parametrize(
    "action",
    [
        "module.relu(square)",
        "module.dense(square)",
        "module.sparse(identity, tall)",
        "sparsegrad.compile(TEXT)",
    ],
)
def test_exit_while_a_daemon_thread_works(action):
    run(f"""
        module = sparsegrad.compile(TEXT)
        for _ in range(2):
            repeat_in_background(lambda: {action})
        time.sleep(0.3)""")


ENDLESS = """
!m = tensor<?x?xf32>
func.func @tensors(%x: !m, %n: index) -> !m {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%h = %x) -> !m {
    %y = sgrad.neg %h : (!m) -> !m
    scf.yield %y : !m
  }
  return %r : !m
}
func.func @scalars(%n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f64
  %one = arith.constant 1.0 : f64
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> f64 {
    %next = arith.addf %sum, %one : f64
    scf.yield %next : f64
  }
  return %r : f64
}
func.func @halve(%x: f64) -> f64 {
  %one = arith.constant 1.0 : f64
  %half = arith.constant 0.5 : f64
  %r = scf.while (%y = %x) : (f64) -> f64 {
    %large = arith.cmpf ogt, %y, %one : f64
    scf.condition(%large) %y : f64
  } do {
  ^bb0(%y: f64):
    %next = arith.mulf %y, %half : f64
    scf.yield %next : f64
  }
  return %r : f64
}
func.func @leaves(%depth: i64) -> i64 {
  %one = arith.constant 1 : i64
  %isLeaf = arith.cmpi slt, %depth, %one : i64
  %r = scf.if %isLeaf -> i64 {
    scf.yield %one : i64
  } else {
    %less = arith.subi %depth, %one : i64
    %a = func.call @leaves(%less) : (i64) -> i64
    %b = func.call @leaves(%less) : (i64) -> i64
    %sum = arith.addi %a, %b : i64
    scf.yield %sum : i64
  }
  return %r : i64
}"""


@pytest.mark.parametrize("optimize", [True, False])
def test_ctrl_c_ends_a_call_and_frees_its_memory(optimize):
    run(f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # The limit has room for one call, but not for what three would leak.
        module = sparsegrad.compile(
            {ENDLESS!r}, optimize={optimize}, memory_limit=7 * tall.nbytes // 2)
        calls = 4 * [lambda: module.tensors(tall, 2**60)] + [
            lambda: module.scalars(2**60),
            lambda: module.halve(np.inf),
            lambda: module.leaves(60),
        ]
        for call in calls:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                call()
                raise AssertionError("it ended by itself")
            except KeyboardInterrupt:
                pass
        assert (module.tensors(tall, 3) == -1).all()
        assert (module.scalars(10_000), module.halve(6), module.leaves(4)) == (10_000, 0.75, 16)
        """)


def test_a_handler_that_returns_lets_the_call_go_on():
    run(f"""
        module = sparsegrad.compile({ENDLESS!r})
        seen = []
        def handle(*_):
            seen.append(module.scalars(3))
            if len(seen) == 3:
                raise TimeoutError
            signal.setitimer(signal.ITIMER_REAL, 0.05)
        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            module.halve(np.inf)
        except TimeoutError:
            pass
        assert seen == [3, 3, 3]""")


@pytest.mark.parametrize("limit", [0, 1 << 30])
def test_modules_share_freed_memory(limit):
    run(f"""
        x = np.ones((5000, 5000), np.float32)
        modules = [sparsegrad.compile(TEXT, memory_limit={limit}) for _ in range(6)]
        before = resident_megabytes()
        for module in modules:
            module.relu(x)
        assert resident_megabytes() - before < 200
        del module, modules
        assert resident_megabytes() - before < 50""")
