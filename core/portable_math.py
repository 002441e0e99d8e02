"""Functions whose bits are the same on every machine, which those of `math`, NumPy and `**` are not.

They use only what IEEE 754 defines exactly, in float64, and are right to about 1e-15. Any change here needs a new
arithmetic revision. NumPy is imported where it is used, since commands start without it.
"""

import math
from decimal import Context, Decimal
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import ArrayLike, NDArray

# Constants in parts. All but the last part are short, so that their whole multiples are exact.
_LN2 = tuple(map(float.fromhex, ["0x1.62e42feep-1", "0x1.a39ef35793c76p-33"]))
_HALF_PI = tuple(map(float.fromhex, ["0x1.921fbp+0", "0x1.5110bp-22", "0x1.18469898cc517p-44"]))
_LEAST_POWER, _MOST_POWER = -750.0, 709.0  # of e: below is 0, and above counts as infinite
_ROOT_OF_HALF = math.sqrt(0.5)
_STEPS = 128  # between two powers of 2
_STEP = tuple(part / _STEPS for part in _LN2)
_DIGITS = Context(prec=30)
# With each step's power in two parts, `exp` nearly always gives the nearest float, as the maths libraries do.
_POWERS = [_DIGITS.exp(_DIGITS.multiply(_DIGITS.ln(2), Decimal(step / _STEPS))) for step in range(_STEPS)]
_HIGH = list(map(float, _POWERS))
_LOW = [float(_DIGITS.subtract(exact, Decimal(high))) for exact, high in zip(_POWERS, _HIGH, strict=True)]
# Taylor series, from the highest power down
_EXPM1 = [1 / math.factorial(n) for n in reversed(range(1, 7))]
_ATANH = [1 / (2 * n + 1) for n in reversed(range(11))]
_COS, _SIN = ([(1, -1)[n % 2] / math.factorial(2 * n + odd) for n in reversed(range(9))] for odd in (0, 1))


def exp(x: float) -> float:
    if not _LEAST_POWER <= x <= _MOST_POWER:
        return 0.0 if x < 0 else x * math.inf
    steps = round(x / _STEP[0])
    twos, step = divmod(steps, _STEPS)
    return math.ldexp(_times_exp(_HIGH[step], _LOW[step], _remainder(x, steps, _STEP)), twos)


def log(x: float) -> float:
    """Of a positive, finite number."""
    return float(_log(*math.frexp(x)))


def power(base: float, exponent: float) -> float:
    """Of a positive base."""
    return exp(exponent * log(base))


def sigmoid(x: float) -> float:
    return exp(min(x, 0)) / (1 + exp(-abs(x)))


def exp_each(values: "ArrayLike") -> "NDArray[float64]":
    import numpy as np

    x = np.asarray(values, np.float64)
    within = x.clip(_LEAST_POWER, _MOST_POWER)
    steps = np.rint(np.fmax(within, _LEAST_POWER) / _STEP[0])  # of a NaN too
    twos, step = np.divmod(steps.astype(np.int32), _STEPS)
    powers = np.ldexp(_times_exp(np.take(_HIGH, step), np.take(_LOW, step), _remainder(within, steps, _STEP)), twos)
    return np.where(x > _MOST_POWER, np.inf, powers)


def log_each(values: "ArrayLike") -> "NDArray[float64]":
    """Of positive, finite numbers."""
    import numpy as np

    return np.asarray(_log(*np.frexp(np.asarray(values, np.float64))))


def cos_and_sin(angles: "ArrayLike") -> "tuple[NDArray[float64], NDArray[float64]]":
    """They lose accuracy beyond 2**32."""
    import numpy as np

    x = np.asarray(angles, np.float64)
    quarters = np.rint(x / (math.pi / 2))
    rest = _remainder(x, quarters, _HALF_PI)
    square, quadrant = rest * rest, quarters.astype(np.int64)
    cos, sin = _series(_COS, square), _series(_SIN, square) * rest
    is_odd, sign = quadrant & 1 == 1, 1 - (quadrant & 2)
    return np.where(is_odd, -sin, cos) * sign, np.where(is_odd, cos, sin) * sign


def _times_exp(high: Any, low: Any, small: Any) -> Any:
    return high + (low + high * (small * _series(_EXPM1, small)))


def _log(fraction: Any, twos: Any) -> Any:
    is_low = fraction < _ROOT_OF_HALF
    fraction, twos = fraction + fraction * is_low, twos - is_low
    ratio = (fraction - 1) / (fraction + 1)
    return twos * _LN2[0] + (2 * ratio * _series(_ATANH, ratio * ratio) + twos * _LN2[1])


def _remainder(x: Any, count: Any, parts: tuple[float, ...]) -> Any:
    for part in parts:
        x = x - count * part
    return x


def _series(coefficients: list[float], x: Any) -> Any:
    total = 0.0
    for coefficient in coefficients:
        total *= x
        total += coefficient
    return total
