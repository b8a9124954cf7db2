import errno
import subprocess
import sys

import pytest

from askance.errors import InputError
from askance.io.output import whole_file, whole_folder


def write(out, files, kind="audit", inputs=(), error=None):
    with whole_folder(out, kind, inputs) as folder:
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        if error:
            raise error


def content(out):
    files = (path for path in out.rglob("*") if path.is_file() and path.name != ".askance-output.json")
    return {path.relative_to(out).as_posix(): path.read_text() for path in files}


def test_an_earlier_output_is_replaced_and_the_users_files_stay(tmp_path):
    out = tmp_path / "out"
    write(out, {"a": "old", "scans/1": "old", "gone": "old"})
    (out / "notes.txt").write_text("mine")
    write(out, {"a": "new", "scans/2": "new"})
    assert content(out) == {"a": "new", "scans/2": "new", "notes.txt": "mine"}


@pytest.mark.parametrize("before", [{}, {"out/a": "old"}])
def test_a_full_disk_changes_nothing(tmp_path, before):
    if before:
        write(tmp_path / "out", {"a": "old"})
    with pytest.raises(OSError, match="No space"):
        write(tmp_path / "out", {"a": "half"}, error=OSError(errno.ENOSPC, "No space left on device"))
    assert content(tmp_path) == before


def test_a_killed_run_leaves_no_output_and_the_next_clears_up(tmp_path):
    script = (
        "import os, pathlib, sys; from askance.io.output import whole_folder\n"
        "with whole_folder(pathlib.Path(sys.argv[1]), 'audit') as folder:\n"
        "    (folder / 'a').write_text('half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out"]).returncode == 9
    assert not (tmp_path / "out").exists()
    write(tmp_path / "out", {"a": "whole"})
    assert content(tmp_path) == {"out/a": "whole"}


def test_a_live_run_is_not_cleared_up(tmp_path):
    with whole_folder(tmp_path / "out", "audit") as folder:
        (folder / "a").write_text("slow")
        with pytest.raises(KeyboardInterrupt):
            write(tmp_path / "out", {}, error=KeyboardInterrupt())
    assert content(tmp_path) == {"out/a": "slow"}


def test_what_is_not_ours_to_replace_is_refused(tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/a").write_text("mine")
    write(tmp_path / "ours", {"scans/1": "old"})
    before = content(tmp_path)
    with pytest.raises(InputError, match="did not make it"):
        write(tmp_path / "theirs", {"a": "new"})
    with pytest.raises(InputError, match="output of 'audit', not 'attack'"):
        write(tmp_path / "ours", {}, kind="attack")
    with pytest.raises(InputError, match="would overwrite the input"):
        write(tmp_path / "ours", {}, inputs=[tmp_path / "theirs/../ours/scans"])
    (tmp_path / "ours/scans/added").write_text("mine")
    with pytest.raises(InputError, match="would be lost"):
        write(tmp_path / "ours", {})
    assert content(tmp_path) == before | {"ours/scans/added": "mine"}


def test_a_file_appears_whole_or_not_at_all(tmp_path):
    def write_file(text, error=None):
        with whole_file(tmp_path / "monitor.json") as partial:
            partial.write_text(text)
            if error:
                raise error

    write_file("whole")
    with pytest.raises(KeyboardInterrupt):
        write_file("half", KeyboardInterrupt())
    assert content(tmp_path) == {"monitor.json": "whole"}
