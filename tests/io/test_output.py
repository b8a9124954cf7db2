import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from askance.errors import InputError
from askance.io.output import output_file, output_folder
from askance.io.receipts import RECEIPT, refuse_unfinished, written_by


def write(out, files, kind="audit", inputs=(), error=None):
    with output_folder(out, kind, inputs) as folder:
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        if error:
            raise error


def content(out):
    files = (path for path in out.rglob("*") if path.is_file() and not path.name.endswith(RECEIPT))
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
    with pytest.raises(OSError, match=f"No space left on device: '{tmp_path}/out'"):
        write(tmp_path / "out", {"a": "half"}, error=OSError(errno.ENOSPC, "No space left on device"))
    assert content(tmp_path) == before


def test_a_killed_run_leaves_no_output_and_the_next_clears_up(tmp_path):
    script = (
        "import os, pathlib, sys; from askance.io.output import output_folder\n"
        "with output_folder(pathlib.Path(sys.argv[1]), 'audit') as folder:\n"
        "    (folder / 'a').write_text('half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out"]).returncode == 9
    assert not (tmp_path / "out").exists()
    write(tmp_path / "out", {"a": "whole"})
    assert content(tmp_path) == {"out/a": "whole"}


@pytest.mark.parametrize("folder_made", ["never", "before", "meanwhile"])
def test_a_second_run_is_refused_while_the_first_goes_on(tmp_path, folder_made):
    out = tmp_path / "out"
    (tmp_path / "alias").symlink_to(out)
    if folder_made == "before":
        out.mkdir()
    with output_folder(out, "audit") as folder:
        (folder / "a").write_text("slow")
        if folder_made == "meanwhile":
            out.mkdir()
        for name in ("out", "alias"):
            with pytest.raises(InputError, match="another run is writing"):
                write(tmp_path / name, {}, error=AssertionError("the work began"))
    assert content(tmp_path) == {"out/a": "slow"}


def test_a_second_run_is_refused_between_any_two_renames_of_the_first(tmp_path, monkeypatch):
    out, rename, refused = tmp_path / "out", Path.rename, []
    write(out, {"manifest": "old", "scans/1": "old"})

    def interleaved(path, target):
        with pytest.raises(InputError, match="another run is writing"):
            write(out, {"manifest": "second", "scans/1": "second"})
        with pytest.raises(InputError, match="unfinished output"):
            refuse_unfinished(out / "scans")
        refused.append(path)
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", interleaved)
    write(out, {"manifest": "first", "scans/1": "first"})
    refuse_unfinished(out / "scans")
    assert (len(refused), content(out)) == (4, {"manifest": "first", "scans/1": "first"})


