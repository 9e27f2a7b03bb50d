"""However an image is written, the network sees the same."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict

import rlx
from rlx.core.run_config import EnvConfig
from rlx.envs.observations import ObservationReader
from tests.helpers import assert_same_run, built, defaults, resume, rows, saved, small, train

DOT = "env=tests.games:Dot env.kwargs.side=16 steps=60"


def first_frames(layout):
    with built(small("ppo", DOT, f"env.kwargs.layout={layout} env.frame_stack=2")) as parts:
        chunk = parts.collector.collect(parts.learner.clock)
    return chunk["next_obs"]


@pytest.mark.parametrize(
    ("layouts", "channels"),
    [
        (["last", "first", "unit", "unit_first", "wide_floats"], 3),
        (["grey", "grey_last", "grey_first", "grey_flags"], 1),
    ],
)
def test_every_layout_and_range_gives_the_same_input(layouts, channels, capsys):
    expected, *others = map(first_frames, layouts)
    assert (expected.shape, expected.dtype) == ((10, 2, 2, channels, 16, 16), np.uint8)
    assert set(np.unique(expected[..., 0, :, :])) == {0, 255}
    assert all(np.array_equal(frames, expected) for frames in others)
    assert f"read as a 16x16 image of {channels} channel" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("space", "setting", "shape"),
    [
        (Box(0, 1, (10, 10, 10), bool), "auto", (10, 10, 10)),
        (Box(0, 255, (7, 7, 20), np.uint8), "auto", (20, 7, 7)),
        (Box(0, 255, (20, 7, 7), np.uint8), "auto", (20, 7, 7)),
        (Box(0, 255, (4, 30, 40, 3), np.uint8), "auto", (12, 30, 40)),
        (Box(0, 255, (8, 8, 9), np.uint8), "channels_first", (8, 8, 9)),
        (Box(-1, 1, (2, 2, 3)), "channels_last", (3, 2, 2)),
        (Box(0, 1, (10, 10)), "auto", None),
        (Box(-1, 1, (3, 32, 32)), "auto", None),
        (Box(0, 255, (128,), np.uint8), "auto", None),
        (Box(0, 255, (32, 32), np.uint8), "none", None),
    ],
)
def test_what_counts_as_an_image(space, setting, shape):
    (leaf,) = ObservationReader(space, 1, setting).leaves
    assert (leaf.shape if leaf.is_image else None) == shape


def test_other_ranges_are_spread_over_the_bytes():
    def read(space, values):
        return ObservationReader(space, 1, "channels_first").read([values])[0].ravel().tolist()

    assert read(Box(-1, 1, (1, 3)), [-1, 0.5, 1]) == [0, 191, 255]
    assert read(Box(-1, 1, (1, 3), np.int8), [-1, 0, 1]) == [0, 127, 254]


def test_a_layout_can_be_set_for_each_key():
    space = Dict(a=Box(0, 255, (9, 9, 8), np.uint8), b=Box(0, 255, (9, 9, 8), np.uint8))
    a, b = ObservationReader(space, 1, {"a": "channels_first"}).leaves
    assert (a.shape, b.shape) == ((9, 9, 8), (8, 9, 9))
    view = EnvConfig.parse(defaults("dqn")["env"] | {"images": {"arm": {"b": "none"}}}).images
    assert [x.is_image for x in ObservationReader(Dict(arm=space), 1, view).leaves] == [True, False]
    with built(small("dqn", DOT, "env.kwargs.mixed=true env.images.camera=none")) as parts:
        assert parts.envs.spec.images == []


@pytest.mark.parametrize(("dtype", "high", "value"), [(np.float32, 1, 255), (np.uint8, 255, 0.5)])
def test_pixels_that_their_space_does_not_allow_are_refused(dtype, high, value):
    reader = ObservationReader(Box(0, high, (8, 8, 3), dtype), 1, "auto")
    with pytest.raises(rlx.UsageError, match="dtype or bounds do not allow"):
        reader.read(np.full((8, 8, 3), value))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("model=cnn", "needs an image.*env.images=channels_last"),
        ("env.images=channels_last", "An image is a Box of 2 to 4 dimensions"),
        (f"{DOT} env.images=chanels_last", "Did you mean 'channels_last'"),
        (f"{DOT} env.kwargs.mixed=true env.images.camra=none", "Did you mean 'camera'"),
        (f"{DOT} model.vision.kernels=[9,9]", "leave nothing of a 16x16 image"),
        (f"{DOT} model.vision.channels=[8]", "one entry for each layer"),
        (f"{DOT} model=resnet model.vision.strides=[1]", "strides has no effect"),
    ],
)
def test_what_does_not_fit_is_refused(options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train("dqn", options)


class Pooling(torch.nn.AvgPool2d):
    def __init__(self, shape):
        super().__init__(shape[1] // 2)


@pytest.mark.parametrize(
    ("model", "convolutions"),
    [("model=auto", 2), ("model=mlp", 0), ("model=[resnet,lstm]", 15), ("own", 0)],
)
def test_each_model_trains_on_an_image_beside_a_vector(model, convolutions):
    model = f"model.vision.kind={__name__}:Pooling" if model == "own" else model
    run = train("ppo", DOT, model, "env.kwargs.mixed=true steps=20 model.normalize_obs=true")
    policy = rlx.load(run.path)._eval_policy._agent.policy
    assert sum(isinstance(layer, torch.nn.Conv2d) for layer in policy.modules()) == convolutions
    assert policy.features.moments.mean.shape == (1,)
    assert rows(run.path)[-1]["updates"] > 0


@pytest.mark.extended
@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("ppo", "env.kwargs.mixed=true model.normalize_obs=true"),
        ("dqn", "env.frame_stack=2"),
        ("cem", "env.kwargs.mixed=true"),
        ("bc", ""),
    ],
)
def test_normalised_pixels_have_the_envs_mean_and_resume_exactly(algo, options):
    options = f"{DOT} steps=240 model.vision.normalize=true {options}"
    train(algo, options, stop_at=100)
    assert_same_run(resume("run").path, train(algo, options, folder="unbroken").path)
    mean = saved("run")["agent"]["policy"]["features.pixel_moments.mean"]
    # The dot covers 4 of 256 pixels. Its red is 255, and its green 77.
    colours = mean.view(-1, 3, 256).mean(-1)[:, :2]
    torch.testing.assert_close(colours, colours.new_tensor([1, 77 / 255]).expand_as(colours) / 64)
