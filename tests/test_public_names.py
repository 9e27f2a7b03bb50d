"""The names that programs and stored runs rely on. One may be added here, but none removed."""

import importlib
import inspect

import pytest

import rlx
from rlx.agents import DQN, PPO, SAC, TD3, Agent
from rlx.demos.recorder import Recorder
from rlx.jobs.plan import Run
from rlx.jobs.trained_policy import TrainedPolicy
from rlx.nn import Critics, Policy, Target
from rlx.trainer.callbacks import LiveRun
from rlx.utils.imports import locate
from tests.helpers import ROOT

EXPORTED = {
    "rlx": "RlxError RunError TensorEnv UsageError __version__ evaluate load open_run record "
    "report train",
    "rlx.agents": "Agent Batch EnvSpec Model Obs OffPolicyConfig OnPolicyConfig Rate Rollout step "
    "DQN DQNConfig PPO PPOConfig SAC SACConfig TD3 TD3Config",
    "rlx.nn": "MLP Critics Network Policy Target",
}
TARGETS = """
rlx.addons.atc.ATC rlx.addons.clad.CLAD rlx.addons.diayn.DIAYN rlx.addons.gail.GAIL
rlx.addons.ngu.NGU rlx.addons.rnd.RND rlx.agents.a2c.A2C rlx.agents.acer.ACER rlx.agents.bc.BC
rlx.agents.cem.CEM rlx.agents.cmaes.CMAES rlx.agents.distill.Distill rlx.agents.distill_q.DistillQ
rlx.agents.dqn.DQN rlx.agents.openai_es.OpenAIES rlx.agents.option_critic.OptionCritic
rlx.agents.ppo_parallel.ParallelPPO
rlx.agents.ppo.PPO rlx.agents.ppo_kl.PPOKL rlx.agents.r2d1.R2D1 rlx.agents.sac.SAC
rlx.agents.sac_discrete.DiscreteSAC rlx.agents.sac_v.SACV rlx.agents.td3.TD3 rlx.agents.td7.TD7
rlx.agents.tqc.TQC rlx.buffers.dataset.Dataset rlx.buffers.replay.Replay
rlx.buffers.rollout.Generation rlx.buffers.rollout.RolloutBuffer rlx.buffers.segments.Segments
rlx.nn.MLP rlx.agents.cql.CQL rlx.agents.crossq.CrossQ rlx.agents.drqv2.DrQv2 rlx.agents.iql.IQL
rlx.agents.flashsac.FlashSAC rlx.agents.pqn.PQN rlx.agents.rebrac.ReBRAC rlx.agents.td3_bc.TD3BC
rlx.agents.sac_recurrent.RecurrentSAC
"""


@pytest.mark.parametrize("name", EXPORTED)
def test_a_module_exports_its_public_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(EXPORTED[name].split())
    assert all(hasattr(module, public) for public in module.__all__)


def test_every_target_that_was_ever_shipped_names_a_class():
    assert all(inspect.isclass(locate(target, "_target_")) for target in TARGETS.split())
    lines = [
        line for file in (ROOT / "conf").rglob("*.yaml") for line in file.read_text().splitlines()
    ]
    shipped = {line.split()[1] for line in lines if line.strip().startswith("_target_: rlx.")}
    assert shipped <= set(TARGETS.split())


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        (rlx.train, "arguments callback"),
        (rlx.load, "path checkpoint"),
        (rlx.record, "env out overwrite"),
        (Run, "path status step"),
        (Run.metrics, "self"),
        (TrainedPolicy.act, "self observation deterministic action_mask reward skill"),
        (TrainedPolicy.reset, "self"),
        (TrainedPolicy.act_batch, "self observations deterministic action_mask skill"),
        (TrainedPolicy.value, "self observation action_mask skill"),
        (TrainedPolicy.q_values, "self observation action action_mask skill"),
        (TrainedPolicy.log_prob, "self observation action action_mask skill"),
        (rlx.open_run, "path"),
        (LiveRun.log, "self key value"),
        (LiveRun.finish, "self"),
        (Agent.reset_network, "self networks"),
        *((kind.td_target, "self batch") for kind in (SAC, TD3, DQN)),
        *((kind.extra_critic_loss, "self batch q") for kind in (SAC, TD3, DQN)),
        *((kind.extra_actor_loss, "self batch action") for kind in (SAC, TD3)),
        *((kind.after_update, "self") for kind in (SAC, TD3, DQN, PPO)),
        (PPO.extra_actor_loss, "self batch pi"),
        (PPO.extra_critic_loss, "self batch value"),
        (PPO.advantage, "self rollout value next_value"),
        (PPO.evaluate, "self batch"),
        (Recorder.play, "self controller episodes seed"),
        (Agent.optimizer, "self name params lr max_grad_norm"),
        (Agent.descend, "self name optimizer loss"),
        (Policy, "spec model outputs"),
        (Critics, "model features action_size count"),
        (Target.follow, "self tau"),
    ],
)
def test_a_function_keeps_its_parameters(function, parameters):
    """Further ones may follow."""
    names = list(inspect.signature(function).parameters)
    assert names[: len(parameters.split())] == parameters.split()
