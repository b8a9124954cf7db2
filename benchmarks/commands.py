"""Every command and its API call, on a few frames and on large ones.

python benchmarks/commands.py

Large LiDAR frames are simulated 360° car parks of 200 cars; large camera frames are 1080p. A command's time
includes starting Python, and the API's is of a second call. Neither uses the cache.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
from timing import DATA, print_machine

from askance import camera, lidar
from askance.report.lidar import save_audit

POINTPILLARS, YOLO = DATA / "openpcdet/pointpillar.pth", DATA / "darknet/yolo-fastest-1.1-xl.weights"
STILLS = DATA / "bdd100k/images/100k/train"
_numbers = itertools.count()


def fresh(suffix=""):
    return f"out{next(_numbers)}{suffix}"


def run(*arguments):
    subprocess.run([sys.executable, "-m", "askance", *map(str, arguments)], check=True, capture_output=True)


def measure(name, arguments, call):
    seconds = []
    for work in (lambda: run(*arguments), call, call):
        with tempfile.TemporaryDirectory() as os.environ["ASKANCE_CACHE"]:
            start = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - start)
    print(f"| {name} | {seconds[0]:.2f} | {seconds[2]:.3f} |", flush=True)


def lidar_commands(size, root, frames):
    data, found = [root, "--split", "all", "--limit", frames], fresh()
    detector = lidar.load_detector(POINTPILLARS)

    def dataset():
        return lidar.open_dataset(root, "all", limit=frames)

    def timed(command, options, call):
        measure(f"`lidar {command}`, {size}", ["lidar", command, *data, *options], call)

    timed("sizes", [], lambda: lidar.sizes(dataset()))
    timed(
        "detect",
        ["--model", POINTPILLARS, "--out", found],
        lambda: lidar.detect(dataset(), detector, fresh()),
    )
    timed("evaluate", [found], lambda: lidar.evaluate(dataset(), found))
    timed(
        "attack",
        ["--attack", "blind:0.2", "--out", fresh()],
        lambda: lidar.attack(dataset(), "blind:0.2", fresh()),
    )
    timed("harden", ["--sigma", 0.4, "--out", fresh()], lambda: lidar.harden(dataset(), fresh(), sigma=0.4))
    timed(
        "audit",
        ["--model", POINTPILLARS, "--attack", "blind:0.2", "--no-check", "--out", fresh()],
        lambda: save_audit(lidar.audit(dataset(), detector, ["blind:0.2"], check=False), fresh()),
    )
    timed(
        "train",
        ["--arch", "compact", "--steps", 4, "--out", fresh(".safetensors")],
        lambda: lidar.train(dataset(), fresh(".safetensors"), arch="compact", steps=4),
    )


def resized_clip(width, height, frames):
    path = fresh(".mp4")
    with av.open(DATA / "clips/solidWhiteRight.mp4") as source, av.open(path, "w") as target:
        stream = target.add_stream("libx264", 25, {"preset": "ultrafast"})
        stream.width, stream.height = width, height
        for frame in itertools.islice(source.decode(video=0), frames):
            pixels = frame.to_ndarray(width=width, height=height, format="rgb24")
            target.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        target.mux(stream.encode())
    return path


def camera_commands(size, clip, saved):
    detector, model = camera.load_detector(str(YOLO)), ["--model", YOLO]

    def watch():
        monitor = camera.Monitor.load(saved, detector=detector)
        return [monitor.update(frame.image) for frame in camera.open_source(clip)]

    def timed(command, options, call):
        measure(f"`camera {command}`, {size}", ["camera", command, clip, *model, *options], call)

    timed("detect", [], lambda: list(camera.detect(clip, detector)))
    timed("watch", ["--monitor", saved], watch)
    timed(
        "attack",
        ["--attack", "noise", "--out", fresh()],
        lambda: camera.attack(clip, detector, "noise", out=fresh()),
    )


def main():
    print_machine()
    print("| Work | Command, s | API, s |\n|---|---|---|")
    run("lidar", "simulate", "--frames", 10, "--full-circle", "--objects", 200, "--out", "large")
    lidar_commands("3 KITTI frames", DATA / "kitti", 3)
    lidar_commands("10 large frames", Path("large"), 10)
    saved, options = fresh(".json"), ["--model", YOLO, "--limit", 40, "--false-alarms", 5]
    measure(
        "`camera calibrate`, 40 stills",
        ["camera", "calibrate", STILLS, *options, "--out", saved],
        lambda: camera.calibrate(STILLS, str(YOLO), limit=40, false_alarms=5),
    )
    measure(
        "`camera audit`, 12 stills",
        ["camera", "audit", STILLS, "--model", YOLO, "--limit", 12, "--attack", "noise", "--out", fresh()],
        lambda: camera.audit(STILLS, str(YOLO), ["noise"], limit=12),
    )
    camera_commands("3 frames of 360p", resized_clip(640, 360, 3), saved)
    camera_commands("15 frames of 1080p", resized_clip(1920, 1080, 15), saved)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
