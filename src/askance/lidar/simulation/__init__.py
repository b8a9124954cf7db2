"""A ray-cast LiDAR simulator: streets made from a seed, scanned by a sensor like KITTI's."""

from askance.lidar.simulation.dataset import SimulatedDataset, write_simulated

__all__ = ["SimulatedDataset", "write_simulated"]
