import shutil
import sys

import pytest
from support import ROOT, VERSION, run


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("with blank") / "examples"
    return shutil.copytree(ROOT / "examples/embedding", folder)


@pytest.fixture(scope="session")
def wheel():
    """For this interpreter. The same build leaves the one for the stable ABI."""
    run("make", "wheel", cwd=ROOT, env={"PYTHON": sys.executable})
    tag = "cp{}{}".format(*sys.version_info)
    (path,) = ROOT.glob(f"dist/sparsegrad-{VERSION}-{tag}-{tag}-*.whl")
    return path


@pytest.fixture(scope="session")
def stable_wheel(wheel):
    (path,) = ROOT.glob(f"dist/abi3/sparsegrad-{VERSION}-cp312-abi3-*.whl")
    return path
