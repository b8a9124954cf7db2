"""The rays of one sweep that come near an object, listed by azimuth, and changed object by object."""

import math

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.kernels.jit import kernel
from askance.lidar.perturbations.scaling.rescan.laser_rows import BIN, RayRefs, Window
from askance.lidar.perturbations.scaling.rescan.rays import (
    NONE,
    Lasers,
    Rays,
    as_int,
    azimuth_of,
    in_view,
    laser_at,
    ray_from_point,
    wrapped,
)
from askance.lidar.perturbations.scaling.stretch import copy_rows

SECTORS = 2048
_PER_RADIAN = SECTORS / math.tau


@kernel
def sector_of(azimuth: float) -> int:
    """Any azimuth's sector, before it is wrapped into the range of `SECTORS`."""
    return int((azimuth + 2 * math.tau) * _PER_RADIAN)


@kernel
def list_rays(
    points: Floats,
    origin: Floats,
    lasers: Lasers,
    windows: Floats,
    owners: Ints,
    table: Rays,
    count: int,
    heads: Ints,
) -> int:
    """`table` holds `count` rays. Appends those in any of the (N, 5) `windows`, and returns the new total."""
    lows, highs = np.zeros(SECTORS), np.zeros(SECTORS)
    for sector in range(SECTORS):
        lows[sector], highs[sector] = math.inf, -math.inf
    for index in range(len(windows)):
        centre = windows[index, 0]
        for turned in range(sector_of(centre + windows[index, 1]), sector_of(centre + windows[index, 2]) + 1):
            sector = turned % SECTORS
            lows[sector] = min(lows[sector], windows[index, 3])
            highs[sector] = max(highs[sector], windows[index, 4])
    for row in range(len(points)):
        x, y, z = points[row, 0] - origin[0], points[row, 1] - origin[1], points[row, 2] - origin[2]
        sector = sector_of(azimuth_of(x, y)) % SECTORS
        if (
            lows[sector] < math.inf
            and lows[sector] <= laser_at(lasers, z, 1 / math.sqrt(x * x + y * y))[1] <= highs[sector]
        ):
            ray = table[count]
            ray_from_point(ray, points, row, origin, lasers)
            ray.owner, ray.slot, ray.next = owners[row], count, heads[sector]
            heads[sector], count = count, count + 1
    return count


@kernel
def gather(table: Rays, heads: Ints, window: Window, found: RayRefs) -> int:
    """List the rays of a window in `found`, by nearly ascending azimuth. Returns how many there are."""
    first, count = sector_of(window.centre + window.left), 0
    for turned in range(first, min(sector_of(window.centre + window.right) + 1, first + SECTORS)):
        slot = heads[turned % SECTORS]
        while slot != NONE:
            ray = table[slot]
            azimuth = wrapped(ray.azimuth - window.centre)
            if window.low <= ray.elevation < window.high and window.left <= azimuth <= window.right:
                ref, count = found[count], count + 1
                ref.slot, ref.azimuth = slot, azimuth
                ref.bin = int((ray.elevation - window.low) * (1 / BIN))
            slot = ray.next
    return count


@kernel
def store(rays: Rays, centre: float, table: Rays, count: int, heads: Ints) -> int:
    """Write the rays' new ends into the table, which must have room for them all. Returns its new count."""
    for index in range(len(rays)):
        ray = rays[index]
        if ray.new_range_m == ray.range_m and ray.new_known_m == ray.known_m and ray.new_owner == ray.owner:
            continue
        kept = table[count if ray.slot == NONE else ray.slot]
        if ray.slot == NONE:
            table[count], sector = ray, sector_of(centre + ray.azimuth) % SECTORS
            kept.azimuth, kept.slot, kept.next = wrapped(centre + ray.azimuth), count, heads[sector]
            heads[sector], count = count, count + 1
        kept.range_m, kept.known_m = ray.new_range_m, ray.new_known_m
        kept.owner, kept.surface = ray.new_owner, ray.new_surface
        kept.changed = True
    return count


@kernel
def write_cloud(
    points: Floats, origin: Floats, rays: Rays, real: int, view: Floats, of_laser: Mask
) -> tuple[Floats, Ints]:
    """The new cloud and each point's old row. The first `real` of `rays` had a return in the old cloud."""
    cloud = np.empty((len(points) + len(rays) - real, points.shape[1]), np.float32)
    sources = np.empty(len(cloud), np.int32)
    count = done = as_int(0)
    for slot in range(len(rays)):
        ray = rays[slot]
        if not ray.changed:
            continue
        stop = ray.source if slot < real else len(points)
        if stop > done:
            count = copy_rows(points, done, stop, cloud, sources, count)
        done = min(stop + 1, len(points))
        if ray.surface != NONE and in_view(ray, ray.range_m + 0.0, view):
            cloud[count, 0] = origin[0] + ray.x * ray.range_m
            cloud[count, 1] = origin[1] + ray.y * ray.range_m
            cloud[count, 2] = origin[2] + ray.height + ray.slope * ray.range_m
            for field in range(3, points.shape[1]):
                cloud[count, field] = points[ray.source if of_laser[field] else ray.surface, field]
            sources[count], count = ray.source, count + 1
    count = copy_rows(points, done, len(points), cloud, sources, count)
    return cloud[:count], sources[:count]
