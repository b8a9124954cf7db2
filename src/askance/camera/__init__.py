"""Attacks on 2D detectors, and a monitor that notices them.

Names are imported when first used, so that this package imports without the `camera` extra.
"""

import importlib
from typing import TYPE_CHECKING, Any

from askance.errors import needs_extra

if TYPE_CHECKING:
    from askance.camera.attacking import attack as attack
    from askance.camera.auditing.results import AuditResults as AuditResults
    from askance.camera.auditing.running import Audit as Audit
    from askance.camera.auditing.running import audit as audit
    from askance.camera.calibration import calibrate as calibrate
    from askance.camera.detecting import detect as detect
    from askance.camera.detections import Detections as Detections
    from askance.camera.detectors import Detector as Detector
    from askance.camera.detectors import load_detector as load_detector
    from askance.camera.distances import WapConstants as WapConstants
    from askance.camera.distances import map_distance as map_distance
    from askance.camera.distances import wap as wap
    from askance.camera.guard import Verdict as Verdict
    from askance.camera.monitor import Monitor as Monitor
    from askance.camera.sources import Frame as Frame
    from askance.camera.sources import open_source as open_source
    from askance.camera.squeezers import Squeezer as Squeezer
    from askance.camera.tracking import Tracker as Tracker
    from askance.camera.tracking import TrackerSettings as TrackerSettings

_NAMES_BY_MODULE = {
    "attacking": ["attack"],
    "auditing.results": ["AuditResults"],
    "auditing.running": ["Audit", "audit"],
    "calibration": ["calibrate"],
    "detecting": ["detect"],
    "detections": ["Detections"],
    "detectors": ["Detector", "load_detector"],
    "distances": ["WapConstants", "map_distance", "wap"],
    "guard": ["Verdict"],
    "monitor": ["Monitor"],
    "sources": ["Frame", "open_source"],
    "squeezers": ["Squeezer"],
    "tracking": ["Tracker", "TrackerSettings"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}


def __dir__() -> list[str]:
    return sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("camera", "Work on camera images"):
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
