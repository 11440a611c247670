"""Estimate autocorrelation times from a few elements of a chain."""

from collections.abc import Sequence

import numpy as np

from ...model.variables import VariableSlice

MAX_AUTOCORR_TIME = 10  # draws; past it, a chain mixes slowly
MONITORED_PER_VARIABLE = 16  # so that a window's memory does not grow with the model


def select_monitored(variables: Sequence[VariableSlice]) -> np.ndarray:
    """Evenly spaced elements of each variable."""
    strides = [-(-variable.size // MONITORED_PER_VARIABLE) or 1 for variable in variables]
    pairs = zip(variables, strides, strict=True)
    return np.array([i for v, stride in pairs for i in range(v.start, v.span.stop, stride)], int)


def standardize(rows: np.ndarray) -> np.ndarray:
    """Columns in robust units and clipped, so that one visit to a heavy tail does not dominate."""
    subset = np.sort(rows[:: 1 + len(rows) // 200], axis=0)
    low, median, high = subset[[len(subset) // 20, len(subset) // 2, -1 - len(subset) // 20]]
    sd = np.where(high > low, high - low, 1.0) / 3.3  # if it is Gaussian
    return np.clip((rows - median) / sd, -4, 4)


def estimate_autocorr_times(rows: np.ndarray) -> np.ndarray:
    """For each column, the number of rows per independent draw. 1 for a constant column.

    ``1 + 2 * sum(autocorrelations)``, summed while pairs of them stay positive and falling
    (Geyer's initial monotone sequence). This runs for a whole table in one pass, where ArviZ
    would take longer than the warm-up itself.
    """
    length = len(rows)
    series = np.ascontiguousarray(rows.T, dtype=np.float32)
    varies = np.ptp(series, axis=1) > 0
    series = series[varies]
    series -= series.mean(axis=1, keepdims=True)
    padded = 1 << (length + length // 4).bit_length()
    spectrum = np.fft.rfft(series, padded)
    covariance = np.fft.irfft(spectrum.real**2 + spectrum.imag**2, padded)[:, : length // 8 * 2]
    pairs = (covariance[:, ::2] + covariance[:, 1::2]) / covariance[:, :1]
    times = np.ones(rows.shape[1])
    times[varies] = 2 * np.minimum.accumulate(np.maximum(pairs, 0), axis=1).sum(axis=1) - 1
    return np.maximum(times, 1.0)


def correct_maximum_bias(times: np.ndarray, length: int) -> np.ndarray:
    """The largest of many estimates is too high, by about two of their standard errors."""
    return times / (1 + 2 * np.sqrt(np.minimum(4 * times / length, 0.1)))
