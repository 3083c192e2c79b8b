"""Random draws, from Philox4x32-10 (Salmon et al., SC 2011).

The seed is the key. The blocks with counters 0, 1, 2, ... form a stream of 32-bit
words, which elements consume in storage order.
"""

import math

import numpy as np

from .registry import declared_shape, reference, values, with_values

WORD = 2**32


def philox(counter, key):
    """Four words from a 128-bit counter and a 64-bit key, lowest word first."""
    a, b, c, d = (counter // WORD**i % WORD for i in range(4))
    k0, k1 = key % WORD, key // WORD % WORD
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * a, WORD)
        high1, low1 = divmod(0xCD9E8D57 * c, WORD)
        a, b, c, d = high1 ^ b ^ k0, low1, high0 ^ d ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % WORD, (k1 + 0xBB67AE85) % WORD
    return [a, b, c, d]


def uniform(seed, shape, dtype):
    """An f32 is the top 24 bits of one word, and an f64 the top 53 of two."""
    width, bits = (1, 24) if dtype == np.float32 else (2, 53)
    count = math.prod(shape) * width
    words = [word for i in range(count // 4 + 1) for word in philox(i, seed)]
    integers = np.array(words[:count], "<u4").view(f"<u{4 * width}")
    return ((integers >> (32 * width - bits)) / 2**bits).astype(dtype).reshape(shape)


def drop(x, seed, p):
    keep = uniform(seed, x.shape, np.float32) >= math.floor(p * 2**24) / 2**24
    return x * keep / (1 - p)


@reference("random_uniform", "random_normal")
def _(seed, *sizes, op, out):
    shape = declared_shape(out, sizes)
    dtype = np.float32 if out.element == "f32" else np.float64
    if op == "random_uniform":
        return uniform(seed, shape, dtype)
    # Box and Muller's method.
    u, v = np.moveaxis(uniform(seed, [*shape, 2], dtype), -1, 0)
    return np.sqrt(-2 * np.log(1 - u)) * np.cos(2 * np.pi * v)


@reference("fold_seed")
def _(seed, data):
    # The counter's upper half is 1, where the seed's own draws have 0.
    words = philox(2**64 + data % 2**64, seed)
    return np.array(words[:2], "<u4").view("<i8")[0]


@reference("dropout")
def _(x, seed, training=True, p=0.5):
    return with_values(x, drop(values(x), seed, p if training else 0))


@reference("rrelu_with_noise")
def _(x, seed, lower=1 / 8, upper=1 / 3, training=False):
    v = values(x)
    fraction = uniform(seed, v.shape, v.dtype) if training else 0.5
    noise = np.where(v > 0, 1, lower + (upper - lower) * fraction)
    return with_values(x, v * noise), with_values(x, noise)
