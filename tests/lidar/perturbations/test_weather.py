"""Fog, rain and snow against closed forms, and against particles drawn one by one."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy.integrate import quad

from askance.errors import InputError
from askance.lidar.boxes import Objects
from askance.lidar.perturbations.weather import Fog, Rain, Snow
from askance.lidar.perturbations.weather.fog import fog_echo
from askance.lidar.perturbations.weather.rain import rain_extinction_per_m
from askance.lidar.perturbations.weather.snow import flake_statistics
from askance.lidar.scene import Scene, Sweeps

every_weather = pytest.mark.parametrize("weather", [Fog(50), Rain(100), Snow(2.5)], ids=repr)


def scan(range_m, intensity, count=None):
    """Returns in random directions. The field "ring" numbers them."""
    range_m, intensity = (np.broadcast_to(each, count or len(range_m)) for each in (range_m, intensity))
    rays = np.random.default_rng(0).normal(size=(len(range_m), 3))
    rays *= (range_m / np.linalg.norm(rays, axis=1))[:, None]
    points = np.column_stack([rays, intensity, np.arange(len(rays))]).astype(np.float32)
    fields = ("x", "y", "z", "intensity", "ring")
    return Scene("0", points, Objects.checked(np.zeros((0, 7)), []), fields, intensity_max=1.0)


def street(count=20_000):
    rng = np.random.default_rng(1)
    return scan(rng.uniform(0.2, 90, count), np.maximum(rng.integers(-10, 100, count), 0) / 100)


def under(weather, scene):
    return weather(scene, np.random.default_rng(2))


def ranges(scene):
    return np.linalg.norm(scene.points[:, :3], axis=1)


def fates(weather, scene):
    """Which returns are lost, and which are replaced. Rain's range noise stays under 0.3 m."""
    after = under(weather, scene)
    rows = after.points[:, 4].astype(int)
    lost, replaced = np.ones(len(scene.points), bool), np.zeros(len(scene.points), bool)
    lost[rows], replaced[rows] = False, ranges(scene)[rows] - ranges(after) > 0.3
    return lost, replaced


@pytest.mark.parametrize("extinction", [0.005, 0.06, 0.5])
def test_the_fog_echo_is_the_peak_of_the_integral_over_the_pulse(extinction):
    def echo(range_m):
        def integrand(time_ns):
            at = range_m - 0.2998 * time_ns / 2
            seen = np.clip((at - 0.9) / 0.1, 0, 1)
            return math.sin(math.pi * time_ns / 40) ** 2 * math.exp(-2 * extinction * at) * seen / at**2

        return 1e-9 * quad(integrand, 0, min(40, 2 * (range_m - 0.9) / 0.2998), limit=200)[0]

    peak_m, integral = fog_echo(extinction)
    assert integral == pytest.approx(echo(peak_m), rel=2e-3)
    assert echo(peak_m - 0.05) < echo(peak_m) > echo(peak_m + 0.05)


def test_light_that_goes_half_the_visibility_and_back_keeps_a_twentieth():
    scene = scan([50, 25], [0.8, 0.8])
    after = under(Fog(100), scene)
    np.testing.assert_allclose(after.points[:, 3], [0.8 / 20, 0.8 / 20**0.5], rtol=1e-5)
    assert np.array_equal(after.points[:, :3], scene.points[:, :3])


def test_which_returns_fog_replaces():
    # At 50 m of visibility the echo is 1.103e-5 · r² of the clear return, and meets exp(-0.1198 r) at 35.6 m.
    # Level 3 of 255 fades under half a level at 15 m. A level of 0 makes an echo of 0.
    cases = [(34, 1, False), (37, 1, True), (14, 3 / 255, False), (16, 3 / 255, True), (80, 0, False)]
    cases += [(35, 1e-4, False), (36, 1e-4, True)]
    range_m, intensity, expected = zip(*cases, strict=True)
    assert fates(Fog(50), scan(range_m, intensity))[1].tolist() == list(expected)


