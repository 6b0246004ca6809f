"""The radio equations of Cai et al. (2019), in SI units."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sidelink_shared.config.scenario import Radio


def gain(radio: Radio, distance_m: ArrayLike) -> NDArray[np.float64]:
    """The mean power gain of a path. Anything nearer than 1 m counts as 1 m."""
    return 10 ** (-radio.path_loss_db_at_1m / 10) * np.maximum(distance_m, 1.0) ** -radio.path_loss_exponent


def rate_bps(radio: Radio, band_hz: float, received_w: ArrayLike) -> NDArray[np.float64]:
    """Shannon's rate in a band, with an SNR gap of 1 (Cai eq. 6, 11 and 16)."""
    noise_w = 10 ** (radio.noise_dbm_per_hz / 10 - 3) * band_hz
    return band_hz * np.log1p(np.asarray(received_w) / noise_w) / np.log(2)


def faded_bps(mean_bps: ArrayLike, band_hz: float, fade: ArrayLike) -> NDArray[np.float64]:
    """The rate of a link that runs at `mean_bps`, once its received power is multiplied by `fade`."""
    snr = np.expm1(np.minimum(np.asarray(mean_bps) / band_hz, 1000) * np.log(2))
    return band_hz * np.log1p(snr * np.asarray(fade)) / np.log(2)
