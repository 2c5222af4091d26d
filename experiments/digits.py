"""An image task with four attributes, generated from scikit-learn's digits, and its network."""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits

SIDE, CHANNELS, HIDDEN = 10, 8, 64


def digit_images() -> tuple[np.ndarray, np.ndarray]:
    """Each digit once, with noise. The labels: digit, quarter turns, corner and inversion."""
    digits, rng = load_digits(), np.random.default_rng(0)
    y = np.column_stack([digits.target, rng.integers([4, 4, 2], size=(len(digits.target), 3))])
    images = np.zeros((len(y), SIDE, SIDE))
    for canvas, image, (_, turns, corner, inverted) in zip(images, digits.images / 16, y):
        top, left = 2 * (corner // 2), 2 * (corner % 2)
        canvas[top : top + 8, left : left + 8] = np.rot90(image, turns)
        canvas[:] = 1 - canvas if inverted else canvas
    return (images + 0.1 * rng.normal(size=images.shape)).reshape(len(y), -1), y


def init(key: jax.Array, n_features: int, n_outputs: int) -> list:
    shapes = [
        (3, 3, 1, CHANNELS),
        (3, 3, CHANNELS, 2 * CHANNELS),
        (9 * 2 * CHANNELS, HIDDEN),
        (HIDDEN, n_outputs),
    ]
    # The last layer starts small, as in the default network.
    draw, gains = jax.nn.initializers.he_normal(), (1, 1, 1, 0.07)
    layers = zip(jax.random.split(key, 4), shapes, gains)
    return [(gain * draw(k, shape), jnp.zeros(shape[-1])) for k, shape, gain in layers]


def apply(params: list, x: jax.Array) -> jax.Array:
    """Two convolutions and a dense layer."""
    x = x.reshape(-1, SIDE, SIDE, 1)
    for (kernel, bias), stride in zip(params[:2], (1, 2)):
        layout = ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), "VALID", dimension_numbers=layout
        )
        x = jax.nn.relu(x + bias)
    x = jax.nn.relu(x.reshape(len(x), -1) @ params[2][0] + params[2][1])
    return x @ params[3][0] + params[3][1]
