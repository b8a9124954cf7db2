"""3D detectors: the protocol, and adapters to users models."""
