import io

import numpy as np
import pytest
from PIL import Image

from askance.camera.images import decode_image
from tests.support.camera import scene


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_photo_is_turned_upright_despite_a_tag_of_the_wrong_type(kind):
    def read(**options):
        file = io.BytesIO()
        Image.fromarray(scene(0)).save(file, kind, **options)
        return decode_image(file.getvalue(), "photo")

    tags = Image.Exif()
    tags[0x0112], tags[0x010F] = 6, "seventy-two"
    # The maker's name becomes the resolution, which should be a fraction.
    faulty = tags.tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    assert faulty != tags.tobytes()
    assert np.array_equal(read(exif=faulty), np.rot90(read(), -1))
