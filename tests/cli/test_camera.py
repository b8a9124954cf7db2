import json
import signal

import numpy as np
import pytest

from askance import camera
from askance.io.output import output_folder
from tests.support import camera as toy


def lines(result):
    return [json.loads(line) for line in result.out.splitlines()]


@pytest.fixture(scope="module")
def stills(tmp_path_factory):
    return toy.write_images(tmp_path_factory.mktemp("stills"), [toy.scene(seed) for seed in range(24)])


@pytest.fixture
def monitor(run_cli, stills, tmp_path):
    path = tmp_path / "monitor.json"
    result = run_cli(
        "camera", "calibrate", stills, "--fps", 0, "--model", toy.MODEL, "--false-alarms", 5, "--out", path
    )
    assert "supports a bound of 11.7% of clean frames" in result.out
    return path


def test_detect_prints_only_json(run_cli, stills):
    result = run_cli("camera", "detect", stills, "--model", toy.MODEL, "--limit", 11, "--json")
    found = lines(result)
    assert [line["frame"] for line in found[-2:]] == ["frame9.png", "frame10.png"]
    assert (found[0]["labels"], np.shape(found[0]["boxes"]), len(found[0]["scores"])) == (
        ["car", "car"],
        (2, 4),
        2,
    )
    assert "must not spoil" in result.err


def test_attack_and_audit(run_cli, stills, tmp_path):
    common = stills, "--model", toy.NETWORK, "--attack", "cw", "--limit", 6
    assert (
        "cw succeeded on 6 of 6 frames"
        in run_cli("camera", "attack", *common, "--out", tmp_path / "attacked").out
    )
    after = lines(run_cli("camera", "detect", tmp_path / "attacked", "--model", toy.MODEL))
    assert [line["labels"] for line in after] == [[]] * 6
    assert "bit5+map" in run_cli("camera", "audit", *common, "--out", tmp_path / "audit").out
    result = run_cli("camera", "audit", *common, "--protocol", "paper", "--out", tmp_path / "audit", "--json")
    document = json.loads(result.out)
    assert document == json.loads((tmp_path / "audit/results.json").read_text())
    assert (document["protocol"], document["rows"][0]["monitor"]) == ("paper", "paper")
    for rate in ("attack_success", "accuracy", "auc", "tpr", "fpr"):
        low, high = document["rows"][0][f"{rate}_ci"]
        assert low <= document["rows"][0][rate] <= high


def test_watch_prints_verdicts_and_writes_a_video_and_a_page(run_cli, monitor, tmp_path, open_page):
    images = toy.drive(10, seed=1)
    images[4:8], images[9] = map(toy.hidden, images[4:8]), np.zeros_like(images[9])
    times = [n / 10 + (n > 5) for n in range(10)]
    clip = toy.write_video(tmp_path / "<b>drive.mp4", images, times)
    outputs = "--video", tmp_path / "seen.mp4", "--timeline", tmp_path / "seen.html"
    result = run_cli(
        "camera", "watch", clip, "--monitor", monitor, "--model", toy.MODEL, "--seed", 0, *outputs
    )
    verdicts = lines(result)
    assert verdicts[0].keys() >= {
        "frame",
        "time_s",
        "distance",
        "suspicious",
        "alarm",
        "sensor_fault",
        "tracks",
    }
    assert [line["frame"] for line in verdicts if line["alarm"]] == [6, 7]
    assert [line["frame"] for line in verdicts if line["sensor_fault"]] == [9]
    seen = list(camera.open_source(tmp_path / "seen.mp4"))
    assert [frame.time_s for frame in seen] == pytest.approx(times)
    assert np.abs(seen[6].image[-2, 48].astype(int) - (213, 50, 30)).max() < 40
    page = open_page(tmp_path / "seen.html")
    assert page.inner_text("h1").startswith("1 alarm and 1 sensor fault in 10 frames")
    assert "<b>drive.mp4/000006" in page.inner_text("#events")


def test_a_truncated_video_keeps_what_was_seen_and_exits_2(run_cli, monitor, tmp_path):
    clip = toy.write_video(tmp_path / "cut.mkv", toy.drive(40))
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    found = run_cli("camera", "detect", clip, "--model", toy.MODEL)
    watched = run_cli(
        "camera", "watch", clip, "--monitor", monitor, "--model", toy.MODEL, "--video", tmp_path / "seen.mkv"
    )
    for result in (found, watched):
        assert result.status == 2
        assert f"broke off after {len(lines(result))} frames" in result.err
    assert len(list(camera.open_source(tmp_path / "seen.mkv"))) == len(lines(watched)) > 10


