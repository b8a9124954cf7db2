"""Attacks on 2D detectors, and a monitor that notices them.

"The paper", in this package, is "Weighted Average Precision: Adversarial Example Detection in the Visual
Perception of Autonomous Vehicles".

The public names stand in `__init__.pyi`, and are imported when first used.
"""

import lazy_loader

from askance.errors import needs_extra

_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = needs_extra("camera", "Work on camera images")(_import_name)
