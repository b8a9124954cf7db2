import sys

import pytest

from askance.errors import InputError
from askance.io.files import path_within, visible_names
from askance.models.specs import ModelSpec, call_factory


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


@pytest.mark.parametrize(
    ("text", "meant"), [("my/net.py", "my/net.py:FACTORY"), ("net.py:load", "net.py:load")]
)
def test_python_code_without_its_prefix_is_pointed_out(text, meant):
    with pytest.raises(InputError, match=f"python:{meant}$"):
        ModelSpec.parse(text)


def test_folders_list_in_natural_order_without_litter(tmp_path):
    for name in ("frame10.png", "frame2.PNG", "._frame1.png", "notes.txt"):
        (tmp_path / name).touch()
    assert visible_names(tmp_path, [".png"]) == ["frame2.PNG", "frame10.png"]


@pytest.mark.parametrize("path", ["../secret", "/etc/hosts", "scans/../../secret"])
def test_a_table_cannot_point_outside_its_root(tmp_path, path):
    assert path_within(tmp_path, "scans/../a.bin", "table") == tmp_path / "a.bin"
    with pytest.raises(InputError, match="leaves"):
        path_within(tmp_path, path, "table")


@pytest.fixture
def two_releases(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    for release in ("old", "new"):
        (tmp_path / release).mkdir()
        (tmp_path / release / "release.py").write_text(f"def make():\n    return {release!r}\n")
    yield [f"{tmp_path}/{release}/release.py:make" for release in ("old", "new")]
    for name in set(sys.modules) - before:
        del sys.modules[name]


def test_two_files_of_one_name_are_two_models(two_releases):
    assert [call_factory(target)[0] for target in two_releases * 2] == ["old", "new"] * 2


def test_two_models_cannot_each_have_their_own_helper_of_one_name(two_releases, tmp_path):
    for release in ("old", "new"):
        (tmp_path / release / "layers.py").write_text(f"NAME = {release!r}")
        (tmp_path / release / "release.py").write_text("import layers\ndef make():\n    return layers.NAME\n")
    assert call_factory(two_releases[0])[0] == "old"
    with pytest.raises(InputError, match="its own 'layers'"):
        call_factory(two_releases[1])


def test_a_factory_that_exits_is_an_error():
    with pytest.raises(InputError, match="SystemExit"):
        call_factory("sys:exit")


@pytest.mark.parametrize("helper", ["shared_name.py", "shared_name/__init__.py"])
def test_a_model_is_not_given_the_helper_module_of_another(tmp_path, monkeypatch, helper):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name in ("first", "second"):
        (tmp_path / name / helper).parent.mkdir(parents=True)
        (tmp_path / name / helper).write_text(f"def load(): return {name!r}")
        (tmp_path / name / "model.py").write_text("from shared_name import load")
    try:
        assert call_factory(f"{tmp_path}/first/model.py:load")[0] == "first"
        with pytest.raises(InputError, match="another model has loaded its own 'shared_name'"):
            call_factory(f"{tmp_path}/second/model.py:load")
    finally:
        del sys.modules["shared_name"]
