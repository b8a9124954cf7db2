import numpy as np
import pytest

from askance import lidar
from askance.geometry import iou_3d
from askance.lidar.training import train
from tests.support.training import ARCHITECTURES, trainable_settings

GPU = pytest.mark.gpu


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU)])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_architecture_overfits_a_few_scenes(architecture, device, yard, tmp_path):
    run = train(
        yard,
        tmp_path / "learnt.safetensors",
        arch=trainable_settings(architecture),
        steps=120,
        learning_rate=0.02,
        augment=False,
        device=device,
        loaders=0,
    )

    scenes = [yard.scene(frame_id) for frame_id in yard.frame_ids]
    found = lidar.load_detector(run.path, device)([scene.points for scene in scenes])
    ious = [iou_3d(scene.objects.boxes, boxes.boxes) for scene, boxes in zip(scenes, found, strict=True)]
    assert (np.concatenate([overlaps.max(axis=1, initial=0) for overlaps in ious]) >= 0.7).sum() >= 7
    assert sum((boxes.scores > 0.5).sum() for boxes in found) <= 10


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@GPU
def test_mixed_precision_starts_at_the_loss_of_float32(architecture, precision, yard, tmp_path):
    options = {"arch": trainable_settings(architecture), "steps": 3, "device": "cuda", "loaders": 0}
    full, mixed = (
        train(yard, tmp_path / "x.pth", precision=name, **options) for name in ("float32", precision)
    )
    assert mixed.losses[0] == pytest.approx(full.losses[0], rel=0.15)
    assert mixed.losses != full.losses
