"""What a command may not replace."""

import pytest

from askance.io.output import output_folder
from tests.support.formats import WRITERS, toy_drives

COMMANDS = {"attack": ("--attack", "blind:0.2"), "harden": ("--copies", 2, "--split", "all")}


@pytest.fixture
def data(tmp_path):
    return WRITERS["kitti"](tmp_path / "data", toy_drives(1, 1))


@pytest.fixture
def write(run_cli, tmp_path):
    return lambda verb, root: run_cli("lidar", verb, root, *COMMANDS[verb], "--out", tmp_path / "out")


def test_a_second_run_on_one_output_is_refused(data, write, tmp_path):
    with output_folder(tmp_path / "out", "lidar attack"):
        run = write("attack", data)
    assert (run.status, "another run is writing" in run.err) == (2, True)


def test_scans_that_link_into_the_output_are_not_overwritten(data, write, tmp_path):
    assert write("attack", data).status == 0
    scans, written = data / "training/velodyne", tmp_path / "out/training/velodyne"
    scans.rename(tmp_path / "aside")
    scans.symlink_to(written)
    before = (written / "000000.bin").read_bytes()
    run = write("attack", data)
    assert (run.status, f"would overwrite the input {scans};" in run.err) == (2, True)
    assert (written / "000000.bin").read_bytes() == before


def test_a_label_that_was_edited_by_hand_is_named_and_kept(data, write, tmp_path):
    assert write("attack", data).status == 0
    label = tmp_path / "out/training/label_2/000000.txt"
    label.write_text(edited := label.read_text().replace("Car", "Van", 1))
    run = write("attack", data)
    assert (run.status, run.err.split()[-1], label.read_text()) == (2, str(label), edited)


@pytest.mark.parametrize(
    ("verb", "name", "made"),
    [
        ("harden", "kitti", ["kitti_infos_train.pkl", "kitti_dbinfos_train.pkl", "gt_database/"]),
        ("attack", "kitti", ["kitti_gt_database/", "training/velodyne_reduced/"]),
        ("harden", "npy", ["custom_infos_train.pkl", "custom_dbinfos_train.pkl"]),
        ("harden", "nuscenes", ["nuscenes_infos_10sweeps_train.pkl", "gt_database_10sweeps_withvelo/"]),
        ("harden", "waymo-processed", ["waymo_processed_data_v0_5_0_gt_database_train_sampled_1/"]),
    ],
)
def test_a_trainers_files_are_not_left_beside_new_data(verb, name, made, write, tmp_path):
    root, out = WRITERS[name](tmp_path / "data", toy_drives(1, 1)), tmp_path / "out"
    assert write(verb, root).status == 0
    (out / "notes.txt").touch()
    assert write(verb, root).status == 0
    for entry in made:
        path = out / entry / "car.bin" if entry.endswith("/") else out / entry
        path.parent.mkdir(exist_ok=True)
        path.touch()
    run = write(verb, root)
    assert (run.status, sorted(run.err.split()[-len(made) :])) == (
        2,
        sorted(str(out / entry) for entry in made),
    )
