"""The radio channel of Cai et al. (2019), in SI units, and the links that carry bits over it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sidelink_shared import seeds
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.scenario import Radio, Scenario

_FADE_QUANTILES = -np.log1p(-(np.arange(4096) + 0.5) / 4096)  # of the exponential distribution
_FADES_AT_ONCE = 256
_MOST_FADES = 20_000  # in one transmission. Over more, their mean is within about 1% of the ergodic rate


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


def ergodic_bps(mean_bps: float, band_hz: float) -> float:
    """The long-run rate of that link under Rayleigh fading."""
    return float(faded_bps(mean_bps, band_hz, _FADE_QUANTILES).mean())


def uplink_bps(radio: Radio, spec: DeviceSpec, invited: int) -> float:
    """A device's uplink in its share of the band, when that many devices divide it (Cai eq. 11)."""
    if spec.uplink_bps:
        return spec.uplink_bps
    received_w = gain(radio, math.hypot(*spec.position_m)) * spec.tx_power_w
    return float(rate_bps(radio, radio.bandwidth_hz / invited, received_w))


def downlink_bps(radio: Radio, spec: DeviceSpec) -> float:
    """A device's downlink in the whole band (Cai eq. 6)."""
    if spec.downlink_bps:
        return spec.downlink_bps
    return float(rate_bps(radio, radio.bandwidth_hz, gain(radio, math.hypot(*spec.position_m)) * radio.server_power_w))


class Link(Protocol):
    """Times are modelled seconds. `Trace` is a link too."""

    @property
    def mean_bps(self) -> float: ...

    def sending_s(self, bits: float, at_s: float) -> float:
        """How long these bits take if they start at `at_s`."""

    def recent_bps(self, at_s: float) -> float:
        """What the sender expects of the link at that time, from the past alone."""


@dataclass(frozen=True, slots=True)
class SteadyLink:
    mean_bps: float

    def sending_s(self, bits: float, at_s: float) -> float:
        return bits / self.mean_bps

    def recent_bps(self, at_s: float) -> float:
        return self.mean_bps


class FadingLink:
    """Rayleigh block fading: the received power is multiplied by a new exponential draw every `coherence_s`."""

    def __init__(
        self, bps: float, band_hz: float, coherence_s: float, stream: Callable[[int], np.random.Generator]
    ) -> None:
        """`bps` is the rate at the mean power. `stream(n)` draws the n-th run of fades."""
        self._bps, self._band_hz, self._coherence_s, self._stream = bps, band_hz, coherence_s, stream
        self.mean_bps = ergodic_bps(bps, band_hz)

    def sending_s(self, bits: float, at_s: float) -> float:
        coherence_s = self._coherence_s
        if not 0 < bits < _MOST_FADES * self.mean_bps * coherence_s:
            return bits / self.mean_bps
        run, fade = divmod(at_s / coherence_s, _FADES_AT_ONCE)
        edges, waited_s = np.arange(_FADES_AT_ONCE + 1), 0.0
        while True:
            fades = self._stream(int(run)).exponential(size=_FADES_AT_ONCE)
            sent = np.append(0, np.cumsum(faded_bps(self._bps, self._band_hz, fades)) * coherence_s)
            if (end := bits + np.interp(fade, edges, sent)) <= sent[-1]:
                return waited_s + max(0.0, float(np.interp(end, sent, edges)) - fade) * coherence_s
            waited_s += (_FADES_AT_ONCE - fade) * coherence_s
            run, fade, bits = run + 1, 0.0, end - sent[-1]

    def recent_bps(self, at_s: float) -> float:
        return self.mean_bps


def radio_link(scenario: Scenario, bps: float, band_hz: float, *ends: int) -> Link:
    """The link that runs at `bps` in the scenario's world: a device's uplink, or a pair's link, by their indexes."""
    if scenario.world.fading == "none" or scenario.runtime.clock == "host":
        return SteadyLink(bps)
    return FadingLink(
        bps, band_hz, scenario.world.coherence_s, lambda run: seeds.stream(scenario.seed, "fading", *ends, run)
    )
