"""`watch` with DETR against the same passes through transformers' pipeline, and its memory over a long run.
Also Yolo-Fastest-xl against OpenCV's Darknet importer.

The memory run is 5,000 frames, or 100,000 with `--full`.
"""

import json
import resource
import sys
import time
from itertools import islice

import cv2
import numpy as np
from PIL import Image
from timing import DATA, median_seconds, print_comparison, print_machine

from askance import camera
from askance.camera.monitor.timeline import Timeline
from askance.camera.recipes import Recipe

CLIP, FRAMES = DATA / "clips/test_video.mp4", 3


def watch(monitor, source):
    """All that the command does for each frame."""
    record = Timeline()
    for frame, verdict in monitor.watch(source):
        json.dumps(frame.to_json() | verdict.to_json())
        record.add(frame, verdict)
        yield record


def compare_with_pipeline():
    import transformers

    source, detector = camera.open_source(CLIP).first(FRAMES), camera.load_detector(device="cpu")
    monitor = camera.calibrate(source, detector, false_alarms=50)
    name = detector.name.removeprefix("hf:")
    processor = transformers.AutoImageProcessor.from_pretrained(name, do_resize=False)
    pipeline = transformers.pipeline("object-detection", name, image_processor=processor, device="cpu")
    # The pipeline is handed its images ready made, while we also decode, squeeze, measure and track.
    frames, views = [detector.shrink(frame.image) for frame in source], Recipe.parse("default").views
    images = [
        Image.fromarray(image) for own in frames for image in (own, *(view(own).image for view in views))
    ]
    ours_s, stock_s = median_seconds(lambda: list(watch(monitor, source)), lambda: pipeline(images), rounds=4)
    print_comparison(
        "watch, DETR at 640 × 360, a frame", ours_s / FRAMES, "transformers' pipeline", stock_s / FRAMES
    )

    network, inside = detector.network, []

    def timed(pixels):
        start = time.perf_counter()
        found = network(pixels)
        inside.append(time.perf_counter() - start)
        return found

    detector.network, start = timed, time.perf_counter()
    list(watch(monitor, source.first(FRAMES)))
    print(f"outside the network: {100 * (1 - sum(inside) / (time.perf_counter() - start)):.1f}% of a frame")


def compare_with_opencv():
    import torch
    from baselines import OpenCvYolo

    if not hasattr(cv2.dnn, "readNetFromDarknet"):
        print("Skipped the comparison with OpenCV: this version has no Darknet importer")
        return
    weights = DATA / "darknet/yolo-fastest-1.1-xl.weights"
    detector = camera.load_detector(weights, device="cpu")
    peer = OpenCvYolo(weights, detector.working_size(1, 1))
    images = [frame.image for frame in camera.open_source(CLIP).first(12)]
    in_bgr = [cv2.cvtColor(image, cv2.COLOR_RGB2BGR) for image in images]
    rivals = (
        lambda: [detector([image]) for image in images],
        lambda: detector(images),
        lambda: list(map(peer, in_bgr)),
    )
    before = torch.get_num_threads(), cv2.getNumThreads()
    for threads in sorted({1, before[0]}):
        torch.set_num_threads(threads)
        cv2.setNumThreads(threads)
        single_s, batched_s, peer_s = np.divide(median_seconds(*rivals), len(images))
        for how, ours_s in (("one frame at a time", single_s), ("in batches", batched_s)):
            print_comparison(f"Yolo-Fastest-xl, {how}, {threads} thread(s)", ours_s, "OpenCV", peer_s)
    cv2.setNumThreads(before[1])


def cheap_detector(images):
    """Boxes that come and go, so that tracks are born and die all the time."""
    return [([[x, 5, x + 12, 20]], [0.9], ["car"]) for x in (image.mean() // 8 % 4 * 15 for image in images)]


def measure_memory(count):
    def frames():
        rng = np.random.default_rng(0)
        for number in range(count):
            yield rng.integers(0, 60 + number // 7 % 150, (36, 64, 3), np.uint8)

    run = watch(camera.calibrate(list(islice(frames(), 20)), cheap_detector, false_alarms=5), frames())
    peaks = []
    for _ in range(10):
        for _ in islice(run, count // 10):
            pass
        peaks.append(
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            / (2**20 if sys.platform == "darwin" else 2**10)
        )
    print(
        f"peak memory: {peaks[0]:.1f} MB after {count // 10:,} frames and {peaks[-1]:.1f} MB after {count:,}"
    )


if __name__ == "__main__":
    print_machine()
    # First, since DETR's own peak would hide any growth.
    measure_memory(100_000 if "--full" in sys.argv else 5_000)
    compare_with_opencv()
    compare_with_pipeline()
