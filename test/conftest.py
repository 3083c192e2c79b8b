import os
import random
import tempfile

import pytest


def pytest_addoption(parser):
    parser.addoption("--device", help="where PyTorch makes the tests' tensors")


def pytest_runtest_setup(item):
    is_on_cpu = item.config.getoption("device") in (None, "cpu")
    if item.get_closest_marker("cpu_only") and not is_on_cpu:
        pytest.skip("it needs its tensors in host memory")


def pytest_collection(session):
    """Before the tests are imported, since some make tensors then."""
    if device := session.config.getoption("device"):
        import torch

        torch.set_default_device(device)


def pytest_collection_modifyitems(config, items):
    """SGRAD_SHARE keeps the first case of each test, and that share of the others."""
    share = float(os.environ.get("SGRAD_SHARE", 1))
    seen, kept, left = set(), [], []
    for item in items:
        test = item.nodeid.partition("[")[0]
        is_drawn = random.Random(item.nodeid).random() < share
        (kept if is_drawn or test not in seen else left).append(item)
        seen.add(test)
    config.hook.pytest_deselected(items=left)
    items[:] = kept


def pytest_configure(config):
    """Keeps the tests, and the processes that they start, out of the user's cache."""
    folder = tempfile.TemporaryDirectory(prefix="sparsegrad-cache-")
    config.add_cleanup(folder.cleanup)
    os.environ["SPARSEGRAD_CACHE_DIR"] = folder.name
