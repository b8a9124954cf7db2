"""Perturbations and a search that are not scales, with effects on the toy scenes that are known by hand."""

import numpy as np

from askance.lidar.attacks import Plan, QueryAttack

SHIFT = np.array([1.0, 0.5, 0, 0, 0, 0, 0])


def hide_beyond(range_m):
    """The toy cars stand at about 16, 30 and 44 m."""
    return lambda scene, rng: scene.keeping(scene.points[:, 0] < range_m)


def mixed():
    """Removes the furthest car's points, moves all the rest with the labels, and adds some road at random."""

    def perturb(scene, rng):
        scene = hide_beyond(37)(scene, rng)
        scene = scene.with_points(scene.points[:, :3] + SHIFT[:3]).with_boxes(scene.objects.boxes + SHIFT)
        return scene.adding(rng.uniform([5, -2, -1.8], [9, 2, -1.7], (7, 3)))

    return perturb


class LeastFog(QueryAttack):
    """Hides more and more of each scene, until the detector loses a box."""

    def plan(self, scenes, probe, rules):
        plans = []
        for scene, clean in zip(scenes, probe(scenes), strict=True):
            tries = map(hide_beyond, (60, 37, 23))
            chosen = next(each for each in tries if len(probe([each(scene, None)])[0]) < len(clean))
            plans.append(Plan(perturbation=chosen))
        return plans
