"""wAP against Algorithm 1 as plain Python loops, and the squeezers against OpenCV's own calls."""

import cv2
import numpy as np
from timing import DATA, median_seconds, print_comparison, print_machine

from askance import camera
from askance.camera.distances import MIN_OVERLAP, WAP_CONSTANTS

REPEATS = 20


def area(box):
    return (box[2] - box[0]) * (box[3] - box[1])


def shared(a, b):
    return max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)


def plain_wap(truth, predicted):
    """From lists of (box, score, label). It pairs best first, which is less work than the best pairing."""
    candidates = []
    for i, (a, _, a_label) in enumerate(truth):
        for j, (b, _, b_label) in enumerate(predicted):
            both = shared(a, b)
            iou = both / (area(a) + area(b) - both)
            if iou > MIN_OVERLAP and a_label == b_label:
                candidates.append((iou, i, j))
    missed, extra = dict(enumerate(truth)), dict(enumerate(predicted))
    unshared = score_change = 0.0
    for _, i, j in sorted(candidates, reverse=True):
        if i in missed and j in extra:
            (a, a_score, _), (b, b_score, _) = missed.pop(i), extra.pop(j)
            unshared += area(a) + area(b) - 2 * shared(a, b)
            score_change += abs(a_score - b_score)

    def totals(rows):
        return sum(area(row[0]) for row in rows), sum(row[1] for row in rows)

    def term(part, scores, whole):
        return part / (part + WAP_CONSTANTS.a * whole) + WAP_CONSTANTS.gamma * scores

    true_area, predicted_area = totals(truth)[0], totals(predicted)[0]
    terms = (
        term(unshared, score_change, true_area + predicted_area),
        term(*totals(extra.values()), predicted_area),
        term(*totals(missed.values()), true_area),
    )
    return np.average(terms, weights=WAP_CONSTANTS.alpha)


def repeated(work):
    return lambda: [work() for _ in range(REPEATS)]


def compare(name, ours, baseline_name, baseline):
    ours_s, baseline_s = median_seconds(repeated(ours), repeated(baseline), rounds=9)
    print_comparison(name, ours_s / REPEATS, baseline_name, baseline_s / REPEATS)


def compare_wap(name, spread):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, spread, (50, 2))
    boxes, labels = (
        np.hstack([corners, corners + rng.uniform(50, 120, (50, 2))]),
        rng.choice(["car", "bus"], 50),
    )
    sides = [
        camera.Detections.checked(boxes + rng.normal(0, 6, (50, 4)), rng.random(50), labels) for _ in "ab"
    ]
    lists = [
        list(zip(own.boxes.tolist(), own.scores.tolist(), own.labels.tolist(), strict=True)) for own in sides
    ]
    print(f"{name}: ours gives {camera.wap(*sides):.6f} and the loops {plain_wap(*lists):.6f}")
    compare(
        f"wAP, 50 boxes a side, {name}", lambda: camera.wap(*sides), "plain loops", lambda: plain_wap(*lists)
    )


def compare_squeezers():
    image = cv2.resize(next(iter(camera.open_source(DATA / "bdd100k", labels=False))).image, (640, 360))
    table = np.round(np.round(np.arange(256) / 255 * 31) / 31 * 255).astype(np.uint8)

    def jpeg():
        file = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 75])[1]
        return cv2.cvtColor(cv2.imdecode(file, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)

    opencv = {
        "bit5": lambda: cv2.LUT(image, table),
        "median3": lambda: cv2.medianBlur(image, 3),
        "jpeg75": jpeg,
        "mirror": lambda: cv2.flip(image, 1),
        "rescale0.8": lambda: cv2.copyMakeBorder(
            cv2.resize(image, (512, 288)), 36, 36, 64, 64, cv2.BORDER_REPLICATE
        ),
    }
    for text, baseline in opencv.items():
        squeezer = camera.Squeezer.parse(text)
        compare(f"{text} at 640 × 360", lambda squeezer=squeezer: squeezer(image), "OpenCV", baseline)
    squeezer = camera.Squeezer.parse("nlm4")
    ours_s, baseline_s = median_seconds(
        lambda: squeezer(image), lambda: cv2.fastNlMeansDenoising(image, None, 4, 3, 11)
    )
    print_comparison("nlm4 at 640 × 360", ours_s, "OpenCV", baseline_s)


if __name__ == "__main__":
    print_machine()
    compare_wap("spread out", 1000)
    compare_wap("crowded", 300)
    compare_squeezers()
