"""Images from ROS bags and MCAP files."""

from collections.abc import Iterator
from pathlib import Path

from askance.camera.images import decode_image
from askance.camera.sources.frames import Frame, Source
from askance.io.robot_logs import IMAGES, RobotLog


def open_log(path: Path, topic: str | None) -> Source:
    with RobotLog(path) as log:
        chosen = log.choose_topic(IMAGES, topic)
        count = log.count(chosen)

    def read() -> Iterator[Frame]:
        start = None
        with RobotLog(path) as log:
            for number, (time_s, content) in enumerate((m.time_s, m.content) for m in log.images(chosen)):
                start = time_s if start is None else start
                place = f"{path}, message {number} on {chosen}"
                image = decode_image(content, place) if isinstance(content, bytes) else content
                yield Frame(number, image, path.name, number > 0, round(time_s - start, 6))

    return Source(str(path), read, count, paths=(path,))
