"""The examples learn, and give the same bits each time."""

import re
import subprocess
import sys

import pytest
from harness import BIN, ROOT


def train(example, *flags):
    command = [
        sys.executable,
        ROOT / "examples" / example / "train.py",
        "--tool",
        BIN / "sgrad-run",
        *flags,
    ]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("model", ["gcn", "gat"])
def test_node_classifier(model, tmp_path):
    flags = ["--model", ROOT / "examples" / model / "model.mlir", "--epochs=100"]
    for name in ("first", "second"):
        printed = train("gcn", *flags, "--output", tmp_path / name)
    assert "epoch 100: loss" in printed
    assert (
        float(re.fullmatch(r"test accuracy: (\d\.\d\d\d)", printed.splitlines()[-1])[1])
        > 0.85
    )
    for file in (tmp_path / "first").iterdir():
        assert file.read_bytes() == (tmp_path / "second" / file.name).read_bytes()


def test_unet(tmp_path):
    picture = tmp_path / "prediction.png"
    printed, again = (
        train("unet", "--steps=20", "--picture", picture) for _ in range(2)
    )
    majority, learnt = map(float, re.findall(r"mean IoU (\S+)", printed))
    assert majority < 0.3 and learnt > 0.7
    assert printed == again
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_conjugate_gradients():
    guess, unrolled, adjoint = (
        [float(number) for number in re.findall(r"\d+\.\d+", line)]
        for line in train("cg").splitlines()
    )
    assert unrolled[0] == adjoint[0] < guess[0] / 20
    assert adjoint[1] < unrolled[1] / 4
