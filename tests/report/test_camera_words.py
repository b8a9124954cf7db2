from askance.report.camera_words import percent


def test_a_share_is_never_rounded_to_all_or_none():
    assert list(map(percent, (0, 0.2, 50.4, 99.7, 100))) == ["0%", "1%", "50%", "99%", "100%"]
