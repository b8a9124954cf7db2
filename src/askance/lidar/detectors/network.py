"""Runs a built-in network as a detector: arrays of points in, `Detections` out."""

import copy
import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from askance.arrays import Floats
from askance.errors import InputError
from askance.execution.hashing import code_fingerprint, file_sha256, fingerprint
from askance.lidar.boxes import Detections
from askance.lidar.detectors.protocol import DetectorCard
from askance.lidar.networks.checkpoints import load_network
from askance.lidar.networks.network import Clouds, Network
from askance.lidar.networks.settings import NetworkSettings
from askance.limits import MAX_POINTS_PER_SCAN, check_limit
from askance.models.devices import Runtime

_GPU_BATCH = 16
_SAMPLED_POINTS = 64


def _fingerprint(network: Network, runtime: Runtime) -> str | None:
    """A hash of the loaded tensors, since their file may have changed. None if a layer is the user's own."""
    if not all(type(layer).__module__.startswith(("askance.", "torch.nn.")) for layer in network.modules()):
        return None
    weights = (value.cpu().numpy() for value in network.state_dict().values())
    lidar_code = "lidar/detectors/network.py", "lidar/networks", "lidar/boxes.py"
    code = code_fingerprint(*lidar_code, "geometry", "models/devices.py", "kernels")
    # Vector widths decide how sums round.
    machine = torch.__version__, torch.backends.cpu.get_cpu_capability(), str(runtime)
    return fingerprint(*weights, network.settings.model_dump_json(), code, *machine)


def input_card(settings: NetworkSettings, name: str) -> DetectorCard:
    """The classes of a network and the input that it expects, both in training and in use."""
    uses_tanh = "intensity" in settings.tanh_fields
    return DetectorCard(
        name,
        classes=settings.classes,
        fields=settings.fields,
        # Tanh expects most values below 1, and would flatten a range of 0..255.
        intensity_max=1 if uses_tanh else settings.intensity_max,
        intensity_open_ended=uses_tanh,
        crops_to_view=settings.crops_to_view,
        drops_no_label_zones=settings.drops_no_label_zones,
    )


def _card(network: Network, name: str, runtime: Runtime, weights_sha256: str | None) -> DetectorCard:
    return replace(
        input_card(network.settings, name),
        bounds_m=network.settings.bounds_m,
        sweeps=network.settings.sweeps,
        fingerprint=_fingerprint(network, runtime),
        made_by_askance=True,
        weights_sha256=weights_sha256,
        runtime=str(runtime),
        on_gpu=runtime.device.type == "cuda",
        # Alone in its batch, a frame's answer cannot depend on its neighbours, not even by rounding.
        batch_size=1 if runtime.device.type == "cpu" else _GPU_BATCH,
    )


def _check_intensity(points: Floats, settings: NetworkSettings, name: str) -> None:
    """Refuse intensities far above those of training, as a direct caller may pass. Samples a few points."""
    top = settings.intensity_max
    if top is None or "intensity" not in settings.fields or "intensity" in settings.tanh_fields:
        return
    sample = points[:: len(points) // _SAMPLED_POINTS + 1]
    values = sample[sample[:, 0] < settings.bounds_m[3], settings.fields.index("intensity")]
    if 2 * np.count_nonzero(values > 2 * top) > len(values):
        raise InputError(
            f"{name} was trained on intensities in 0..{top:g}, and most of this cloud's are far above. "
            "Divide them by the top of their range, such as 255"
        )


class NetworkDetector:
    """A detector that runs a frozen copy of `network`. The original is not changed."""

    def __init__(
        self, network: Network, name: str, runtime: Runtime, weights_sha256: str | None = None
    ) -> None:
        self.card = _card(network, name, runtime, weights_sha256)
        self._runtime, self._settings, self._given = runtime, network.settings, copy.deepcopy(network)
        self._batch_size = self.card.batch_size

    @functools.cached_property
    def _network(self) -> Network:
        """Frozen at the first call, which never comes if workers or the cache give every answer."""
        # A copy, so that an interruption leaves nothing half frozen.
        network = copy.deepcopy(self._given)
        network.freeze(self._runtime)
        del self._given
        return network

    def __call__(self, clouds: Sequence[Floats], /) -> list[Detections]:
        checked = [self._checked(cloud) for cloud in clouds]
        found: list[Detections] = []
        while len(found) < len(checked):
            batch = checked[len(found) : len(found) + self._batch_size]
            try:
                found += self._detect(batch)
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    raise InputError(f"the GPU has too little free memory for {self.card.name}") from error
                self._batch_size = len(batch) // 2
        return found

    def _checked(self, cloud: Floats) -> Floats:
        points, fields = np.asarray(cloud, dtype=np.float32), self.card.fields
        if points.ndim != 2 or points.shape[1] != len(fields):
            raise InputError(
                f"{self.card.name} takes a list of clouds of shape (points, {len(fields)}), with "
                f"{', '.join(fields)}; it was given one of shape {points.shape}"
            )
        check_limit(len(points), MAX_POINTS_PER_SCAN, "points in a scan", self.card.name)
        _check_intensity(points, self._settings, self.card.name)
        return points

    def _detect(self, clouds: Sequence[Floats]) -> list[Detections]:
        network = self._network
        with torch.inference_mode(), self._runtime.computing():
            found = network.detect(Clouds.of(clouds).to(self._runtime.device))
            # One table, so that the host waits for a GPU only once.
            columns = [found.boxes, found.scores[..., None], found.labels[..., None], found.valid[..., None]]
            table = torch.cat(columns, dim=2).cpu().numpy()
        names, source = np.array(self.card.classes), f"{self.card.name} ({self.card.runtime})"
        kept = (rows[(rows[:, -1] > 0) & (len(cloud) > 0)] for rows, cloud in zip(table, clouds, strict=True))
        return [
            Detections.checked(rows[:, :-3], rows[:, -3], names[rows[:, -2].astype(int)], source=source)
            for rows in kept
        ]


def load_network_detector(
    weights: Path, config: Path | None = None, *, device: str | None = None, precision: str = "float32"
) -> NetworkDetector:
    """A detector from a weights file, with OpenPCDet's YAML file `config` where it needs one."""
    runtime = Runtime.resolve(device, precision)
    return NetworkDetector(load_network(weights, config), weights.stem, runtime, file_sha256(weights))
