"""Every command and its API call, on a few frames and on large ones, beside a plain script for the same work.

python benchmarks/commands.py

A large LiDAR frame is a simulated 360° car park of 200 cars, filled up to 200,000 points as Waymo's largest
scans are. A command's time includes starting Python; the API's and the baseline's are of later calls. Every
run has an empty cache. The slow LiDAR baselines are timed on one large frame, since all are alike.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import av
import baselines
import cv2
import numpy as np
from timing import DATA, median_seconds, print_machine

from askance import camera, lidar
from askance.lidar.simulation import write_simulated
from askance.report.camera import save_audit as save_camera_audit
from askance.report.demo import run_demo
from askance.report.lidar import save_audit

POINTPILLARS, YOLO = DATA / "openpcdet/pointpillar.pth", DATA / "darknet/yolo-fastest-1.1-xl.weights"
STILLS = DATA / "bdd100k/images/100k/train"
LARGE_FRAMES, LARGE_POINTS = 10, 200_000
_numbers = itertools.count()


class Baseline(NamedTuple):
    name: str
    run: Callable[[], object]
    #: The share of the frames that it runs on. Its time is scaled up to all of them.
    share: float = 1


def fresh(suffix=""):
    return f"out{next(_numbers)}{suffix}"


def uncached(work):
    def run():
        os.environ["ASKANCE_CACHE"] = os.path.abspath(fresh())  # noqa: PTH100
        return work()

    return run


def command(*arguments, out=None):
    """`out` is the suffix of the command's output, if it has one."""
    words = [sys.executable, "-m", "askance", *map(str, arguments)]
    return lambda: subprocess.run(
        words + ([] if out is None else ["--out", fresh(out)]), check=True, capture_output=True
    )


def measure(name, size, run_command, call, baseline=None):
    rivals = [uncached(run_command), uncached(call), *([baseline.run] if baseline else [])]
    command_s, call_s, *baseline_s = median_seconds(*rivals, rounds=3 if "--full" in sys.argv else 1)
    beside = " | "
    if baseline:
        seconds = baseline_s[0] / baseline.share
        beside = f"{baseline.name}: {seconds:.3g} s | {seconds / call_s:.3g}×"
    print(f"| `{name}` | {size} | {command_s:.1f} s | {call_s:.3g} s | {beside} |", flush=True)


def lidar_commands(size, root, frames, baseline_frames):
    def dataset():
        return lidar.open_dataset(root, "all", limit=frames)

    def timed(name, options, out, call, baseline=None):
        arguments = ["lidar", name, root, "--split", "all", "--limit", frames, *options]
        measure(f"lidar {name}", size, command(*arguments, out=out), call, baseline)

    ids, detector, found = dataset().frame_ids, lidar.load_detector(POINTPILLARS), fresh()
    lidar.detect(dataset(), detector, found)
    scans = [next(root.glob(f"training/velodyne*/{name}.bin")) for name in ids[:baseline_frames]]
    labels = [root / f"training/label_2/{name}.txt" for name in ids]
    answers = [next(Path(found).rglob(f"{name}.txt")) for name in ids]
    boxes = [own.boxes[np.isin(own.labels, dataset().usual_classes)] for own in map(dataset().objects, ids)]
    boxes, share = boxes[:baseline_frames], baseline_frames / frames
    eager, model = (
        baselines.EagerPillars(POINTPILLARS, baselines.read_scan(scans[0])),
        ["--model", POINTPILLARS],
    )

    def plain_audit():
        for points, own in zip(map(baselines.read_scan, scans), boxes, strict=True):
            eager(points), eager(baselines.scale_box_by_box(points, own, 1.2))

    def scaling(*factors):
        return Baseline("A NumPy loop", lambda: baselines.write_scaled(scans, boxes, factors, fresh()), share)

    timed(
        "sizes",
        [],
        None,
        lambda: lidar.sizes(dataset()),
        Baseline("Only reading", lambda: baselines.read_rows(labels)),
    )
    timed(
        "detect",
        model,
        "",
        lambda: lidar.detect(dataset(), detector, fresh()),
        Baseline("Eager PyTorch", lambda: [eager(baselines.read_scan(path)) for path in scans], share),
    )
    timed(
        "evaluate",
        [found],
        None,
        lambda: lidar.evaluate(dataset(), found),
        Baseline("Only reading", lambda: baselines.read_rows(labels + answers)),
    )
    timed(
        "attack",
        ["--attack", "blind:0.2"],
        "",
        lambda: lidar.attack(dataset(), "blind:0.2", fresh()),
        scaling(1.2),
    )
    timed("harden", [], "", lambda: lidar.harden(dataset(), fresh()), scaling(0.6, 0.8, 1, 1.2, 1.4))
    timed(
        "audit",
        [*model, "--attack", "blind:0.2", "--no-check"],
        "",
        lambda: save_audit(lidar.audit(dataset(), detector, ["blind:0.2"], check=False), fresh()),
        Baseline("Both", plain_audit, share),
    )
    timed(
        "train",
        ["--arch", "compact", "--steps", 4],
        ".safetensors",
        lambda: lidar.train(dataset(), fresh(".safetensors"), arch="compact", steps=4),
    )
    viewing = command("lidar", "view", root, "--split", "all", out=".rrd")
    measure("lidar view", size, viewing, lambda: lidar.view(dataset(), None, "blind:-0.2", out=fresh(".rrd")))


