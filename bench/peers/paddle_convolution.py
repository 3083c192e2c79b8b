"""Usage: paddle_convolution.py FILE.npz

Times PaddlePaddle's submanifold convolution with both gradients, in a process
of its own. It prints the second call's time in ms, and saves the forward result
as FILE.npy.
"""

import sys
import time

import numpy as np
import paddle


def main(path: str) -> None:
    given = dict(np.load(path))
    x = paddle.sparse.sparse_coo_tensor(
        given["sites"].astype(np.int32),
        given["x"],
        given["shape"].tolist(),
    )
    kernel = paddle.to_tensor(given["kernel"])
    cotangent = paddle.to_tensor(given["cotangent"])
    convolve = paddle.sparse.nn.functional.subm_conv3d
    # A rulebook is kept by the result, for the next layer with the same key.
    x = convolve(x, kernel, padding=1, key="level")
    x.stop_gradient = kernel.stop_gradient = False
    for _ in range(2):
        start = time.perf_counter()
        y = convolve(x, kernel, padding=1, key="level").values()
        paddle.grad([y], [x, kernel], [cotangent])
        ms = 1000 * (time.perf_counter() - start)
    np.save(path.removesuffix(".npz"), x.values().numpy())
    print(ms)


if __name__ == "__main__":
    main(sys.argv[1])
