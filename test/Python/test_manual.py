import re
from importlib.util import find_spec
from pathlib import Path

import pytest

GUIDE = Path(__file__).parents[2] / "docs/guide"
NEED_PYG = "pytorch", "sampling", "tutorial-pytorch"
PAGES = [
    "in-place",
    "neighbours",
    pytest.param("potentials", marks=pytest.mark.full),
    "python",
    "spconv",
    *(pytest.param(name, marks=pytest.mark.pyg) for name in NEED_PYG),
]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", PAGES)
def test_the_code_blocks_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (GUIDE / f"{name}.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert blocks
    names = {}
    for block in blocks:
        # It cannot be installed beside SevenNet, which needs another e3nn.
        if "from mace" not in block or find_spec("mace"):
            exec(block, names)
