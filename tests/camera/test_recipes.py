import pytest

from askance.camera.recipes import DISTANCES, Recipe, ViewDetections
from askance.errors import InputError
from tests.support.camera import boxes


def sight_for(recipe):
    found = boxes([[0, 0, 1, 1]])
    return ViewDetections(found, dict.fromkeys(recipe.views, found), 0.0)


def test_a_recipe_carries_a_users_distance_to_where_it_is_not_listed(monkeypatch):
    monkeypatch.setitem(DISTANCES, "count", lambda sight, _: len(sight.original))
    recipe = Recipe.parse("mirror+count")
    monkeypatch.undo()
    assert recipe.measure(sight_for(recipe), 0.5) == 1


def test_a_distance_that_is_no_number_does_not_pass_for_a_clean_frame(monkeypatch):
    monkeypatch.setitem(DISTANCES, "broken", lambda *_: float("nan"))
    recipe = Recipe.parse("mirror+broken")
    with pytest.raises(InputError, match="broken gave nan"):
        recipe.measure(sight_for(recipe), 0.5)
