"""A spinning sensor of 64 lasers, like KITTI's, and the rays that it casts into a world."""

import math

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.kernels.jit import kernel
from askance.lidar.shapes import Shapes, all_shapes, part_entry
from askance.lidar.simulation.world import SENSOR_HEIGHT_M, World

# Two blocks of lasers, from the top down. As on the real sensor, neither sits at the frame's origin.
BEAM_SLOPES = np.tan(np.radians(np.r_[np.linspace(2.0, -8.6, 32), np.linspace(-8.7, -24.9, 32)]))
BEAM_HEIGHTS_M = np.repeat([0.2, 0.12], 32)
AZIMUTH_STEP = math.tau / 2000
VIEW_HALF_ANGLE = math.radians(41)

_RANGE_M, _RANGE_NOISE_M = 80.0, 0.015
_ROAD, _VERGE = -1, -2
_TURN = round(math.tau / AZIMUTH_STEP)
# A ray draws several random numbers (dropout, noise, depth), under keys that lie this far apart.
_PURPOSE = 1 << 20


@kernel
def _uniform(seed: int, key: int) -> float:
    """A number in [0, 1) that depends on nothing else (SplitMix64's mixing)."""
    bits = np.uint64(seed) + np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@kernel
def _first_root(a: float, b: float, c: float) -> float:
    """The least positive t with a·t² + b·t + c = 0, where c < 0; infinity if there is none."""
    square = b * b - 4 * a * c
    divisor = b + math.sqrt(square) if square >= 0 else 0.0
    return -2 * c / divisor if divisor > 0 else math.inf


@kernel
def _cast_ground(ground: Floats, bearings: Floats, range_m: Floats, hit: Ints) -> None:
    """Fill in each ray's horizontal range to the ground, and whether that is road or verge."""
    slope_x, slope_y, bend_x, bend_y = ground[0], ground[1], ground[2], ground[3]
    cos, sin, right, left, kerb = math.cos(ground[4]), math.sin(ground[4]), ground[5], ground[6], ground[7]
    for beam in range(range_m.shape[0]):
        drop = -SENSOR_HEIGHT_M - BEAM_HEIGHTS_M[beam]
        for column in range(range_m.shape[1]):
            x, y = bearings[beam, column, 0], bearings[beam, column, 1]
            a, b = bend_x * x * x + bend_y * y * y, slope_x * x + slope_y * y - BEAM_SLOPES[beam]
            across = y * cos - x * sin
            to_edge = abs((left if across > 0 else right) / across)
            distance, hit[beam, column] = _first_root(a, b, drop), _ROAD
            if distance > to_edge:
                distance, hit[beam, column] = max(to_edge, _first_root(a, b, drop + kerb)), _VERGE
            range_m[beam, column] = min(distance, _RANGE_M)


