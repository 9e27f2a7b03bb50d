"""Which loss trains a shared trunk, how it is loaded, and ATC."""

import pytest
import torch
from torch.testing import assert_close

import rlx
from rlx.core.state import snapshot
from rlx.ops.images import shifted
from tests.helpers import (
    assert_identical,
    assert_same_run,
    built,
    resume,
    rows,
    saved,
    small,
    takes,
    train,
    train_to_budget,
)

pytestmark = pytest.mark.extended
slow = pytest.mark.slow
ATC = (
    "addon=atc addon.atc.batch_size=8 addon.atc.hidden=[8] addon.atc.embedding_size=4 "
    "addon.atc.shift=1"
)


def seeing(algo, *options):
    dot = f"env=tests.games:Dot env.kwargs={{mixed:true,continuous:{takes(algo, 'bounded')}}}"
    return f"{dot} model=pixels model.vision.channels=[2] steps=60 {' '.join(options)}"


def moved(algo, *options):
    """Whether the trunk and the policy's own layers have changed in a short run."""
    with built(small(algo, seeing(algo, *options))) as parts:
        policy = parts.learner.agent.policy
        before = snapshot(policy.state_dict())
        train_to_budget(parts.learner)
    changed = [
        name for name, now in policy.state_dict().items() if not torch.equal(now, before[name])
    ]
    return [any(part in name for name in changed) for part in ("trunk.convolutions", "network.")]


@pytest.mark.parametrize(
    "algo",
    [
        "sac",
        "ppo",
        *(pytest.param(a, marks=slow) for a in ("sac_v", "sac_bc", "td3", "sac_discrete")),
    ],
)
def test_the_critic_alone_moves_the_trunk(algo):
    assert moved(algo, "algo.critic_lr=0") == [False, True]
    assert moved(algo, "algo.actor_lr=0") == [True, False]


@pytest.mark.parametrize(
    "algo", ["dqn", *(pytest.param(a, marks=slow) for a in ("sac", "ppo", "bc"))]
)
def test_a_frozen_trunk_is_moved_by_atc_alone(algo):
    assert moved(algo) == [True, True]
    frozen = "model.vision.frozen=true algo.optimizer=adamw"
    assert moved(algo, frozen, ATC, "addon.atc.update_ratio=0") == [False, True]
    assert moved(algo, frozen, ATC, "algo.lr=0") == [True, False]


def test_the_trunks_target_has_its_own_rate_and_feeds_the_target_critics():
    with built(small("sac", seeing("sac", "model.vision.tau=0.25 algo.lr=0 steps=20"))) as parts:
        train_to_budget(learner := parts.learner)
        agent, batch = learner.agent, learner.buffer.sample()
    trunk = agent.policy.features.trunk

    def backup():
        torch.manual_seed(0)
        return agent.td_target(batch)

    before, own = backup(), next(trunk.target.parameters())
    own += 1
    assert not torch.equal(backup(), before)
    agent.update(batch)
    assert_close(own, next(trunk.convolutions.parameters()) + 0.75)


def test_the_usual_trunk_is_four_small_layers_under_a_narrow_one_for_each_network():
    with built(small("sac", "env=tests.landscapes:Reacher env.pixels=84")) as parts:
        agent = parts.learner.agent
    layers = [m for m in agent.policy.features.trunk.convolutions.modules() if hasattr(m, "stride")]
    assert [(*m.weight.shape[:3], m.stride[0]) for m in layers] == [
        (32, 9, 3, 2),
        (32, 32, 3, 2),
        (32, 32, 3, 2),
        (32, 32, 3, 1),
    ]
    narrow = [net.encoder.projection for net in (agent.policy.network, *agent.critic.members)]
    assert [tuple(layer[0].weight.shape) for layer in set(narrow)] == [(50, 32 * 7 * 7)] * 3
    assert parts.learner.buffer._shift == 4


def test_a_shift_moves_all_of_a_rows_frames_alike_and_repeats_the_edge():
    torch.manual_seed(0)
    picture = (10 * torch.arange(5)[:, None] + torch.arange(6)).to(torch.uint8)
    moved = shifted(picture.expand(400, 2, 3, 5, 6), 2)
    assert (moved == moved[:, :1, :1]).all()
    places = [
        [(torch.arange(side) + by).clamp(0, side - 1) for by in range(-2, 3)] for side in (5, 6)
    ]
    expected = torch.stack([picture[down][:, across] for down in places[0] for across in places[1]])
    assert torch.equal(moved[:, 0, 0].unique(dim=0), expected.unique(dim=0))


def test_replay_shifts_the_images_that_it_serves_and_nothing_else():
    batches = []
    for shift in (0, 2):
        with built(small("sac", seeing("sac", f"model.vision.shift={shift} steps=20"))) as parts:
            train_to_budget(parts.learner)
            batches.append(parts.learner.buffer.sample())
    for plain, changed in [(b.obs for b in batches), (b.next_obs for b in batches)]:
        assert [torch.equal(plain[key], changed[key]) for key in ("camera", "sign")] == [
            False,
            True,
        ]


