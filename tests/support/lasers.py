"""An oracle for a KITTI scan's lasers, from the order of its rows, which rescanning does not look at."""

import numpy as np

AZIMUTH_STEP = np.radians(0.18)


def polar(points):
    return np.hypot(points[:, 0], points[:, 1]), np.arctan2(points[:, 1], points[:, 0])


def kitti_lasers(points):
    """(lasers, 2): the slope and height of each. A file lists each laser's turn, starting straight ahead."""
    reach, azimuth = polar(points)
    # In a cropped scan a turn runs up to the left edge, jumps to the right edge, and runs on to the middle.
    turns = np.append(0, np.cumsum(np.diff(azimuth % (2 * np.pi)) < -0.05))
    lasers = []
    for turn in np.unique(turns):
        rows = np.flatnonzero(turns == turn)
        if len(rows) >= 10 and np.ptp(reach[rows]) > 0.1:
            laser = np.polyfit(reach[rows], points[rows, 2], 1)
            if abs(np.polyval(laser, reach[rows]) - points[rows, 2]).max() < 0.005:
                lasers.append(laser)
    return np.array(lasers)


def nearest_lasers(points, lasers):
    """For each point the laser whose cone is nearest, and how many degrees it is off that cone."""
    reach = polar(points)[0][:, None]
    off = np.degrees(abs((points[:, 2:3] - lasers[:, 1]) / reach - lasers[:, 0]))
    return off.argmin(axis=1), off.min(axis=1)


def seen_through(points, lasers):
    """Whether each point has another, a metre or more behind it, on the same ray."""
    (reach, azimuth), laser = polar(points), nearest_lasers(points, lasers)[0]
    order = np.lexsort((azimuth, laser))
    same_ray = (np.diff(laser[order]) == 0) & (np.diff(azimuth[order]) < AZIMUTH_STEP / 4)
    rise, through = np.diff(reach[order]), np.zeros(len(points), bool)
    through[order[:-1][same_ray & (rise > 1)]] = through[order[1:][same_ray & (rise < -1)]] = True
    return through