def test_edited_files_are_named_but_a_copied_or_touched_output_is_replaced(tmp_path):
    write(tmp_path / "out", {"a": "old", "scans/1": "old", "scans/2": "old", "scans/3": "old"})
    copy = Path(shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copy))
    (copy / "a").touch()
    (copy / "scans/3").unlink()
    write(copy, {"a": "new"})
    assert content(copy) == {"a": "new"}
    for name in ("a", "scans/2"):
        before = (tmp_path / "out" / name).stat()
        (tmp_path / "out" / name).write_text("odd")
        os.utime(tmp_path / "out" / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(InputError, match=r"edited(.*\n.*)out/a\n.*out/scans/2$"):
        write(tmp_path / "out", {}, error=AssertionError("the work began"))


def test_an_edit_late_in_a_scan_is_known_by_its_time_and_receipts_are_reproducible(tmp_path):
    out, scans = tmp_path / "out", {"scans/1.bin": "a" * 10_000, "scans/2.npy": "old"}
    write(out, scans)
    first = (out / RECEIPT).read_bytes()
    write(out, scans)
    assert (out / RECEIPT).read_bytes() == first
    write(shutil.copytree(out, tmp_path / "copy with times"), scans)
    saved_ns = (out / RECEIPT).stat().st_mtime_ns
    for name, text, time_ns in (("1.bin", "a" * 9_999 + "b", saved_ns + 10**7), ("2.npy", "odd", 0)):
        (out / "scans" / name).write_text(text)
        os.utime(out / "scans" / name, ns=(time_ns, time_ns))
    with pytest.raises(InputError, match=r"edited.*\n.*scans/1.bin\n.*scans/2.npy$"):
        write(out, scans)


def test_an_edit_during_the_run_is_kept(tmp_path):
    write(tmp_path / "out", {"a": "old"})
    with pytest.raises(InputError, match="edited"), output_folder(tmp_path / "out", "audit"):
        (tmp_path / "out/a").write_text("mine")
    assert content(tmp_path) == {"out/a": "mine"}


def test_a_version_1_receipt_tells_edits_by_their_time(tmp_path):
    for name, time_s in (("a", 999), ("b", 1001)):
        (tmp_path / name).write_text("old")
        os.utime(tmp_path / name, (time_s, time_s))
    (tmp_path / RECEIPT).write_text(json.dumps({"version": 1, "kind": "audit", "files": ["a", "b"]}))
    os.utime(tmp_path / RECEIPT, (1000, 1000))
    refuse_unfinished(tmp_path)
    assert written_by(tmp_path) == "audit"
    with pytest.raises(InputError, match=r"edited.*\n.*/b$"):
        write(tmp_path, {"a": "new"})
    (tmp_path / ".askance-partial-out-0123456789ab/old").mkdir(parents=True)
    with pytest.raises(InputError, match="unfinished output"):
        refuse_unfinished(tmp_path)
    (tmp_path / "b").unlink()
    write(tmp_path, {"a": "new"})
    refuse_unfinished(tmp_path)
    assert content(tmp_path) == {"a": "new"}


@pytest.mark.parametrize(
    "links",
    [
        {"data/training/scans": "../../out/scans"},
        {"data/training/1": "../../out/scans/1"},
        {"data/training/more": "../../elsewhere", "elsewhere/scans": "../out/scans"},
        {"data/training/scans": "../../elsewhere/hop", "elsewhere/hop": "../out"},
        {"data/training/scans": "../../out/hop", "out/hop": "../elsewhere"},
    ],
)
def test_an_input_that_links_into_the_output_is_refused(tmp_path, links):
    write(tmp_path / "out", {"scans/1": "old"})
    (tmp_path / "data/training").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    with pytest.raises(InputError, match=r"would overwrite the input .*data/training/"):
        write(tmp_path / "out", {"scans/1": "new"}, inputs=[tmp_path / "data"])


def test_links_that_lose_nothing_are_allowed(tmp_path):
    data, out = tmp_path / "data", tmp_path / "data/out"
    write(out, {"a": "old"})
    (data / "hard").hardlink_to(out / "a")
    for name, target in {"up": "..", "loop": "loop", "gone": "nowhere", "out/to-input": "../hard"}.items():
        (data / name).symlink_to(target)
    write(out, {"a": "new"}, inputs=[data, out / "../hard"])
    assert [(data / name).read_text() for name in ("hard", "out/a", "out/to-input")] == ["old", "new", "old"]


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


def write_file(out, text, kind="camera calibrate", error=None):
    with output_file(out, kind) as partial:
        partial.write_text(text)
        if error:
            raise error


def test_a_file_appears_whole_or_not_at_all(tmp_path):
    (tmp_path / "m.json").touch()
    write_file(tmp_path / "m.json", "old")
    write_file(tmp_path / "m.json", "whole")
    with pytest.raises(KeyboardInterrupt):
        write_file(tmp_path / "m.json", "half", error=KeyboardInterrupt())
    assert content(tmp_path) == {"m.json": "whole"}
    assert written_by(tmp_path / "m.json") == "camera calibrate"


def test_a_file_is_replaced_only_if_it_is_an_unedited_output_that_nobody_is_writing(tmp_path):
    out = tmp_path / "m.json"
    out.write_text("mine")
    with pytest.raises(InputError, match="no receipt"):
        write_file(out, "new")
    out.unlink()
    with output_file(out, "camera calibrate") as partial:
        with pytest.raises(InputError, match="another run"):
            write_file(out, "second")
        partial.write_text("first")
    with pytest.raises(InputError, match="not 'camera watch'"):
        write_file(out, "new", kind="camera watch")
    out.write_text("tuned")
    with pytest.raises(InputError, match="edited"):
        write_file(out, "new")
    out.unlink()
    write_file(out, "new", kind="camera watch")
    assert content(tmp_path) == {"m.json": "new"}
