import functools
from types import MethodType

import pytest
import torch

from askance.models.python import calling, held_modules

NET = torch.nn.Sequential(torch.nn.BatchNorm1d(1))


class Wrapper:
    def __init__(self):
        self.net = NET

    def run(self, batches):
        return list(map(self.net, batches))


class UsingGlobal:
    def __call__(self, batches):
        return [NET(batch) for batch in batches]


def closure(net, scaled=False):
    if scaled:
        gain = 2
    return lambda batches: [net(batch * gain if scaled else batch) for batch in batches]


@pytest.mark.parametrize(
    "model",
    [
        Wrapper().run,
        UsingGlobal(),
        closure(NET),
        lambda batches: [NET(batch) for batch in batches],
        functools.partial(lambda net, batches: list(map(net, batches)), NET),
    ],
)
def test_a_held_module_learns_nothing_and_is_handed_back_training(model):
    with calling(model, "model"):
        model([torch.rand(4, 1)])
    assert (NET[0].num_batches_tracked, NET.training, NET[0].training) == (0, True, True)


class Predictor:
    def __init__(self, module):
        self.module = module

    def predict(self, clouds, least): ...


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda module: functools.partial(Predictor(module).predict, least=0.5),
        lambda module: functools.partial(MethodType(Predictor.predict, module), least=0.5),
        lambda module: functools.partial(lambda clouds, least: module(clouds), least=0.5),
        lambda module: functools.partial(Predictor.predict, module, least=0.5),
    ],
)
def test_a_module_is_found_behind_a_partial(wrapped):
    module = torch.nn.BatchNorm1d(3)
    assert held_modules(wrapped(module)) == [module]