def test_fog_echoes_lie_around_the_peak():
    after = under(Fog(50), scan(60, 0.5, 5000))
    assert np.percentile(ranges(after), [0, 50, 100]) == pytest.approx([2.3, 4.6, 9.2], rel=0.03)
    assert after.points[:, 3] == pytest.approx(0.5 * 1.103e-5 * 60**2, rel=0.01)


def test_rain_takes_twice_the_drops_cross_sections():
    def area(mm):
        return 8000 * math.exp(-4.1 * 25**-0.21 * mm) * math.pi / 4 * (mm / 1000) ** 2

    assert rain_extinction_per_m(25) == pytest.approx(2 * quad(area, 0, 30)[0])


def test_rain_loses_what_falls_under_the_limit():
    # 25 mm/h lets 0.717 through at 60 m, where the limit is a reflectivity of 0.081.
    for intensity, share in (0.115, 0), (0.111, 1), (0, 1 - 0.717), (0.05, 1 - 0.717):
        scene = scan(60, np.append(np.full(10_000, intensity), 0.5), 10_001)
        lost, replaced = fates(Rain(25), scene)
        assert lost[~replaced].mean() == pytest.approx(share, abs=0.025)


def test_rain_adds_only_the_noise_that_dry_air_lacks():
    after = under(Rain(25), scan(60, 0.5, 10_000))
    far, dry = ranges(after) > 50, 0.5 / 0.081
    assert ranges(after)[far].std() == pytest.approx(0.09 * (0.5 / dry / 0.717 - 0.5 / dry) ** 0.5, rel=0.03)
    assert after.points[far, 3] == pytest.approx(0.5 * 0.717, rel=1e-3)


def test_rain_replaces_as_many_as_drops_drawn_one_by_one():
    rng, beams, slope = np.random.default_rng(3), 20_000, 4.1 * 100**-0.21
    cone_m3 = math.pi / 3 * 12 * (0.0015 * 12) ** 2
    beam = np.repeat(np.arange(beams), rng.poisson(8000 / slope * cone_m3, beams))
    at, mm = 12 * np.cbrt(rng.random(len(beam))), rng.exponential(1 / slope, len(beam))
    echo = 0.01985 * np.minimum(mm / (3 * at), 1) ** 2 * np.exp(-0.01327 * at) / at**2 * (at > 1.5)
    for range_m in 15, 40:
        expected = len(set(beam[echo > 0.1 * math.exp(-0.01327 * range_m) / range_m**2])) / beams
        assert fates(Rain(100), scan(range_m, 0.1, 50_000))[1].mean() == pytest.approx(expected, rel=0.15)


def test_snow_of_1_mm_an_hour_by_hand():
    # It goes with 8.848 mm/h of rain, and fills 1 / (3.6e6 · 1.6 · 0.1) of the air.
    mean_m, flakes_per_m2 = flake_statistics(1)
    assert mean_m == pytest.approx(0.01 / (25.5 * 8.848**-0.48), rel=1e-4)
    assert flakes_per_m2 * math.pi * mean_m**2 / 3 == pytest.approx(1.7361e-6, rel=1e-4)
    assert flake_statistics(0.1) == pytest.approx(np.multiply(flake_statistics(0.4), [1, 0.25]))


@pytest.mark.parametrize("range_m", [10, 30, 70])
def test_snow_does_what_discs_drawn_one_by_one_do(range_m):
    rng, beams, (mean_m, flakes_per_m2) = np.random.default_rng(4), 80_000, flake_statistics(2.5)
    half_strip_m = 0.0015 * range_m + 0.02
    beam = np.repeat(np.arange(beams), rng.poisson(flakes_per_m2 * 2 * half_strip_m * range_m, beams))
    at, aside = rng.uniform(0, range_m, len(beam)), rng.uniform(-half_strip_m, half_strip_m, len(beam))
    radius = rng.exponential(mean_m, len(beam)) / 2 * np.sqrt(1 - rng.uniform(-1, 1, len(beam)) ** 2)
    edge = 0.0015 * at
    covered = (np.clip(aside + radius, -edge, edge) - np.clip(aside - radius, -edge, edge)) / (2 * edge)
    passing = np.maximum(1 - np.bincount(beam, covered, beams), 0)
    expected = len(set(beam[covered / at**2 * (at > 0.95) > passing[beam] / range_m**2])) / beams

    scene = scan(range_m, 0.3, 100_000)
    lost, replaced = fates(Snow(2.5), scene)
    assert replaced.mean() == pytest.approx(expected, rel=0.05, abs=0.002)
    assert under(Snow(2.5), scene).points[~replaced, 3].mean() == pytest.approx(
        0.3 * passing.mean(), rel=0.01
    )
    assert not lost.any()


