"""Askance tests and protects the perception of self-driving vehicles.

`askance.lidar` audits and hardens 3D detectors; `askance.camera` audits and monitors 2D ones.
"""

__version__ = "0.2.0"