@kernel
def _bearing_span(boxes: Floats, actor: int) -> tuple[float, float, float]:
    """The least and greatest azimuth of a box, and its distance, as seen from above."""
    x, y, half_l, half_w = boxes[actor, 0], boxes[actor, 1], boxes[actor, 3] / 2, boxes[actor, 4] / 2
    cos, sin = math.cos(boxes[actor, 6]), math.sin(boxes[actor, 6])
    gap = math.hypot(max(abs(x * cos + y * sin) - half_l, 0.0), max(abs(y * cos - x * sin) - half_w, 0.0))
    if gap == 0:
        return -math.pi, math.pi, gap
    least = greatest = 0.0
    for corner in range(4):
        along, across = half_l * (corner // 2 * 2 - 1), half_w * (corner % 2 * 2 - 1)
        corner_x, corner_y = x + along * cos - across * sin, y + along * sin + across * cos
        angle = math.atan2(x * corner_y - y * corner_x, x * corner_x + y * corner_y)
        least, greatest = min(least, angle), max(greatest, angle)
    return math.atan2(y, x) + least, math.atan2(y, x) + greatest, gap


@kernel
def _cast_actors(
    boxes: Floats,
    order: Ints,
    shapes: Ints,
    library: Shapes,
    seed: int,
    bearings: Floats,
    range_m: Floats,
    hit: Ints,
    hit_parts: Ints,
) -> None:
    """Shorten the rays that hit an actor, and note which actor and which part."""
    first_parts, first_planes, planes, materials = library
    columns = range_m.shape[1]
    for actor in order:
        x, y, z, length, width, height, yaw = boxes[actor]
        cos, sin, floor = math.cos(yaw), math.sin(yaw), z - height / 2
        ox, oy = -(x * cos + y * sin) / length, (x * sin - y * cos) / width
        least, greatest, near = _bearing_span(boxes, actor)
        far = math.hypot(x, y) + math.hypot(length, width) / 2
        for beam in range(range_m.shape[0]):
            oz, dz = (BEAM_HEIGHTS_M[beam] - floor) / height, BEAM_SLOPES[beam] / height
            if oz + min(dz * near, dz * far) > 1 or oz + max(dz * near, dz * far) < 0:
                continue
            for step in range(int(least // AZIMUTH_STEP) - 1, int(greatest // AZIMUTH_STEP) + 2):
                column = (step + columns // 2) % _TURN
                if column >= columns or range_m[beam, column] <= near:
                    continue
                ray_x, ray_y = bearings[beam, column, 0], bearings[beam, column, 1]
                dx, dy = (ray_x * cos + ray_y * sin) / length, (ray_y * cos - ray_x * sin) / width
                for part in range(first_parts[shapes[actor]], first_parts[shapes[actor] + 1]):
                    distance = part_entry(
                        planes, first_planes[part], first_planes[part + 1], ox, oy, oz, dx, dy, dz
                    )
                    if distance < range_m[beam, column] and (
                        _uniform(seed, beam * _TURN + column + (4 + actor) * _PURPOSE) >= materials[part, 2]
                    ):
                        range_m[beam, column] = distance
                        hit[beam, column], hit_parts[beam, column] = actor, part


@kernel
def _returns(
    materials: Floats,
    paints: Floats,
    dropouts: bool,
    seed: int,
    bearings: Floats,
    range_m: Floats,
    hit: Ints,
    hit_parts: Ints,
    points: Floats,
) -> int:
    """Fill `points` with the returns, beam by beam, and count them."""
    count = 0
    for beam in range(range_m.shape[0]):
        for column in range(range_m.shape[1]):
            distance, actor, part = range_m[beam, column], hit[beam, column], hit_parts[beam, column]
            if distance >= _RANGE_M:
                continue
            if actor < 0:
                # Asphalt at a grazing angle returns little, so the road fades out before walls do.
                loss = min(max((distance - 35) / 35, 0.0), 1.0)
                reflectivity, roughness = (0.22, 0.02) if actor == _ROAD else (0.32, 0.1)
            else:
                reflectivity, loss, roughness = materials[part, 0], materials[part, 1], materials[part, 3]
                if reflectivity < 0:
                    reflectivity, loss = paints[actor, 0], paints[actor, 1]
                # The darker and the farther, the weaker the echo.
                loss += (1 - loss) * distance / _RANGE_M * max(0.7 - 1.5 * reflectivity, 0.0)
            ray = beam * _TURN + column
            if dropouts and _uniform(seed, ray) < loss + 0.005:
                continue
            noise = _uniform(seed, ray + _PURPOSE) - _uniform(seed, ray + 2 * _PURPOSE)
            depth = _uniform(seed, ray + 3 * _PURPOSE)
            distance += noise * _RANGE_NOISE_M * math.sqrt(6) + depth * depth * roughness
            points[count, 0] = distance * bearings[beam, column, 0]
            points[count, 1] = distance * bearings[beam, column, 1]
            points[count, 2] = distance * BEAM_SLOPES[beam] + BEAM_HEIGHTS_M[beam]
            points[count, 3] = min(max(int(100 * reflectivity + 24 * (depth * 1024 % 1 - 0.5)), 0), 99) / 100
            count += 1
    return count


@kernel
def _blocks(boxes: Floats, actor: int, azimuth: float, slope: float, distance: float) -> bool:
    """Whether a box lies on the line of sight from the upper lasers to something at `distance`."""
    x, y, yaw = boxes[actor, 0], boxes[actor, 1], boxes[actor, 6]
    enter, leave = 0.0, distance
    for offset, rate, side in (
        (x * math.cos(yaw) + y * math.sin(yaw), math.cos(azimuth - yaw), boxes[actor, 3]),
        (y * math.cos(yaw) - x * math.sin(yaw), math.sin(azimuth - yaw), boxes[actor, 4]),
        (boxes[actor, 2] - BEAM_HEIGHTS_M[0], slope, boxes[actor, 5]),
    ):
        enter = max(enter, offset / rate - side / 2 / abs(rate))
        leave = min(leave, offset / rate + side / 2 / abs(rate))
    return enter < leave


@kernel
def _count_clear_lines(boxes: Floats, solid: Mask, spans: Floats, shares: Floats) -> None:
    for actor in range(len(boxes)):
        spans[actor, 0], spans[actor, 1], spans[actor, 2] = _bearing_span(boxes, actor)
    for target in range(len(shares)):
        distance = math.hypot(boxes[target, 0], boxes[target, 1])
        for column in range(8):
            azimuth = spans[target, 0] + (spans[target, 1] - spans[target, 0]) * (column + 0.5) / 8
            low = middle = high = True
            slope, rise = (boxes[target, 2] - BEAM_HEIGHTS_M[0]) / distance, 0.3 * boxes[target, 5] / distance
            for other in range(len(boxes)):
                before = solid[other] and other != target and spans[other, 2] < distance
                if before and (azimuth - spans[other, 0]) % math.tau < spans[other, 1] - spans[other, 0]:
                    low = low and not _blocks(boxes, other, azimuth, slope - rise, distance)
                    middle = middle and not _blocks(boxes, other, azimuth, slope, distance)
                    high = high and not _blocks(boxes, other, azimuth, slope + rise, distance)
            shares[target] += int(low) + int(middle) + int(high)


def visible_shares(boxes: Floats, solid: Mask, count: int) -> Floats:
    """For the first `count` boxes, the share of 24 lines of sight to each that no `solid` box blocks."""
    shares = np.zeros(count)
    _count_clear_lines(boxes, solid, np.empty((len(boxes), 3)), shares)
    return shares / 24


def _bearings(columns: int, seed: int) -> Floats:
    """(beams, columns, 2) horizontal unit vectors. Each laser fires at its own phase of the azimuth step."""
    phases = (np.arange(len(BEAM_SLOPES)) * 0.618 + seed % 1000 / 1000) % 1
    turns = np.outer(
        np.exp(1j * AZIMUTH_STEP * phases), np.exp(1j * AZIMUTH_STEP * (np.arange(columns) - columns // 2))
    )
    return turns.view(np.float64).reshape(len(phases), columns, 2)


def scan(world: World, full_circle: bool, dropouts: bool) -> Floats:
    """(P, 4) float32 points with intensities in 0..1, all round or over the camera's azimuths."""
    bearings = _bearings(
        _TURN if full_circle else 2 * math.ceil(VIEW_HALF_ANGLE / AZIMUTH_STEP), world.noise_seed
    )
    range_m, (hit, hit_parts) = np.empty(bearings.shape[:2]), np.empty((2, *bearings.shape[:2]), np.int32)
    rays, library = (bearings, range_m, hit, hit_parts), all_shapes()
    if not dropouts:
        library = library._replace(materials=library.materials * [1, 0, 0, 1])
    boxes = np.concatenate([world.objects.boxes, world.clutter])
    # Near actors first, so that most rays have ended before they are tried on far ones.
    order = np.argsort(np.hypot(boxes[:, 0], boxes[:, 1]))
    _cast_ground(np.array(world.ground), bearings, range_m, hit)
    _cast_actors(boxes, order, world.shapes, library, world.noise_seed, *rays)
    points = np.empty((range_m.size, 4), np.float32)
    return points[: _returns(library.materials, world.paints, dropouts, world.noise_seed, *rays, points)]
