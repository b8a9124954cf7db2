"""KITTI's raw drives. What every format does alike is in test_contract.py."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.spatial import KDTree

from askance import lidar
from askance.errors import InputError
from askance.geometry import points_in_boxes
from tests.support.formats import moved, toy_drives, write_kitti_raw

DAY, DRIVE = "2011_09_26", "2011_09_26_drive_0000_sync"


@pytest.fixture
def drive(tmp_path):
    return write_kitti_raw(tmp_path / "data", toy_drives(1, 3)) / DAY / DRIVE


def test_times_poses_and_images_after_a_lost_scan(drive):
    (drive / "velodyne_points/data/0000000001.bin").unlink()
    (drive / "velodyne_points/timestamps.txt").write_text("2011-09-26 13:00:00.0\n\n2011-09-26 13:00:00.25\n")
    dataset = lidar.open_dataset(drive)
    first, last = dataset.frame_ids
    assert (first, last) == (f"{DRIVE}_0000000000", f"{DRIVE}_0000000002")
    assert dataset.scene(last).time_s == 1317042000.25
    # The IMU has come 2 m north, and the LiDAR is 1 m ahead of it.
    np.testing.assert_allclose(moved(dataset.pose(last), np.array([10, 1, 0])), [-1, 13, 0], atol=1e-4)
    [image] = dataset.images(last)
    assert (image.path, image.time_s) == (drive / "image_02/data/0000000002.png", 1317042000.2)


@pytest.mark.parametrize("layout", ["root", "day", "dots", "beside", "inside"])
def test_each_layout_opens_and_so_does_its_copy(layout, drive, tmp_path):
    root = {"root": drive.parents[1], "day": drive.parent, "dots": drive / ".." / DRIVE}.get(layout, drive)
    if layout == "beside":
        root = drive.parent.rename(tmp_path / "mine") / DRIVE
    if layout == "inside":
        for path in list(drive.parent.glob("calib*")):
            path.rename(drive / path.name)
    dataset = lidar.open_dataset(root, every=2)
    lidar.attack(dataset, "blind:0.2", tmp_path / "out")
    written = lidar.open_dataset(tmp_path / "out")
    assert written.frame_ids == dataset.frame_ids
    last = dataset.frame_ids[-1]
    np.testing.assert_array_equal(written.pose(last), dataset.pose(last))
    assert written.objects(last).track_ids.tolist() == dataset.objects(last).track_ids.tolist()
    assert written.images(last)[0].path.is_relative_to(tmp_path / "out")


def test_a_tracklet_spans_frames_and_counts_only_in_view(drive, tmp_path):
    poses = "".join(f"<item><tx>{x}</tx><ty>0</ty><tz>-1.7</tz><rz>0.5</rz></item>" for x in (9, -9))
    item = (
        "<objectType>Person (sitting)</objectType><h>1.2</h><w>0.6</w><l>0.8</l><first_frame>1</first_frame>"
    )
    text = (
        f"<archive><tracklets><count>1</count><item>{item}<poses>{poses}</poses></item></tracklets></archive>"
    )
    (drive / "tracklet_labels.xml").write_text(text)
    dataset, out = lidar.open_dataset(drive), tmp_path / "out"
    before, seen, behind = map(dataset.objects, dataset.frame_ids)
    assert (len(before), seen.labels.tolist(), len(behind)) == (0, ["Person_sitting"], 0)
    np.testing.assert_allclose(seen.boxes, [[9, 0, -1.1, 0.8, 0.6, 1.2, 0.5]])
    dataset.finish_writing(out, [dataset.write_scene(out, dataset.scene(own)) for own in dataset.frame_ids])
    [written] = ElementTree.parse(out / DAY / DRIVE / "tracklet_labels.xml").findall("tracklets/item")
    assert [written.findtext(tag) for tag in ("objectType", "first_frame")] == ["Person (sitting)", "1"]
    assert [place.text for place in written.iter("tx")] == ["9.0", "-9.0"]


def test_drives_without_tracklets_never_pass_for_empty_roads(drive):
    bare = shutil.copytree(drive, drive.with_name(f"{DAY}_drive_0001_sync"))
    (bare / "tracklet_labels.xml").unlink()
    day = lidar.open_dataset(drive.parent)
    assert (len(day), day.labelled, lidar.open_dataset(bare).labelled) == (3, True, False)
    assert day.notes[0].startswith("1 of 2 drives have no tracklet_labels.xml")
    bare.with_name(f"{DAY}_drive_0001_tracklets.zip").touch()
    with pytest.raises(InputError, match=r"is missing, but there is .*tracklets\.zip"):
        lidar.open_dataset(bare)


def test_a_missing_calibration_and_an_unsynced_drive_are_named(drive):
    (drive.parent / "calib_cam_to_cam.txt").unlink()
    with pytest.raises(InputError, match=r"calib_cam_to_cam\.txt in or beside it"):
        lidar.open_dataset(drive).scene(f"{DRIVE}_0000000000")
    for scan in list(drive.glob("velodyne_points/data/*")):
        scan.rename(scan.with_suffix(".txt"))
    with pytest.raises(InputError, match="unsynced"):
        lidar.open_dataset(drive)


def test_real_labels_hold_points_and_real_poses_align_scans(real_data):
    dataset = lidar.open_dataset(real_data / "kitti-raw")
    first, later = (dataset.scene(dataset.frame_ids[frame]) for frame in (10, 15))
    assert first.objects.labels.tolist() == ["Van", "Cyclist", "Van"]
    assert points_in_boxes(first.points, first.objects.boxes).sum(axis=1)[:2].min() > 100
    assert later.time_s - first.time_s == pytest.approx(0.5, abs=0.03)
    walls, tree = later.points[later.points[:, 2] > -1, :3], KDTree(first.points[:, :3])
    aligned = moved(np.linalg.inv(dataset.pose(first.frame_id)) @ dataset.pose(later.frame_id), walls)
    assert np.median(tree.query(aligned)[0]) < 0.15 < 0.5 < np.median(tree.query(walls)[0])
