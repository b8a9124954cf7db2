import numpy as np
import pytest

from askance.errors import InputError
from askance.io.yaml_files import read_yaml

ALIASES = "a: &a [1, 2.5]\nb: &b {c: *a, when: 2020-01-02}\nd: {<<: *b, e: 'text'}\n"


def chain(levels, link):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {link.replace('@', f'*a{n}')}\n" for n in range(levels)
    )


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "settings.yaml").write_bytes(text.encode())
        return read_yaml(tmp_path / "settings.yaml")

    return read_text


def test_aliases_and_merges_within_the_limits_are_read(read):
    assert read(ALIASES)["d"]["c"] == [1, 2.5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: !!python/object/apply:os.getcwd []", "tag .* is not allowed"),
        ("a: &a [*a]", "contains itself"),
        ("a: &a 1\nb: &a [*a]", "contains itself|duplicate"),
        (chain(12, "[@, @, @, @, @, @]"), "values is past the limit"),
        (chain(12, "{<<: [@, @, @, @, @, @]}"), "values is past the limit"),
        (chain(40, "[@]"), "nesting is past the limit"),
        ("a: " + "[" * 100_000, "nesting"),
        ("#" * 1_000_001, "bytes is past the limit"),
        ("a: [1", "not valid YAML"),
        ("a: 2020-13-45", "not valid YAML"),
        ("", "mapping"),
    ],
    ids=range(11),
)
def test_tags_loops_and_bombs_are_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_mistyped_text_gives_only_input_errors(read):
    random, refused = np.random.default_rng(0), 0
    for _ in range(300):
        letters = list(ALIASES)
        for place in random.integers(len(letters), size=2):
            letters[place] = random.choice(list("&*!<:,[]{}'\n\t ?=-9\x01"))
        try:
            read("".join(letters))
        except InputError:
            refused += 1
    assert refused > 100
