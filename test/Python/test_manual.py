import re
from pathlib import Path

import pytest


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    "name", ["in-place.md", "python.md", "pytorch.md", "spconv.md"]
)
def test_the_code_blocks_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = Path(__file__).parents[2] / "docs" / name
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    names = {}
    for block in blocks:
        for package in re.findall(r"^(?:import|from) (torch\w*)", block, re.MULTILINE):
            pytest.importorskip(package)
        exec(block, names)
