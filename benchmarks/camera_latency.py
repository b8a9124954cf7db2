"""The default monitor's time for one frame at a time, with DETR at 640 × 360, and its rate on 1080p video.

On a CPU it times a few frames only. It also times the host's share: all but the network, which is what a GPU
cannot speed up. A model may be named as the first argument.
"""

import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from timing import DATA, print_machine

from askance import camera
from askance.camera.detectors import DEFAULT_MODEL

WARM_UP = 5


def write_1080p(images: list[np.ndarray], path: Path) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = 1920, 1080
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode(None))


def latency(monitor: camera.Monitor, frames: list[np.ndarray], count: int) -> str:
    times = []
    for frame in islice(cycle(frames), WARM_UP + count):
        start = time.perf_counter()
        monitor.update(frame)
        times.append(1e3 * (time.perf_counter() - start))
    median, p99 = np.percentile(times[WARM_UP:], [50, 99])
    return f"median {median:.2f} ms and p99 {p99:.2f} ms over {count} frames"


def measure(monitor: camera.Monitor, frames: list[np.ndarray], count: int, video: Path) -> None:
    each, start = latency(monitor, frames, count), time.perf_counter()
    watched = sum(1 for _ in monitor.watch(video))
    rate = watched / (time.perf_counter() - start)
    print(
        f"{monitor.detector.runtime}: {each}; {rate:.1f} frames/s on 1080p video, decoding included",
        flush=True,
    )


def measure_host(*clips: list[np.ndarray]) -> None:
    """The time outside the network, which is replaced by its stored answer to the first frame."""
    detector, answers = camera.load_detector(device="cpu"), []
    network = detector.candidates

    def repeat(batch):
        if not answers:
            answers.append(network(batch))
        return answers[0]

    detector.candidates = repeat
    for frames in clips:
        # With a threshold that is never passed, the tracker does all its work on every frame.
        settings = camera.calibrate(frames[:1], detector, false_alarms=50).settings
        checks = [check.model_copy(update={"threshold": 1e9}) for check in settings.checks]
        monitor = camera.Monitor(settings.model_copy(update={"checks": checks}), detector)
        print(f"the host's share at {len(frames[0])}p: {latency(monitor, frames, 500)}", flush=True)


def main(model: str = DEFAULT_MODEL) -> None:
    print_machine()
    on_gpu = torch.cuda.is_available()
    clip = camera.open_source(DATA / "clips/test_small1.mp4").first(None if on_gpu else 6)
    images = [frame.image for frame in clip]
    frames = [cv2.resize(image, (640, 360), interpolation=cv2.INTER_AREA) for image in images]
    measure_host(frames, [cv2.resize(image, (1920, 1080)) for image in images])
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder) / "1080p.mp4"
        write_1080p(images, video)
        for precision in ("float16", "bfloat16", "float32") if on_gpu else ("float32",):
            detector = camera.load_detector(model, precision=precision)
            # The threshold has no bearing on the time.
            monitor = camera.calibrate(frames[:1], detector, false_alarms=50)
            measure(monitor, frames, 500 if on_gpu else 10, video)


if __name__ == "__main__":
    main(*sys.argv[1:])
