"""Audit and harden 3D detectors against changes of object size."""
