import re
from pathlib import Path

import pytest


@pytest.mark.filterwarnings("ignore:Sparse")
def test_the_code_blocks_run():
    page = Path(__file__).parents[2] / "docs/python.md"
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    names = {}
    for block in blocks:
        if "import torch" in block:
            pytest.importorskip("torch")
        exec(block, names)
