import pytest

from askance.errors import InputError
from askance.registry import Registry, from_python


def test_an_entry_is_found_by_its_name():
    registry = Registry("squeezer", {"jpeg": 1})
    registry.register("gamma", 2)
    assert registry.find("gamma") == 2
    with pytest.raises(InputError, match="unknown squeezer 'blur'; choose from jpeg, gamma"):
        registry.find("blur")


@pytest.mark.parametrize("name", ["jpeg", "python", "a:b", "a+b", "a,b", ""])
def test_a_name_that_is_taken_or_would_not_parse_is_refused(name):
    with pytest.raises(InputError):
        Registry("squeezer", {"jpeg": 1}).register(name, 2)


def test_a_factory_must_return_the_expected_type():
    assert from_python("python:builtins:list", list, "a list") == []
    with pytest.raises(InputError, match="must return a check, not list"):
        from_python("python:builtins:list", dict, "a check")
