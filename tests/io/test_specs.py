import pytest

from askance.errors import InputError
from askance.io.files import path_within, visible_names
from askance.io.specs import ModelSpec


def test_an_at_sign_may_be_part_of_a_path(tmp_path):
    folder = tmp_path / "me@work"
    (folder / "cfgs/kitti").mkdir(parents=True)
    weights, config = folder / "net.pth", folder / "cfgs/kitti/net.yaml"
    weights.touch()
    config.touch()
    assert ModelSpec.parse(weights) == ModelSpec("file", str(weights))
    assert (
        ModelSpec.parse(f"{weights}@{config}").config
        == ModelSpec.parse(f"{weights}@net.yaml").config
        == config
    )
    with pytest.raises(InputError, match="no configuration file"):
        ModelSpec.parse(f"{weights}@other.yaml")


def test_folders_list_in_natural_order_without_litter(tmp_path):
    for name in ("frame10.png", "frame2.PNG", "._frame1.png", "notes.txt"):
        (tmp_path / name).touch()
    assert visible_names(tmp_path, [".png"]) == ["frame2.PNG", "frame10.png"]


@pytest.mark.parametrize("path", ["../secret", "/etc/hosts", "scans/../../secret"])
def test_a_table_cannot_point_outside_its_root(tmp_path, path):
    assert path_within(tmp_path, "scans/../a.bin", "table") == tmp_path / "a.bin"
    with pytest.raises(InputError, match="leaves"):
        path_within(tmp_path, path, "table")