def large_frames():
    def simulate(out):
        write_simulated(lidar.SimulatedDataset(LARGE_FRAMES, full_circle=True, objects=200), out)

    options = ["--frames", LARGE_FRAMES, "--full-circle", "--objects", 200]
    measure(
        "lidar simulate",
        "10 large frames",
        command("lidar", "simulate", *options, out=""),
        lambda: simulate(fresh()),
    )
    simulate(root := Path(fresh()))
    rng = np.random.default_rng(0)
    for path in root.glob("training/velodyne/*.bin"):
        points = baselines.read_scan(path)
        more = points[rng.integers(len(points), size=LARGE_POINTS - len(points))]
        more[:, :3] += rng.normal(0, 0.02, (len(more), 3))
        np.concatenate([points, more]).tofile(path)
    return root


def resized_clip(width, height, frames):
    path = fresh(".mp4")
    with av.open(DATA / "clips/solidWhiteRight.mp4") as source, av.open(path, "w") as target:
        stream = target.add_stream("libx264", 25, {"preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = width, height
        for frame in itertools.islice(source.decode(video=0), frames):
            pixels = frame.to_ndarray(width=width, height=height, format="rgb24")
            target.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        target.mux(stream.encode())
    return path


def camera_commands(size, clip, saved):
    detector = camera.load_detector(str(YOLO))
    peer = (
        baselines.OpenCvYolo(YOLO, detector.working_size(1, 1))
        if hasattr(cv2.dnn, "readNetFromDarknet")
        else None
    )

    def timed(name, options, out, call):
        with patch.object(detector, "_propose", wraps=detector._propose) as passes:
            uncached(call)()
        count = sum(len(asked.args[0]) for asked in passes.call_args_list)

        def same_passes():
            frames = baselines.video_frames(clip)
            if name == "attack":
                images = baselines.noisy_versions(frames, count, fresh())
            else:
                images = itertools.islice(itertools.cycle(frames), count)
            for image in images:
                peer(image)

        run_command = command("camera", name, clip, "--model", YOLO, *options, out=out)
        measure(
            f"camera {name}",
            size,
            run_command,
            call,
            peer and Baseline(f"{count} passes in OpenCV", same_passes),
        )

    def watch():
        return list(camera.Monitor.load(saved, detector=detector).watch(camera.open_source(clip)))

    noise = ["--attack", "noise"]
    timed("detect", [], None, lambda: list(camera.detect(clip, detector)))
    timed(
        "calibrate",
        ["--false-alarms", 50],
        ".json",
        lambda: camera.calibrate(clip, detector, false_alarms=50),
    )
    timed("watch", ["--monitor", saved], None, watch)
    timed("attack", noise, "", lambda: camera.attack(clip, detector, "noise", out=fresh()))
    timed("audit", noise, "", lambda: save_camera_audit(camera.audit(clip, detector, ["noise"]), fresh()))


def main():
    print_machine()
    print("| Work | Input | Command | API | Baseline | Speed against it |\n|---|---|---|---|---|---|")
    measure("demo", "32 simulated frames", command("demo", out=""), lambda: run_demo(fresh(), 32))
    lidar_commands("3 KITTI frames", DATA / "kitti", 3, 3)
    lidar_commands("10 large frames", large_frames(), LARGE_FRAMES, 1)
    camera.calibrate(STILLS, str(YOLO), limit=40, false_alarms=5).save(saved := fresh(".json"))
    camera_commands("6 frames of 360p", resized_clip(640, 360, 6), saved)
    camera_commands("30 frames of 1080p", resized_clip(1920, 1080, 30), saved)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