def test_a_stop_while_a_frame_is_written_keeps_whole_outputs(run_cli, monitor, tmp_path, monkeypatch):
    def interrupted(image, verdict):
        signal.raise_signal(signal.SIGTERM)
        return image

    monkeypatch.setattr("askance.camera.monitor.recording.annotated", interrupted)
    clip, seen = toy.write_video(tmp_path / "drive.mp4", toy.drive(5)), tmp_path / "seen.mp4"
    result = run_cli("camera", "watch", clip, "--monitor", monitor, "--model", toy.MODEL, "--video", seen)
    assert (result.status, len(lines(result)), len(list(camera.open_source(seen)))) == (0, 1, 1)


def test_refusals_exit_2_and_lose_nothing(run_cli, monitor, stills, tmp_path):
    clip = toy.write_video(tmp_path / "drive.mp4", toy.drive(3))
    before = clip.read_bytes()
    refusals = {
        "never runs code": ("watch", clip, "--monitor", monitor),
        "would overwrite the input": (
            "watch",
            clip,
            "--monitor",
            monitor,
            "--model",
            toy.MODEL,
            "--video",
            clip,
        ),
        "has no receipt": ("calibrate", stills, "--model", toy.MODEL, "--out", clip),
        "Not a directory": ("calibrate", stills, "--out", clip / "monitor.json"),
        "needs 99 independent": (
            "calibrate",
            clip,
            stills,
            "--model",
            toy.MODEL,
            "--out",
            tmp_path / "new.json",
        ),
        "has none": ("attack", clip, "--model", toy.MODEL, "--attack", "pgd", "--out", tmp_path / "out"),
        "must be 0 or more": ("detect", clip, "--model", toy.MODEL, "--reconnect", -1),
    }
    for words, arguments in refusals.items():
        result = run_cli("camera", *arguments)
        assert (result.status, result.out, words in result.err) == (2, "", True), result.err
    assert clip.read_bytes() == before
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["drive.mp4", "monitor.json"]


def test_watch_replaces_its_own_outputs_and_nobody_elses(run_cli, monitor, tmp_path):
    (drives := tmp_path / "drives").mkdir()
    toy.write_video(drives / "drive.mp4", toy.drive(2))
    common = "camera", "watch", drives, "--monitor", monitor, "--model", toy.MODEL
    for _ in range(2):
        result = run_cli(*common, "--video", drives / "seen.mp4", "--timeline", tmp_path / "seen.html")
        assert (result.status, len(lines(result))) == (0, 2)
    (tmp_path / "index.html").write_text("<h1>Mine</h1>")
    theirs = {
        "--video": toy.write_video(tmp_path / "other.mp4", toy.drive(1)),
        "--timeline": tmp_path / "index.html",
    }
    for option, path in theirs.items():
        before, result = path.read_bytes(), run_cli(*common, option, path)
        assert (result.status, result.out, path.read_bytes()) == (2, "", before)


def test_a_watch_that_sees_nothing_leaves_no_file(run_cli, monitor, tmp_path):
    (tmp_path / "cut.png").write_bytes(b"no image")
    outputs = "--video", tmp_path / "out/seen.mp4", "--timeline", tmp_path / "out/seen.html"
    result = run_cli(
        "camera", "watch", tmp_path / "cut.png", "--monitor", monitor, "--model", toy.MODEL, *outputs
    )
    assert (result.status, list(tmp_path.glob("out/*"))) == (2, [])


def test_a_name_cannot_steer_the_terminal(run_cli, tmp_path):
    folder = toy.write_images(tmp_path / "\x1b]0;title\x07", [toy.scene(0)])
    (folder / "later\x1b]0;title\x07.png").write_bytes(b"no image")
    result = run_cli("camera", "detect", tmp_path, "--model", toy.MODEL)
    assert (result.status, len(lines(result))) == (2, 1)
    assert "\x1b" not in result.out + result.err


def test_askances_own_unfinished_output_is_no_source(run_cli, tmp_path):
    with output_folder(tmp_path / "attacked", "camera attack") as unfinished:
        toy.write_images(unfinished, [toy.scene(0)])
        result = run_cli("camera", "detect", unfinished, "--model", toy.MODEL)
    assert (result.status, result.out, "unfinished output" in result.err) == (2, "", True)
