import numpy as np
import pytest

from askance import camera
from askance.errors import InputError
from tests.support import robot_logs, streams
from tests.support.camera import drive, scene, write_video


def test_frames_keep_their_pixels_and_the_streams_own_times(tmp_path):
    images, times = drive(5), [0, 0.04, 0.08, 0.2, 0.21]
    frames = list(camera.open_source(write_video(tmp_path / "dropped.mp4", images, times)))
    assert [(frame.id, frame.time_s) for frame in frames] == list(enumerate(times))
    assert all(np.array_equal(frame.image, image) for frame, image in zip(frames, images, strict=True))


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_rotation_tag_gives_upright_frames(tmp_path, degrees):
    import cv2

    stored = np.ascontiguousarray(np.rot90(scene(0), -degrees // 90))
    path = write_video(tmp_path / "phone.mov", [stored], rotation=degrees)
    [frame] = camera.open_source(path)
    assert np.array_equal(frame.image, scene(0))
    assert np.array_equal(frame.image, cv2.VideoCapture(str(path)).read()[1][..., ::-1])


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi"])
def test_a_truncated_video_gives_its_frames_and_then_says_where_it_broke(tmp_path, name):
    path = write_video(tmp_path / name, drive(40), options={"movflags": "faststart"})
    assert len(list(camera.open_source(path))) == 40
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(InputError, match=f"{name} broke off after") as error:
        frames.extend(camera.open_source(path))
    assert 10 < len(frames) < 25
    assert f"after {len(frames)} frames, at {frames[-1].time_s:.2f} s" in str(error.value)


def test_real_clips_are_read_whole(real_data):
    frames = [frame.time_s for frame in camera.open_source(real_data / "clips/test_video.mp4")]
    assert np.allclose(frames, np.arange(38) / 25)
    assert camera.open_source(real_data / "clips").count == 426


def test_what_is_no_video_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("words " * 1000)
    (tmp_path / "empty.mp4").touch()
    for name in ("notes.txt", "empty.mp4"):
        with pytest.raises(InputError, match=name):
            camera.open_source(tmp_path / name)


@pytest.fixture
def server(tmp_path):
    with streams.http_folder(tmp_path) as served:
        yield served


@pytest.mark.parametrize("name", ["clip.mkv", "clip.mp4", "clip.ts", "clip.h264"])
def test_a_recording_at_a_url_is_read_to_its_end_and_its_secrets_are_never_shown(tmp_path, server, name):
    write_video(tmp_path / name, drive(12), codec="libx264", options={"movflags": "faststart"})
    source = camera.open_source(f"http://driver:hunter2@{server[0]}/{name}?token=hunter2")
    assert [frame.id for frame in source] == list(range(12))
    with pytest.raises(InputError, match="404") as error:
        list(camera.open_source(f"http://driver:hunter2@{server[0]}/absent.mkv?token=hunter2"))
    assert "hunter2" not in source.name + str(error.value)


def test_a_playlist_on_disk_fetches_nothing(tmp_path, server):
    address, asked = server
    lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:1", "#EXTINF:1,", f"http://{address}/a.ts", "#EXT-X-ENDLIST"]
    (tmp_path / "drive.m3u8").write_text("\n".join(lines))
    with pytest.raises(InputError):
        list(camera.open_source(tmp_path / "drive.m3u8"))
    assert asked == []


@pytest.mark.parametrize("kind", robot_logs.KINDS)
def test_robot_logs_give_raw_and_compressed_images_by_topic(tmp_path, kind):
    from askance.camera.images import encoded

    images = drive(3)
    messages = [
        entry
        for number, image in enumerate(images)
        for entry in (
            ("/raw", 100 + number / 10, robot_logs.image_message(image)),
            ("/png", 100 + number / 10, robot_logs.compressed_message(encoded(image, ".png"))),
        )
    ]
    path = robot_logs.write_log(tmp_path, kind, messages)
    for topic in ("/raw", "/png"):
        frames = list(camera.open_source(path, topic=topic))
        assert [frame.time_s for frame in frames] == [0, 0.1, 0.2]
        assert np.array_equal([frame.image for frame in frames], images)
    with pytest.raises(InputError, match="--topic"):
        camera.open_source(path)


@pytest.mark.parametrize(
    "rest",
    [
        "cam/user=admin&password=hunter2",
        "cam/live?user=a@b.org&key=hunter2",
        "me:hunter2/x@cam",
        "me:a@hunter2@cam/1",
    ],
)
def test_secrets_anywhere_in_an_address_are_left_out(rest):
    assert camera.open_source(f"rtsp://{rest}").name in ("rtsp://cam", "rtsp://...")


@pytest.mark.parametrize("typo", ["rtsp:/me:hunter2@cam/1", "me:hunter2@cam", " http://cam/?key=hunter2"])
def test_a_mistyped_address_keeps_its_secrets_too(typo):
    with pytest.raises(InputError, match="no file or folder") as error:
        camera.open_source(typo)
    assert "hunter2" not in str(error.value)


def test_tags_in_any_encoding_are_no_obstacle(tmp_path):
    path = write_video(tmp_path / "drive.MOV", drive(2))
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe4\xf6f"))
    assert len(list(camera.open_source(tmp_path))) == 2


def test_a_video_that_claims_huge_frames_is_refused(tmp_path):
    (tmp_path / "huge.y4m").write_bytes(b"YUV4MPEG2 W12000 H12000 F25:1 C420\nFRAME\n")
    with pytest.raises(InputError, match="past the limit"):
        camera.open_source(tmp_path / "huge.y4m")


@pytest.mark.parametrize("name", ["drive.mp4", "drive.mkv"])
def test_damaged_videos_give_frames_or_input_errors(tmp_path, name):
    path = write_video(tmp_path / name, drive(3), codec="libx264")
    whole, rng, refused = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    for _ in range(100):
        damaged = whole.copy()
        damaged[rng.integers(len(whole), size=12)] = rng.integers(256, size=12)
        damaged.tofile(path)
        try:
            assert all(np.isfinite(frame.time_s) for frame in camera.open_source(path))
        except InputError:
            refused += 1
    assert 5 < refused < 100
