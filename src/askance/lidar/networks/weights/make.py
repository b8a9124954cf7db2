"""Makes the two shipped detectors, from simulated scenes alone.

python -m askance.lidar.networks.weights.make [plain] [hardened]
"""

import sys
import tempfile
from pathlib import Path

from askance.lidar.networks import load_network, save_network
from askance.lidar.simulation import SimulatedDataset
from askance.lidar.training import train

_SCAR = {"plain": None, "hardened": 0.4}
# The demo and the measurements use seeds below 100.
_FRAMES, _SEED = 4000, 1000


def make(name: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        dataset, full = SimulatedDataset(_FRAMES, _SEED), Path(folder) / "full.safetensors"
        train(dataset, full, arch="compact", classes=["Car"], scar=_SCAR[name], progress=True)
        save_network(load_network(full), Path(__file__).with_name(f"{name}.safetensors"), half=True)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or _SCAR:
        make(chosen)
