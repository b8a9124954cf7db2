import json
import tracemalloc

import numpy as np
import pytest
from scipy import stats

from askance import lidar
from askance.errors import InputError
from askance.geometry import box_owners
from askance.lidar.hardening import harden
from tests.support.toy_detector import write_toy_kitti


def filling(points, box):
    """Where points lie in a box, from -0.5 to 0.5 along each side."""
    cos, sin = np.cos(box[6]), np.sin(box[6])
    return (points[:, :3] - box[:3]) @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) / box[3:6]


def test_real_cars_come_back_even_and_filling_their_boxes(real_data, tmp_path):
    source = lidar.open_dataset(real_data / "kitti", "train", every=3)
    manifest = harden(source, tmp_path / "out", 0.4, classes=["Car"])

    export = lidar.open_dataset(tmp_path / "out", "train")
    assert export.frame_ids == tuple(frame.frame_id for frame in manifest.frames)
    assert len(export) == 5 * len(source)
    before, after = (
        lidar.Objects.joined(list(map(data.objects, data.frame_ids))) for data in (source, export)
    )
    sizes = after.sizes_m[after.labels == "Car"] / before.sizes_m[before.labels == "Car"].mean()
    assert stats.kstest(sizes, stats.uniform(0.6, 0.8).cdf).statistic < 0.01

    for frame in manifest.frames[::7]:
        old, new = source.scene(frame.source_frame_id), export.scene(frame.frame_id)
        np.testing.assert_allclose(
            new.objects.boxes[:, 3:6], old.objects.boxes[:, 3:6] * frame.scales, atol=1e-3
        )
        owners = box_owners(old.points, old.objects.boxes)
        for row, (was, now) in enumerate(zip(old.objects.boxes, new.objects.boxes, strict=True)):
            placed = filling(new.points, now)
            placed = placed[np.abs(placed).max(axis=1) < 0.51]
            for place in filling(old.points[owners == row][::20], was):
                assert np.abs(placed - place).max(axis=1).min() < 2e-3


def test_memory_does_not_grow_with_the_scans(tmp_path):
    peaks = []
    for run, frames in enumerate((2, 4, 24)):
        root = write_toy_kitti(tmp_path / f"source{run}", frames)
        for scan in root.glob("training/velodyne/*"):
            scan.write_bytes(scan.read_bytes() * 100)
        tracemalloc.start()
        harden(lidar.open_dataset(root, "all"), tmp_path / f"out{run}", copies=2, check=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < scan.stat().st_size


def test_the_paper_protocol_scales_about_centres_and_the_default_keeps_cars_on_the_road(tmp_path):
    source = lidar.open_dataset(write_toy_kitti(tmp_path / "source", 1), "all")
    old = source.objects("000000").boxes
    for protocol, share in (("paper", 0), ("default", 0.5)):
        harden(source, tmp_path / protocol, protocol=protocol)
        new = lidar.open_dataset(tmp_path / protocol).objects("000000").boxes
        assert (new[:, 5] < 0.8 * old[:, 5]).all()
        np.testing.assert_allclose(new[:, 2] - share * new[:, 5], old[:, 2] - share * old[:, 5], atol=1e-3)


def test_the_validation_split_is_not_hardened_unasked(real_data, tmp_path):
    with pytest.raises(InputError, match="val split by default"):
        harden(lidar.open_dataset(real_data / "kitti"), tmp_path / "out")


def test_workers_write_the_same_files(tmp_path):
    source = lidar.open_dataset(write_toy_kitti(tmp_path / "source", 3, spread=0.1), "all")
    written = []
    for workers in (1, 2):
        harden(source, out := tmp_path / str(workers), workers=workers)
        written.append({path.relative_to(out): path.read_bytes() for path in out.glob("training/*/*")})
    assert len(written[0]) == 45
    assert written[0] == written[1]


def test_the_command_writes_a_manifest_and_a_page_that_keeps_names_as_text(tmp_path, run_cli, open_page):
    root = write_toy_kitti(tmp_path / "source", 4, spread=0.1, name="<b>Car</b>")
    result = run_cli(
        "lidar", "harden", root, "--sigma", 0.2, "--copies", 3, "--out", tmp_path / "out", "--json"
    )

    summary = json.loads(result.out)
    assert (summary["frames"], sum(summary["classes"]["<b>Car</b>"]["after"]["counts"])) == (12, 36)
    assert lidar.Manifest.load(tmp_path / "out").settings["sigma"] == 0.2
    page = open_page(tmp_path / "out/report.html")
    assert "±20%" in page.inner_text("h1")
    assert page.inner_text("h3") == "<b>Car</b>"
    assert page.locator(".chart .trace").count() == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--sigma", 0], "sigma"),
        (["--sigma", "nan"], "sigma"),
        (["--copies", 999], "copies"),
        (["--classes", "Bus"], "Bus"),
    ],
)
def test_bad_requests_leave_nothing(arguments, cause, tmp_path, run_cli):
    root = write_toy_kitti(tmp_path / "source", 1)
    result = run_cli("lidar", "harden", root, "--out", tmp_path / "out", *arguments)
    assert (result.status, cause in result.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["source"]