@pytest.mark.parametrize(
    ("kind", "amounts"),
    [
        (Fog, [math.inf, 1e9, 100, 70, 50, 20, 5, 1]),
        (Rain, [0, 1e-9, 1, 7.3, 25, 100, 500]),
        (Snow, [0, 1e-9, 0.1, 0.4, 1, 2.5, 5, 50]),
    ],
)
def test_worse_weather_leaves_fewer_returns_and_a_trace_leaves_all(kind, amounts):
    scene = street()
    harmed = [np.logical_or(*fates(kind(amount), scene)) for amount in amounts]
    counts = [each.sum() for each in harmed]
    assert counts[:2] == [0, 0]
    assert (np.diff(counts[1:]) > 0).all()
    for milder, worse in pairwise(harmed):
        assert (milder & ~worse).sum() <= 0.01 * milder.sum()


@every_weather
def test_each_sweep_is_seen_from_its_own_origin(weather):
    scene, origins = street(), np.array([[1.0, 2, 1.8], [-30, 5, 1.8]])
    expected = under(weather, scene)
    shift = np.repeat(origins, 10_000, axis=0)
    swept = replace(
        scene.with_points(scene.points[:, :3] + shift),
        origin=origins[0],
        sweeps=Sweeps(np.array([0, 10_000, 20_000]), np.zeros((2, 0, 4)), origins),
    )
    after = under(weather, swept)
    rows = after.points[:, 4].astype(int)
    assert np.array_equal(rows, expected.points[:, 4])
    assert after.sweeps.starts[1] == (rows < 10_000).sum()
    np.testing.assert_allclose(after.points[:, :3] - shift[rows], expected.points[:, :3], atol=1e-3)


@every_weather
def test_returns_stay_on_their_rays_and_in_the_intensity_range(weather):
    scene = street()
    after = under(weather, scene)
    rows = after.points[:, 4].astype(int)
    rays = scene.points[rows, :3] / ranges(scene)[rows, None]
    np.testing.assert_allclose(after.points[:, :3] / ranges(after)[:, None], rays, atol=1e-4)
    assert (ranges(after) < ranges(scene)[rows] + 0.3).all()
    assert 0 <= after.points[:, 3].min() < after.points[:, 3].max() <= 1


@every_weather
def test_the_unit_of_intensity_changes_nothing(weather):
    scene, scale = street(), np.float32([1, 1, 1, 256, 1])
    scaled = replace(scene, points=scene.points * scale, intensity_max=256.0)
    np.testing.assert_allclose(under(weather, scaled).points / scale, under(weather, scene).points, atol=1e-6)
    assert np.array_equal(
        under(weather, replace(scene, intensity_max=None)).points, under(weather, scene).points
    )
    for top in None, 1.0:
        with pytest.raises(InputError, match="--intensity-max"):
            under(weather, replace(scaled, intensity_max=top))


@every_weather
def test_a_scan_without_intensity_is_taken_as_grey(weather):
    grey, blank = scan(ranges(street()), 0.25), scan(ranges(street()), 0)
    bare = replace(grey, points=grey.points[:, :3].copy(), fields=("x", "y", "z"))
    expected = under(weather, grey).points[:, :3]
    assert np.array_equal(under(weather, bare).points, expected)
    assert np.array_equal(under(weather, blank).points[:, :3], expected)
    assert not under(weather, blank).points[:, 3].any()


@every_weather
def test_a_point_at_the_sensor_stays_there(weather):
    after = under(weather, scan([0, 0, 0], [0, 0.5, -1]))
    assert np.array_equal(after.points[:, :3], np.zeros((3, 3)))
