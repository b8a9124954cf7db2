"""Audit and harden 3D detectors against changes of object size."""

from typing import TYPE_CHECKING, Any

from askance.errors import needs_extra
from askance.lidar.attacking import attack, attack_scene
from askance.lidar.auditing.conclusion import Audit
from askance.lidar.auditing.gates import RecallFloor, regressions
from askance.lidar.auditing.live import audit
from askance.lidar.auditing.offline import audit_predictions
from askance.lidar.auditing.results import AuditResults
from askance.lidar.boxes import Detections, Objects
from askance.lidar.datasets import Dataset, open_dataset
from askance.lidar.detecting import detect
from askance.lidar.detectors.loading import load_detector
from askance.lidar.detectors.protocol import Detector, DetectorCard
from askance.lidar.evaluating import evaluate
from askance.lidar.export import Manifest
from askance.lidar.hardening import RandomScaling, Scar, harden
from askance.lidar.repair import RepairedDetector
from askance.lidar.scaling import scale_scene
from askance.lidar.scene import Scene
from askance.lidar.simulation import SimulatedDataset
from askance.lidar.size_analysis import sizes
from askance.lidar.viewing import view

if TYPE_CHECKING:
    from askance.lidar.training import train as train

__all__ = [
    "Audit",
    "AuditResults",
    "Dataset",
    "Detections",
    "Detector",
    "DetectorCard",
    "Manifest",
    "Objects",
    "RandomScaling",
    "RecallFloor",
    "RepairedDetector",
    "Scar",
    "Scene",
    "SimulatedDataset",
    "attack",
    "attack_scene",
    "audit",
    "audit_predictions",
    "detect",
    "evaluate",
    "harden",
    "load_detector",
    "open_dataset",
    "regressions",
    "scale_scene",
    "sizes",
    "view",
]


def __getattr__(name: str) -> Any:
    """`train` needs PyTorch, which the rest does not, so it is imported when first used."""
    if name != "train":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("torch", "Training"):
        from askance.lidar.training import train

    return train
