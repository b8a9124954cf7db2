"""Makes the two shipped detectors, from simulated scenes alone.

python -m askance.lidar.networks.weights.make [plain] [hardened]
"""

import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np

from askance.geometry import box_owners
from askance.lidar.networks import load_network, save_network
from askance.lidar.simulation import SimulatedDataset
from askance.lidar.training import train

_SCAR = {"plain": None, "hardened": 0.4}
# The demo and the measurements use seeds below 100.
_FRAMES, _SEED = 1000, 1000
_STEPS, _BATCH_SIZE = 800, 2


def _write_cars(dataset: SimulatedDataset, folder: Path) -> None:
    """An object database to paste from, since a simulated frame holds only a few cars."""
    records: list[dict[str, object]] = []
    for scene in map(dataset.scene, dataset.frame_ids):
        owners = box_owners(scene.points, scene.objects.boxes)
        for row in np.flatnonzero(scene.objects.labels == "Car"):
            box, path = scene.objects.boxes[row], f"{len(records)}.bin"
            points = scene.points[owners == row] - (*box[:3], 0)
            points.astype("<f4").tofile(folder / path)
            records.append({"path": path, "box3d_lidar": box, "num_points_in_gt": len(points)})
    (folder / "dbinfos.pkl").write_bytes(pickle.dumps({"Car": records}))


def make(names: list[str]) -> None:
    dataset = SimulatedDataset(_FRAMES, _SEED)
    with tempfile.TemporaryDirectory() as folder:
        _write_cars(dataset, Path(folder))
        for name in names:
            run = train(
                dataset,
                Path(folder) / f"{name}.safetensors",
                arch="compact",
                classes=["Car"],
                objects=folder,
                scar=_SCAR[name],
                steps=_STEPS,
                batch_size=_BATCH_SIZE,
                held_out_frames=0,
                progress=True,
            )
            save_network(load_network(run.path), Path(__file__).with_name(run.path.name), half=True)


if __name__ == "__main__":
    make(sys.argv[1:] or list(_SCAR))
