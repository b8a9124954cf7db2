"""nuscenes-devkit as an oracle. It runs in a process of its own, since it pins an older NumPy.

ASKANCE_DEVKIT_PYTHON names the Python that has it; by default, this one.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile

import numpy as np

MISSING = 3


def ask_devkit(jobs):
    """For each (root, results file or None), the devkit's figures or samples. None without a devkit."""
    python = os.environ.get("ASKANCE_DEVKIT_PYTHON", sys.executable)
    plain = {name: [path and str(path) for path in job] for name, job in jobs.items()}
    run = subprocess.run(
        [python, "-I", __file__], input=pickle.dumps(plain), capture_output=True, check=False
    )
    assert run.returncode in (0, MISSING), run.stderr.decode()
    return pickle.loads(run.stdout) if run.returncode == 0 else None


def _sample(release, record):
    from nuscenes.eval.common.utils import quaternion_yaw
    from nuscenes.utils.data_classes import LidarPointCloud

    path, boxes, _ = release.get_sample_data(record["data"]["LIDAR_TOP"])
    sample = {
        "scene": record["scene_token"],
        "channels": sorted(record["data"]),
        "boxes": np.array(
            [[*box.center, *box.wlh[[1, 0, 2]], quaternion_yaw(box.orientation)] for box in boxes]
        ),
        "velocities": np.array([release.box_velocity(box.token) for box in boxes]),
    }
    for sweeps in range(10 * os.path.exists(path), 0, -1):  # noqa: PTH110
        try:
            cloud, lags = LidarPointCloud.from_file_multisweep(
                release, record, "LIDAR_TOP", "LIDAR_TOP", sweeps
            )
        except FileNotFoundError:
            continue
        return sample | {"points": np.vstack([cloud.points, lags]).T}
    return sample


def _answer(root, results):
    from nuscenes import NuScenes
    from nuscenes.eval.common.config import config_factory
    from nuscenes.eval.detection.evaluate import DetectionEval
    from nuscenes.utils import splits

    release = NuScenes("v1.0-mini", root, verbose=False)
    if results is None:
        return {
            "val": splits.val,
            "samples": {record["token"]: _sample(release, record) for record in release.sample},
        }
    with tempfile.TemporaryDirectory() as folder:
        scorer = DetectionEval(
            release, config_factory("detection_cvpr_2019"), results, "mini_val", folder, False
        )
    return json.loads(json.dumps(scorer.evaluate()[0].serialize()))


if __name__ == "__main__":
    try:
        import nuscenes  # noqa: F401
    except ModuleNotFoundError:
        sys.exit(MISSING)
    jobs = pickle.load(sys.stdin.buffer)
    pickle.dump({name: _answer(*job) for name, job in jobs.items()}, sys.stdout.buffer)
