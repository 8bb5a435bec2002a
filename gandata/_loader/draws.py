"""Random numbers from one key for each example, so that its draws never depend on its batch."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gandata._order.global_order import Keys, fold

# Acklam's rational approximation of the normal quantiles, which is exact to nine digits.
_TAIL = 0.02425
_IN_MIDDLE = (
    (-39.69683028665376, 220.9460984245205, -275.9285104469687, 138.3577518672690,
     -30.66479806614716, 2.506628277459239),
    (-54.47609879822406, 161.5858368580409, -155.6989798598866, 66.80131188771972,
     -13.28068155288572, 1.0),
)  # fmt: skip
_IN_TAILS = (
    (-7.784894002430293e-3, -0.3223964580411365, -2.400758277161838, -2.549732539343734,
     4.374664141464968, 2.938163982698783),
    (7.784695709041462e-3, 0.3224671290700398, 2.445134137142996, 3.754408661907416, 1.0),
)  # fmt: skip


class ExampleDraws(NamedTuple):
    keys: Keys

    @classmethod
    def from_seed(cls, seed: Any, count: int) -> "ExampleDraws":
        return cls(fold(np.random.default_rng(seed).bit_generator.random_raw(1), np.arange(count)))

    def _unit(self, shape: Any, dtype: type = np.float32) -> NDArray[Any]:
        count = math.prod(shape[1:])
        if isinstance(shape, list) and count <= 4 and dtype is np.float32:
            # A few draws are the key's own 16-bit words, which spares a pass of mixing.
            bits, numbers = 16, self.keys[:, None].view("<u2")[:, :count]
        else:
            bits, numbers = 23, (fold(self.keys[:, None], np.arange(count)) >> 41).view(np.int64)
        return np.reshape((numbers.astype(dtype) + 0.5) * 2.0**-bits, shape)

    def uniform(self, shape: Any, low: float = 0, high: float = 1) -> Any:
        return low + (high - low) * self._unit(shape)

    def below(self, shape: Any, limit: int) -> Any:
        return (self._unit(shape) * limit).astype(np.int32)

    def normal(self, shape: Any) -> NDArray[np.float32]:
        offsets = self._unit(shape, np.float64) - 0.5
        values = offsets * _ratio(_IN_MIDDLE, offsets * offsets)
        far = offsets[in_tails := abs(offsets) > 0.5 - _TAIL]
        values[in_tails] = np.copysign(_ratio(_IN_TAILS, np.sqrt(-2 * np.log(0.5 - abs(far)))), far)
        return np.asarray(values, np.float32)


def _ratio(polynomials: tuple[Any, Any], x: NDArray[Any]) -> Any:
    return np.polyval(polynomials[0], x) / np.polyval(polynomials[1], x)
