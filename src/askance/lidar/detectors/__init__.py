"""3D detectors: the protocol, adapters for users' models, and querying them."""