@pytest.mark.parametrize("algo", ["sac", "ppo"])
def test_atc_pairs_a_step_with_a_later_one_of_its_episode(algo):
    with built(small(algo, seeing(algo, ATC))) as parts:
        train_to_budget(parts.learner)
        *pair, is_whole = parts.learner.buffer.sampler().pairs(200, 2)
    before, after = (obs["camera"][:, 2].amax((1, 2)) // 10 for obs in pair)  # Blue shows the step.
    assert torch.equal(after[is_whole], before[is_whole] + 2)
    assert (set(before[is_whole].tolist()), is_whole[before >= 2].any()) == ({0, 1}, False)


def test_atcs_loss_momentum_and_warm_up():
    with built(
        small("dqn", seeing("dqn", ATC, "addon.atc.update_ratio=0 addon.atc.tau=0.25"))
    ) as parts:
        train_to_budget(parts.learner)
        addon, (anchor, positive, _) = (
            parts.learner.addons["atc"],
            parts.learner.buffer.sampler().pairs(8, 1),
        )
    trunk, is_whole = addon.features.trunk.convolutions, torch.arange(8) % 3 > 0
    code = addon.compressor(trunk(anchor["camera"].flatten(1) / 255))
    keys = addon.momentum.copy(positive["camera"].flatten(1) / 255)
    logits = (code + addon.predictor(code)) @ addon.bilinear.weight.T @ keys.T
    expected = torch.nn.functional.cross_entropy(
        logits, torch.where(is_whole, torch.arange(8), -100)
    )
    lagging = addon.momentum.copy[1].bias.clone()
    addon.lr.fill_(0.1)
    addon.learn_atc(anchor, positive, is_whole)
    assert addon.metrics.report()["loss/atc"] == pytest.approx(expected.item(), rel=1e-5)
    assert_close(addon.momentum.copy[1].bias, 0.75 * lagging + 0.25 * addon.compressor.bias)

    with built(
        small("dqn", seeing("dqn", ATC, "addon.atc.update_ratio=0.5 addon.atc.warmup=20"))
    ) as parts:
        train_to_budget(parts.learner)
    addon = parts.learner.addons["atc"]
    assert (parts.learner.agent.updates, addon.updates) == (10, 5)
    assert addon.lr.item() == pytest.approx(1e-3 * 5 / 20)


@pytest.mark.parametrize("algo", ["sac", *(pytest.param(a, marks=slow) for a in ("ppo", "dqn"))])
def test_resume_is_exact_in_atcs_warm_up_and_decay(algo):
    schedules = (
        "addon.atc.warmup=6 addon.atc.lr=cosine:1e-2:0 addon.atc.update_ratio=linear:1.3:0:80%"
    )
    options = seeing(algo, ATC, schedules, "model.vision.shift=1 steps=120 log.every=32")
    train(algo, options, stop_at=1)
    resume("run", stop_at=1)
    assert_same_run(resume("run").path, train(algo, options, folder="unbroken").path)
    has_learned = ["loss/atc" in row for row in rows("run") if "rate/atc_lr" in row]
    assert (has_learned[:2], has_learned[-1]) == ([True, True], False)


@pytest.mark.parametrize("algo", ["sac", *(pytest.param(a, marks=slow) for a in ("dqn", "clad"))])
def test_another_algorithm_loads_a_pretrained_trunk(algo):
    pretrained = saved(train("atc", seeing("atc", "steps=10"), folder="pretrained").path)["agent"]
    options = "init_from=pretrained init_part=encoder model.vision.frozen=true model.hidden=[5]"
    policy = saved(train(algo, seeing(algo, options)).path)["agent"]["policy"]
    theirs = {k: v for k, v in pretrained["policy"].items() if "trunk" in k}
    assert len(theirs) == 2
    for place in ("convolutions", "target.copy"):
        assert_identical({k: policy[k.replace("convolutions", place)] for k in theirs}, theirs)
    with pytest.raises(rlx.UsageError, match=r"other image trunks(?s:.*)stride=\(2, 2\)"):
        train(algo, seeing(algo, options, "model.vision.strides=[2]"), folder="strided")


def test_a_pretrained_trunk_brings_the_moments_of_its_pixels():
    source = train("atc", seeing("atc", "steps=10 model.vision.normalize=true"), folder="source")
    options, key = "init_from=source init_part=encoder", "features.pixel_moments.count"
    run = train("sac", seeing("sac", options).replace("model=pixels", ""))
    before, after = (saved(own.path)["agent"]["policy"][key] for own in (source, run))
    assert after - 60 == before > 0
    with pytest.raises(rlx.UsageError, match=r"there: .* with model.vision.normalize=true"):
        train("sac", seeing("sac", options, "model.vision.normalize=false"), folder="raw")


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("sac", "addon=atc", "needs an image"),
        ("atc", "addon.atc.gap=4", "no two steps of one episode"),
        ("acer", "addon=atc", "cannot share an image trunk"),
        ("r2d1", "env=tests.games:Dot model=[pixels,gru]", "cannot share an image trunk"),
        ("dqn", "env=tests.games:Dot model.vision.frozen=true", "frozen needs shared"),
        ("sac", "env=tests.toys:Spaces env.pixels=32", "takes no render_mode"),
    ],
)
def test_what_cannot_work_is_refused(algo, options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, options)
