"""Scaling the objects of a scene. Size attacks and hardening only choose the scales."""

from askance.lidar.perturbations.scaling.scenes import (
    STYLES,
    Scaling,
    ScalingStyle,
    as_scales,
    scale_scene,
    scaled_objects,
)

__all__ = ["STYLES", "Scaling", "ScalingStyle", "as_scales", "scale_scene", "scaled_objects"]
