import pytest
from harness import BATCHES


@pytest.fixture(scope="session", autouse=True)
def batches():
    yield
    for batch in BATCHES.values():
        batch.close()
