"""Airmass, darkness and the Moon at a site during one night, computed offline."""

from dataclasses import dataclass, replace
from functools import lru_cache

import erfa
import numpy as np
from numpy.typing import NDArray

from firstlight.data.units import Floats
from firstlight.errors import InputError
from firstlight_broker.observing.nights import Night, TimeWindow

DEFAULT_MAX_AIRMASS = 2.0
DARK_SUN_ALTITUDE_DEG = -12.0  # Nautical twilight, when spectroscopy of faint objects can begin.
_STEPS_PER_DAY = 144
_TT_MINUS_UTC_DAYS = 69.184 / 86400  # Since 2017. A minute of error moves the Moon by 0.01 degrees.
_POSITION_BATCH_SIZE = 10_000


@dataclass(frozen=True, slots=True)
class NightSky:
    """Directions as ICRS unit vectors, so that any number of targets is one matrix product.

    Positions are arrays of right ascension and declination in degrees.

    Attributes:
        mjd: The night's times, ten minutes apart.
        is_usable: Whether each time is dark, and in the observer's window.
        zenith: A row for each time.
        moon: The Moon's direction at midnight.
    """

    mjd: Floats
    is_usable: NDArray[np.bool_]
    zenith: Floats
    moon: Floats

    @property
    def usable_hours(self) -> float:
        return float(np.sum(self.is_usable[1:] & self.is_usable[:-1])) * 24 / _STEPS_PER_DAY

    def compute_airmass_curves(self, ra: Floats, dec: Floats) -> Floats:
        """Return sec(z) for each position and time: infinite if unusable or below the horizon."""
        return _convert_to_airmass(compute_unit_vectors(ra, dec) @ self.zenith.T * self.is_usable)

    def find_min_airmass(self, ra: Floats, dec: Floats) -> Floats:
        """Return each position's lowest airmass in the usable time."""
        zenith = self.zenith[self.is_usable]
        maxima = [
            (zenith @ compute_unit_vectors(ra[rows], dec[rows]).T).max(axis=0, initial=0.0)
            for rows in _list_batches(len(ra))
        ]
        return _convert_to_airmass(np.concatenate(maxima))

    def compute_moon_distance_deg(self, ra: Floats, dec: Floats) -> Floats:
        """Return each position's angular distance from the Moon at midnight."""
        cosine = np.clip(compute_unit_vectors(ra, dec) @ self.moon, -1, 1)
        return np.asarray(np.degrees(np.arccos(cosine)))

    def compute_visibility(self, ra: Floats, dec: Floats, max_airmass: float) -> dict[str, Floats]:
        """Return the target list's columns for a site.

        The window is the unbroken usable period around the best time within `max_airmass`.
        """
        steps, batches = np.arange(len(self.mjd), dtype=np.int16), []
        for rows in _list_batches(len(ra)):
            curves = self.compute_airmass_curves(ra[rows], dec[rows])
            best, airmass = curves.argmin(axis=1), curves.min(axis=1)
            is_blocked, is_before = curves > max_airmass, steps < best[:, None]
            first = np.where(is_blocked & is_before, steps, -1).max(axis=1) + 1
            last = np.where(is_blocked & ~is_before, steps, len(steps)).min(axis=1) - 1
            window = np.where(airmass <= max_airmass, self.mjd[np.stack([first, last])], np.nan)
            best_mjd = np.where(np.isfinite(airmass), self.mjd[best], np.nan)
            batches.append([airmass, best_mjd, *window])
        names = "airmass", "best_mjd", "window_start_mjd", "window_end_mjd"
        columns = dict(zip(names, np.concatenate(batches, axis=1), strict=True))
        return columns | {"moon_distance_deg": self.compute_moon_distance_deg(ra, dec)}

    def list_slot_starts(self, slot_days: float) -> Floats:
        """Return the start of each of the consecutive slots that fill the usable time."""
        edges = np.flatnonzero(np.diff(self.is_usable, prepend=False, append=False))
        periods = zip(self.mjd[edges[::2]], self.mjd[edges[1::2] - 1], strict=True)
        starts = [np.arange(start, end - slot_days + 1e-7, slot_days) for start, end in periods]
        return np.concatenate([[], *starts])

    def interpolate_zenith(self, mjd: Floats) -> Floats:
        """Return the zenith's direction at each of the times `mjd`."""
        vectors = np.stack([np.interp(mjd, self.mjd, axis) for axis in self.zenith.T], axis=-1)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def compute_night_sky(night: Night, window: TimeWindow | None = None) -> NightSky:
    """Return the sky of `night`, which must have a site. Only dark time in `window` is usable."""
    sky = _compute_ephemeris(night)
    return replace(sky, is_usable=sky.is_usable & window.contains(sky.mjd)) if window else sky


@lru_cache(maxsize=32)
def _compute_ephemeris(night: Night) -> NightSky:
    site = night.site
    assert site is not None
    if not 1900 < night.evening.year < 2100:
        raise InputError(f"the Sun and Moon are known from 1901 to 2099, not on {night.evening}")
    first_step = np.ceil(night.start_mjd * _STEPS_PER_DAY)  # Round times in UTC.
    mjd = (first_step + np.arange(_STEPS_PER_DAY)) / _STEPS_PER_DAY
    # UT1 - UTC, polar motion and aberration are ignored: each is under 0.006 degrees of altitude.
    times = np.append(mjd, night.midnight_mjd)
    tt_mjd = times + _TT_MINUS_UTC_DAYS
    celestial_to_terrestrial = erfa.c2t00b(erfa.DJM0, tt_mjd, erfa.DJM0, times, 0.0, 0.0)
    longitude, latitude = np.radians([site.longitude_deg, site.latitude_deg])
    zenith = erfa.s2c(longitude, latitude) @ celestial_to_terrestrial[:-1]
    _, sun = erfa.pn(-erfa.epv00(erfa.DJM0, tt_mjd[:-1])[0]["p"])
    is_dark = np.vecdot(zenith, sun) < np.sin(np.radians(DARK_SUN_ALTITUDE_DEG))
    site_au = erfa.gd2gc(erfa.WGS84, longitude, latitude, site.height_m) / erfa.DAU
    moon_au = erfa.moon98(erfa.DJM0, tt_mjd[-1])["p"] - site_au @ celestial_to_terrestrial[-1]
    return NightSky(mjd, is_dark, zenith, erfa.pn(moon_au)[1])


def compute_unit_vectors(ra_deg: Floats, dec_deg: Floats) -> Floats:
    """Return the Cartesian direction of each position."""
    ra, dec = np.radians(ra_deg), np.radians(dec_deg)
    return np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)], axis=-1)


def _convert_to_airmass(sin_altitude: Floats) -> Floats:
    airmass = np.full(sin_altitude.shape, np.inf)
    np.divide(1.0, sin_altitude, out=airmass, where=sin_altitude > 0)
    return airmass.clip(min=1.0)


def _list_batches(count: int) -> list[slice]:
    """Return at least one slice, which together cover `count` rows."""
    starts = range(0, max(count, 1), _POSITION_BATCH_SIZE)
    return [slice(start, start + _POSITION_BATCH_SIZE) for start in starts]
