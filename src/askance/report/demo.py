"""The demo: the two shipped detectors, audited side by side on simulated scenes."""

from pathlib import Path

from askance import lidar
from askance.errors import needs_extra
from askance.report.lidar import audit_folder, write_audit

_WEIGHTS = Path(lidar.__file__).parent / "networks/weights"
_SIZES = [f"blind:{sigma}" for sigma in (-0.3, -0.2, -0.1, 0.1, 0.2, 0.3)]
#: One condition of each kind: weather, sensor, mounting and lasers.
_CONDITIONS = [
    "fog:300",
    "fog:100",
    "fog:50",
    "beams:32",
    "beams:16",
    "pitch:0.5",
    "pitch:1",
    "pitch:2",
    "spoof:200",
]
_GATE = "blind:0.3 hazard<=20"


def run_demo(out: Path | str, frames: int, *, progress: bool = False) -> lidar.Audit:
    """Audit the plain and the hardened compact detector, and write the audit's folder to `out`."""
    with audit_folder(out) as folder:
        with needs_extra("torch", "The demo"):
            import torch  # noqa: F401
        # A GPU would spend longer on its first kernels than a CPU does on all frames.
        detectors = {
            name: lidar.load_detector(_WEIGHTS / f"{name}.safetensors", "cpu")
            for name in ("plain", "hardened")
        }
        scenes = lidar.SimulatedDataset(frames)
        audit = lidar.audit(
            scenes, detectors, [*_SIZES, *_CONDITIONS], classes=["Car"], require=[_GATE], progress=progress
        )
        audit = audit.with_command(f"askance demo --frames {frames}")
        write_audit(audit, folder)
    return audit
