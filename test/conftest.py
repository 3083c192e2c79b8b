import os
import tempfile


def pytest_configure(config):
    """Keeps the tests, and the processes that they start, out of the user's cache."""
    folder = tempfile.TemporaryDirectory(prefix="sparsegrad-cache-")
    config.add_cleanup(folder.cleanup)
    os.environ["SPARSEGRAD_CACHE_DIR"] = folder.name
