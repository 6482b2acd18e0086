"""Convolutions, on sizes that choose each of their lowerings."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

# Features, outputs, the window, its stride, its dilation, and groups.
CONVOLUTIONS = [
    (3, 9, (7, 7), 2, 1, 1),
    (8, 8, (17, 17), 1, 1, 1),
    (16, 3, (3, 3), 1, 1, 1),
    (16, 3, (3, 3), 2, 1, 1),
    (32, 2, (2, 1), 1, 3, 1),
    (32, 8, (3, 3), 1, 2, 1),
    (64, 64, (3, 3), 3, 1, 1),
    (64, 64, (3, 3), 1, 1, 1),
    (16, 4, (3, 2), 1, 1, 2),
    (5, 2, (3, 3), 1, 1, 1),
]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("features", "outputs", "window", "stride", "dilation", "groups"), CONVOLUTIONS)
def test_a_convolution_of_whole_numbers_is_exact(layout, features, outputs, window, stride, dilation, groups):
    random = np.random.default_rng(0)
    extents = {"N": 2, "H": 19, "W": 21, "C": features}
    image = random.integers(-4, 5, [extents[letter] for letter in layout]).astype(np.float32)
    kernel = random.integers(-4, 5, (*window, features // groups, outputs)).astype(np.float32)

    @jax.jit
    def convolve(image, kernel):
        numbers = (layout, "HWIO", layout)
        return jax.lax.conv_general_dilated(
            image, kernel, (stride, stride), "SAME", None, (dilation, dilation), numbers, feature_group_count=groups
        )

    assert_array_equal(convolve(image, kernel), convolve(*jax.device_put((image, kernel), jax.devices("cpu")[0])))
