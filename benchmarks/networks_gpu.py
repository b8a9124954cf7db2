"""The three networks on a GPU, from arrays on the host to boxes on the host, in each number format."""

import torch
from timing import DATA, median_seconds

from askance.geometry import iou_3d
from askance.lidar import load_detector, open_dataset

MODELS = {
    "PointPillars": "pointpillar.pth",
    "SECOND": "second.pth",
    "Part-A2": "parta2.pth@PartA2_pool6.yaml",
}
BATCH = 16


def car_recall(scenes, answers):
    hits = []
    for scene, found in zip(scenes, answers, strict=True):
        cars = scene.objects.boxes[scene.objects.labels == "Car"]
        hits += list((iou_3d(cars, found.boxes[found.labels == "Car"]) >= 0.7).any(axis=1))
    return 100 * sum(hits) / len(hits)


def busy_seconds(work):
    """The time that the GPU spends in kernels and copies."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
    return sum(event.self_device_time_total for event in profile.key_averages()) / 1e6


def measure(detector, scenes):
    clouds = [scene.points for scene in scenes[: len(scenes) // BATCH * BATCH]]

    def in_batches():
        return [detector(clouds[start : start + BATCH]) for start in range(0, len(clouds), BATCH)]

    [batched] = median_seconds(in_batches)
    [single] = median_seconds(lambda: [detector([cloud]) for cloud in clouds[:BATCH]], rounds=3)
    return (
        f"{batched / len(clouds) * 1e3:.2f} ms a frame at batch {BATCH} "
        f"(GPU busy {busy_seconds(in_batches) / batched:.0%}), {single / BATCH * 1e3:.2f} ms at batch 1; "
        f"car recall {car_recall(scenes, detector([scene.points for scene in scenes])):.1f}"
    )


def main():
    if not torch.cuda.is_available():
        print("Skipped: there is no GPU")
        return
    dataset = open_dataset(DATA / "kitti")
    scenes = [dataset.scene(frame_id) for frame_id in dataset.frame_ids]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {len(scenes)} KITTI frames")
    for name, model in MODELS.items():
        for precision in ("float32", "float16", "bfloat16"):
            detector = load_detector(DATA / "openpcdet" / model, "cuda", precision)
            print(f"{name}, {precision}: {measure(detector, scenes)}", flush=True)


if __name__ == "__main__":
    main()
