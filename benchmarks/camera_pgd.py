"""PGD against the Adversarial Robustness Toolbox's, with one detector, one loss and the same images.

ART runs every image for a fixed number of steps. It is given the fewest that reach our success rate.
"""

import sys

import numpy as np
import torch
from timing import DATA, median_seconds, print_comparison, print_machine

from askance import camera
from askance.camera.attacks import Aim, Target, parse_attack
from askance.camera.attacks.losses import cross_entropy, log_odds

try:
    from art.attacks.evasion import ProjectedGradientDescent
    from art.estimators.estimator import BaseEstimator, LossGradientsMixin
except ImportError:
    print("Skipped: the peer is not installed (pip install adversarial-robustness-toolbox)")
    sys.exit()

IMAGES, BOUND, MOST_STEPS = 24, 4, 30


class ArtDetector(LossGradientsMixin, BaseEstimator):
    """Our own network and loss behind ART's interface, so that only the attacks differ."""

    input_shape = (3, 720, 1280)

    def __init__(self, detector):
        super().__init__(model=detector, clip_values=(0, 255))

    def loss_gradient(self, x, y, **_):
        images = torch.from_numpy(x).requires_grad_()
        scores = self.model.candidates(self.model.shrink_batch(images)).scores
        loss = cross_entropy(log_odds(scores[..., self.model.class_indices("car")])).sum()
        return torch.autograd.grad(-loss, images)[0].numpy()

    predict = fit = compute_loss = None


def main():
    print_machine()
    detector = camera.load_detector(DATA / "darknet/yolo-fastest-1.1-xl.weights", device="cpu")
    frames = camera.detect(camera.open_source(DATA / "bdd100k", labels=False), detector, limit=2 * IMAGES)
    aim, rng = Aim("car"), np.random.default_rng(0)
    targets = [Target(frame.image, found, aim, rng) for frame, found in frames if len(found.of_class("car"))]
    targets, size = targets[:IMAGES], detector.batch_size
    attack = parse_attack(f"pgd:{BOUND}:early")

    def ours():
        # One image at a time, as an audit does on a CPU.
        return [attack.perturb([target], detector)[0].image for target in targets]

    def art(steps):
        rival = ProjectedGradientDescent(
            ArtDetector(detector), eps=BOUND, eps_step=1, max_iter=steps, batch_size=size, verbose=False
        )
        images = np.stack([target.image for target in targets]).transpose(0, 3, 1, 2).astype(np.float32)
        return rival.generate(images, y=np.zeros((IMAGES, 1))).transpose(0, 2, 3, 1).astype(np.uint8)

    def successes(images):
        return sum(map(aim.is_met, detector(list(images))))

    wanted = successes(ours())
    steps = next((steps for steps in range(1, MOST_STEPS) if successes(art(steps)) >= wanted), MOST_STEPS)
    ours_s, art_s = median_seconds(ours, lambda: art(steps), rounds=1)
    print_comparison(
        f"PGD hiding every car in {wanted} of {IMAGES} images", ours_s, f"ART, {steps} steps", art_s
    )


if __name__ == "__main__":
    main()
