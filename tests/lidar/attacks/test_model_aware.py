import numpy as np
import pytest

from askance import lidar
from askance.lidar.harm.criteria import Criteria
from tests.support.toy_detector import ToyDetector, perfect, rigid, write_toy_kitti

# A centred box of the usual size has IoU s³ with a smaller object and 1/s³ with a larger one.
SHRINK, GROWTH = 1 - 0.7 ** (1 / 3), 0.7 ** (-1 / 3) - 1


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return lidar.open_dataset(write_toy_kitti(tmp_path_factory.mktemp("data") / "kitti", frames=3))


def attacked(dataset, detector, attack="model:0.2", **options):
    audit = lidar.audit(dataset, detector, [attack], scaling="paper", **options)
    objects = audit.objects().to_pandas()
    return audit.rows[1], objects[objects.attack == attack]


def test_the_margins_of_a_detector_that_ignores_size(dataset):
    row, objects = attacked(dataset, rigid())
    assert row.asr == row.mis_sized == 100
    assert row.queries_per_frame <= 12
    assert objects.shrink_margin.between(SHRINK, SHRINK + 0.005).all()
    assert objects.growth_margin.between(GROWTH, GROWTH + 0.02).all()
    np.testing.assert_allclose(objects.scale_length, 1 - objects.shrink_margin, atol=1e-6)
    assert row.margins.either[-1] == 100


def test_the_margin_along_one_axis(dataset):
    _, objects = attacked(dataset, rigid(), "model:0.4,0,0")
    assert objects.shrink_margin.between(0.299, 0.311).all()
    assert (objects[["scale_width", "scale_height"]] == 1).all(axis=None)


def test_objects_that_hold_are_left_alone(dataset):
    row, objects = attacked(dataset, perfect())
    assert (row.asr, row.mean_abs_sigma) == (0, 0)
    assert np.isinf(objects[["shrink_margin", "growth_margin"]]).all(axis=None)


def test_a_frame_with_nothing_to_break_costs_one_query(dataset):
    row, _ = attacked(dataset, ToyDetector(label="Tram"), check=False)
    assert (row.queries_per_frame, row.mean_abs_sigma, row.asr) == (1, 0, None)


def test_success_counts_only_in_the_final_scene(dataset):
    def fails_zoomed_scenes(clouds):
        zoomed = [not np.isclose(cloud[-1, 0], 58) for cloud in clouds]
        return [
            lidar.Detections.empty() if z else found
            for z, found in zip(zoomed, perfect()(clouds), strict=True)
        ]

    row, _ = attacked(dataset, fails_zoomed_scenes, protocol="paper")
    assert row.mean_abs_sigma == pytest.approx(0.1)
    assert row.asr == 0


def test_the_papers_search_takes_the_least_of_five_zooms(dataset):
    row, objects = attacked(dataset, rigid(), protocol="paper")
    assert (row.asr, row.queries_per_frame) == (100, 5)
    np.testing.assert_allclose(objects.scale_length, 0.8)


def test_the_least_growth_that_makes_a_hazard(dataset):
    # The rear of a 4 m car comes 2σ m nearer than its rigid box: over 0.25 m from σ = 0.125.
    row, objects = attacked(dataset, rigid(), "hazard:0.2", criteria=Criteria(tolerance_m=0.25))
    near, far = objects[objects.standing == "judged"], objects[objects.standing == "outside_zone"]
    assert (row.hazard, row.outcome_too_far, len(near), len(far)) == (100, 100, 6, 3)
    assert near.scale_length.between(1.124, 1.145).all()
    assert np.isinf(near.shrink_margin).all()
    assert (far.scale_length == 1).all()
    assert row.mean_abs_sigma_attacked == pytest.approx(near.abs_sigma.mean())
    assert row.mean_abs_sigma == pytest.approx(row.mean_abs_sigma_attacked * 6 / 9)
    assert row.queries_per_frame <= 12


def test_no_hazard_is_made_of_a_detector_that_follows_size(dataset):
    row, _ = attacked(dataset, perfect(), "hazard:0.2")
    assert (row.hazard, row.mean_abs_sigma, row.mean_abs_sigma_attacked) == (0, 0, None)


def test_the_search_aims_at_the_users_iou(dataset):
    _, objects = attacked(dataset, rigid(), "model:0.3", criteria=Criteria(iou=0.5))
    assert objects.shrink_margin.between(1 - 0.5 ** (1 / 3), 1.01 - 0.5 ** (1 / 3)).all()
