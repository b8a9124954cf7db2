"""Applying scales to the objects of a scene. Attacks and hardening only choose the scales."""

from askance.lidar.perturbations.scaling.apply import (
    STYLES,
    ScalingStyle,
    as_scales,
    scale_scene,
    scaled_objects,
)

__all__ = ["STYLES", "ScalingStyle", "as_scales", "scale_scene", "scaled_objects"]
