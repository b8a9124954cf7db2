"""Audit and harden 3D detectors against changes to LiDAR scenes, such as of object size.

"ScAR", "the paper" and "the authors" mean Lu and Radha's ScAR (IROS 2023); see `docs/scar.md`.
The public names are listed in `__init__.pyi`, and are imported when first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
