"""Changes to a LiDAR scene. Each maps a scene to a scene."""
