import numpy as np
import pytest

from firebrick.graph import DType
from firebrick.tensor import compute
from tests.cpu.guarded import TARGETS, build


def converted(array, source, result, target):
    code = build(lambda x: [compute(x.shape, lambda at: x[at].to(result))], [array.shape], (), target, source)
    return code(array)[0]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [DType.float16, DType.bfloat16])
@np.errstate(all="ignore")
def test_every_half_widens_exactly_and_every_tie_rounds_to_even(dtype, target):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype.numpy)
    wide = halves.astype(np.float32)
    np.testing.assert_array_equal(converted(halves, dtype, DType.float32, target), wide)

    ties = np.append(wide[:-1] / 2 + wide[1:] / 2, np.float32([65520, 1e30]))
    floats = np.concatenate(
        [wide, ties, np.nextafter(ties, np.float32(np.inf)), np.nextafter(ties, np.float32(0))]
    )
    rounded = converted(floats, DType.float32, dtype, target)
    np.testing.assert_array_equal(rounded.astype(np.float32), floats.astype(dtype.numpy).astype(np.float32))
