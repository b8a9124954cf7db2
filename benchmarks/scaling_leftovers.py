"""What shrinking leaves behind of real cars, and what else it moves.

    python benchmarks/scaling_leftovers.py KITTI_ROOT [SPLIT]

A car's true extent is not labelled, so it is estimated in two ways, neither with scaling's own margin.
"Near": the points within 0.3 m of the label and 0.2 m above its bottom face. "Connected": the points that
chain to the label's in steps of 0.2 m, up to 1 m out, above a ground plane fitted around the car.
"""

import sys

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from askance import lidar
from askance.geometry import box_owners

LEAST_POINTS = 60


def ground_heights(local, ring):
    """Each point's height above a plane through the low points of the ring; the label's floor if too few."""
    low = ring & (np.abs(local[:, 2]) < 0.4)
    design, height = np.column_stack([local[:, :2], np.ones(len(local))]), local[:, 2]
    for tolerance_m in (0.15, 0.08, 0.05):
        if low.sum() < 20:
            break
        ridge = np.diag([5.0, 5.0, 0.0])
        plane = np.linalg.solve(design[low].T @ design[low] + ridge, design[low].T @ local[low, 2])
        height = local[:, 2] - design @ plane
        low &= np.abs(height) < tolerance_m
    return height


def measure(scene, car, owners, style):
    box = scene.objects.boxes[car]
    scales = np.where(np.arange(len(scene.objects)) == car, 0.8, 1.0)
    scaled = lidar.scale_scene(scene, scales, style)
    near = np.abs(scene.points[:, :2] - box[:2]).max(axis=1) < 6
    points, owners = scene.points[near, :3], owners[near]
    after = scaled.points[np.abs(scaled.points[:, :2] - box[:2]).max(axis=1) < 6, :3]
    stayed = KDTree(after).query(points)[0] < 1e-4
    cos, sin = np.cos(box[6]), np.sin(box[6])
    local = (points - box[:3]) @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    outside_m = (np.abs(local) - box[3:6] / 2).max(axis=1)
    local[:, 2] += box[5] / 2
    own, free = owners == car, owners < 0
    height = ground_heights(local, free & (outside_m > 0.3) & (outside_m < 2))
    standing = np.flatnonzero((own | free) & (outside_m < 1) & (height > 0.15))
    tree = KDTree(local[standing])
    groups = connected_components(tree.sparse_distance_matrix(tree, 0.2), directed=False)[1]
    connected = np.zeros(len(local), bool)
    connected[standing[np.isin(groups, groups[own[standing]])]] = True
    return {
        "points": own.sum(),
        "near": (free & stayed & (outside_m < 0.3) & (local[:, 2] > 0.2)).sum(),
        "connected": (free & stayed & connected).sum(),
        "ground around": (free & (outside_m < 0.5) & (height < 0.1)).sum(),
        "ground moved": (free & ~stayed & (outside_m < 0.5) & (height < 0.1)).sum(),
        "unconnected moved": (free & ~stayed & ~connected & (height > 0.15)).sum(),
        "neighbours moved": (~own & ~free & ~stayed).sum(),
    }


def main(root, split="val"):
    dataset = lidar.open_dataset(root, split=split)
    cars = {style: [] for style in ("paper", "grounded", "rescan")}
    for frame_id in dataset.frame_ids:
        scene = dataset.scene(frame_id)
        owners = box_owners(scene.points, scene.objects.boxes)
        for car in np.flatnonzero(scene.objects.labels == "Car"):
            if (owners == car).sum() >= LEAST_POINTS:
                for style, rows in cars.items():
                    rows.append(measure(scene, car, owners, style))
    for style, rows in cars.items():
        print(f"{style}: {len(rows)} cars, each shrunk by 20% in turn")
        for key in ("near", "connected"):
            print(f"  leave over a tenth behind, {key}: {sum(row[key] > row['points'] / 10 for row in rows)}")
        print("  in all:", ", ".join(f"{key} {sum(row[key] for row in rows):,}" for key in rows[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
