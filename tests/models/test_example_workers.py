"""The example workers' reading of configurations, against stand-ins for OpenPCDet and MMDetection3D."""

import runpy
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest

from askance.models import worker

EXAMPLES = Path(__file__).parents[2] / "examples"
BOUNDS = [-50, -50, -5, 50, 50, 3]
STAND_INS = "torch pcdet.config pcdet.datasets pcdet.models pcdet.utils.common_utils"
STAND_INS += " mmdet3d.apis mmengine.config mmengine.runner"


class Config(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


@pytest.fixture
def stated(tmp_path, monkeypatch):
    """Runs an example on a configuration, and gives what it passes to `serve`."""
    monkeypatch.chdir(tmp_path)
    Path("weights").touch()

    def run(script, config, *options):
        library = MagicMock(cfg=config, **{"Config.fromfile.return_value": config})
        for name in (*STAND_INS.split(), "askance_worker"):
            monkeypatch.setitem(sys.modules, name, library)
        monkeypatch.setattr(sys, "argv", [script, "config", "weights", *options])
        runpy.run_path(EXAMPLES / f"{script}_worker.py")
        return Config(library.serve.call_args.kwargs)

    return run


def openpcdet(dataset, **data):
    data = Config(
        DATASET=dataset,
        POINT_CLOUD_RANGE=BOUNDS,
        POINT_FEATURE_ENCODING=Config(src_feature_list=["x", "y", "z", "intensity", "timestamp"]),
        DATA_PROCESSOR=[{"NAME": "shuffle_points"}, {"NAME": "transform_points_to_voxels"}],
        **data,
    )
    return Config(DATA_CONFIG=data, CLASS_NAMES=["car"], MODEL=Config(NAME="CenterPoint"))


def test_openpcdet_does_not_shuffle_and_states_its_needs(stated):
    needs = stated("openpcdet", config := openpcdet("LyftDataset", MAX_SWEEPS=5))
    assert config.DATA_CONFIG.DATA_PROCESSOR == [{"NAME": "transform_points_to_voxels"}]
    assert (needs.sweeps, needs.bounds_m, needs.fields[4], needs.on_gpu) == (5, BOUNDS, "time_lag", True)
    assert set(needs) <= set(worker.ATTRIBUTES)


@pytest.mark.parametrize("disabled", [True, False])
def test_openpcdet_counts_waymos_frames_and_follows_its_zone_flag(stated, disabled):
    frames = Config(ENABLED=True, SAMPLE_OFFSET=[-3, 0])
    config = openpcdet("WaymoDataset", SEQUENCE_CONFIG=frames, DISABLE_NLZ_FLAG_ON_POINTS=disabled)
    needs = stated("openpcdet", config)
    assert (needs.sweeps, needs.drops_no_label_zones) == (4, not disabled)
    assert stated("openpcdet", config, "--sweeps", "1").sweeps == 1


def mmdetection3d(named, *steps):
    inner = [Config(type=named("PointsRangeFilter"), point_cloud_range=BOUNDS), Config(type="PointShuffle")]
    pipeline = [
        Config(type=named("LoadPointsFromFile"), use_dim=5),
        *(Config(type=named(name)) for name in steps),
        Config(type=named("MultiScaleFlipAug3D"), transforms=inner),
    ]
    data = Config(type=named("NuScenesDataset"), pipeline=pipeline, box_type_3d="LiDAR")
    return Config(test_dataloader=Config(dataset=data), model={})


@pytest.mark.parametrize("named", [str, lambda name: type(name, (), {})], ids=["names", "classes"])
def test_mmdetection3d_leaves_the_sweeps_to_askance(stated, named):
    needs = stated("mmdetection3d", config := mmdetection3d(named, "LoadPointsFromMultiSweeps"))
    assert (needs.sweeps, needs.fields, needs.intensity_max) == (11, ["x", "y", "z", "time_lag"], 255)
    assert [step.get("point_cloud_range") for step in config.test_dataloader.dataset.pipeline] == [
        None,
        BOUNDS,
    ]
    assert needs.bounds_m == BOUNDS
    assert set(needs) <= set(worker.ATTRIBUTES)
    assert stated("mmdetection3d", mmdetection3d(named)).fields[4] == "ring"


def test_models_that_need_images_are_refused(stated):
    with pytest.raises(SystemExit, match="needs camera images"):
        stated("openpcdet", openpcdet("KittiDataset", GET_ITEM_LIST=["images", "points"]))
    with pytest.raises(SystemExit, match="needs camera images"):
        stated("mmdetection3d", mmdetection3d(str, "LoadImageFromFile"))


def test_a_sample_of_points_changes_only_where_the_cloud_does():
    cloud = np.random.default_rng(0).uniform(-35, 35, (4000, 4)).astype(np.float32)
    whole, less = ({*map(bytes, worker.sample_points(part, 2000, 40))} for part in (cloud, cloud[50:]))
    assert len(whole) == len(less) == 2000
    assert len(less - whole) <= 50
    assert whole >= {*map(bytes, cloud[np.linalg.norm(cloud[:, :3], axis=1) >= 40])}
    repeated = worker.sample_points(cloud[:3], 8)
    assert (len(repeated), {*map(bytes, repeated)}) == (8, {*map(bytes, cloud[:3])})
