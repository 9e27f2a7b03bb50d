import io
from collections import deque

import numpy as np
import pytest
import torch
from torch import nn

from rlx import UsageError
from rlx.core.state import Stateful, pack, unpack
from tests.helpers import assert_identical


class Thing(Stateful):
    transient = ("handle",)

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.net, self.tensor = nn.Linear(2, 2), torch.randn(3)
        self.nested = {"nets": [nn.Linear(1, 1)], "pair": (torch.randn(1), seed)}
        self.rng, self.array = np.random.default_rng(seed), np.full(2, seed, np.uint16)
        self.recent, self.scalar = deque(range(seed), maxlen=5), np.float32(seed)
        self.handle = object()


def through_disk(state):
    file = io.BytesIO()
    torch.save(pack(state), file)
    file.seek(0)
    return unpack(torch.load(file, weights_only=True))


def test_everything_comes_back_and_tensors_stay_where_they_are():
    source, thing = Thing(3), Thing(1)
    source.set_later = 7
    held = [thing.tensor, thing.net.weight, thing.nested["pair"][0]]
    thing.load_state_dict(through_disk(source.state_dict()))
    assert_identical(pack(thing.state_dict()), pack(source.state_dict()))
    now = [thing.tensor, thing.net.weight, thing.nested["pair"][0]]
    assert all(a is b for a, b in zip(held, now, strict=True))
    assert thing.rng.random() == source.rng.random()
    assert (thing.recent.maxlen, type(thing.scalar), thing.set_later) == (5, np.float32, 7)


def test_an_attribute_that_cannot_be_saved_is_named():
    thing = Thing(0)
    thing.seen = {1, 2}
    with pytest.raises(UsageError, match=r"Thing\.seen is a set"):
        thing.state_dict()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda thing: setattr(thing, "extra", 1), r"no Thing\.extra"),
        (lambda thing: delattr(thing, "net"), r"Thing\.net is gone"),
        (lambda thing: setattr(thing, "tensor", torch.zeros(2, 3)), r"Thing\.tensor has shape"),
        (lambda thing: setattr(thing, "net", nn.Linear(2, 3)), r"does not fit Thing\.net"),
    ],
)
def test_loading_is_strict(change, message):
    state, thing = through_disk(Thing(0).state_dict()), Thing(0)
    change(thing)
    with pytest.raises(UsageError, match=message):
        thing.load_state_dict(state)
