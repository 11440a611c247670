"""``exp``, ``log`` and ``log1p`` without calls or branches, so that LLVM can vectorize their loops.

Each reduces its argument by a power of 2, and sums a series. The error is below 3 ulp.
"""

import math
from functools import partial

import numpy as np
from numba.extending import register_jitable

# Reordering would undo the split of log 2, so only fused multiply-adds are allowed.
inlined = partial(register_jitable, fastmath={"contract"}, error_model="numpy", forceinline=True)

# The first has 32 significant bits, so its product with an exponent is exact.
LOG_2_HIGH, LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
MANTISSA_BITS, EXPONENT_BIAS = 52, 1023
# The low bits of this number plus a small integer are that integer. AVX2 has no such conversion.
INTEGER_SHIFT = 2.0**MANTISSA_BITS
INTEGER_SHIFT_BITS = np.float64(INTEGER_SHIFT).view(np.int64)
ROOT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.int64)
MAX_ARGUMENT = 750.0  # of exp; past it the result is 0 or inf
MIN_NORMAL = np.finfo(float).smallest_normal
# From the highest power down. The first omitted term is below 1e-17.
EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
ARTANH_SERIES = tuple(1 / power for power in range(21, 1, -2))


@inlined()
def evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@inlined()
def get_power_of_2(exponent: float) -> float:
    biased = np.float64(exponent + (INTEGER_SHIFT + EXPONENT_BIAS)).view(np.int64)
    return np.int64(biased << MANTISSA_BITS).view(np.float64)


@inlined()
def exp(x: float) -> float:
    x = MAX_ARGUMENT if x > MAX_ARGUMENT else x  # unlike min and max, these keep a NaN
    x = -MAX_ARGUMENT if x < -MAX_ARGUMENT else x
    exponent = np.floor(x * (1 / math.log(2)) + 0.5)
    series = evaluate_polynomial(EXP_SERIES, x - exponent * LOG_2_HIGH - exponent * LOG_2_LOW)
    half = np.floor(exponent * 0.5)  # two factors reach the subnormal numbers and infinity
    return series * get_power_of_2(half) * get_power_of_2(exponent - half)


@inlined()
def log(x: float) -> float:
    is_subnormal = x < MIN_NORMAL
    bits = np.float64(x * INTEGER_SHIFT if is_subnormal else x).view(np.int64)
    # x is 2**exponent times a mantissa between the roots of 1/2 and of 2.
    shifted = np.uint64(bits - ROOT_HALF_BITS + (EXPONENT_BIAS << MANTISSA_BITS))
    biased = np.int64(shifted >> MANTISSA_BITS)
    mantissa = np.int64(bits - ((biased - EXPONENT_BIAS) << MANTISSA_BITS)).view(np.float64)
    exponent = np.int64(biased | INTEGER_SHIFT_BITS).view(np.float64) - INTEGER_SHIFT
    exponent -= EXPONENT_BIAS + (MANTISSA_BITS + 0.0 if is_subnormal else 0.0)
    s = (mantissa - 1) / (mantissa + 1)  # log(mantissa) = 2 artanh(s)
    remainder = 2 * s * (s * s) * evaluate_polynomial(ARTANH_SERIES, s * s) + exponent * LOG_2_LOW
    result = exponent * LOG_2_HIGH + (2 * s + remainder)
    result = result if x < math.inf else x
    return result if x > 0 else -math.inf if x == 0 else math.nan


@inlined()
def log1p(x: float) -> float:
    total = 1 + x
    correction = (x - (total - 1)) / total  # for what the sum has rounded away
    return log(total) + (correction if abs(correction) < 1 else 0.0)
