"""Offline RL on the replay buffer of a half-trained SAC, beside cloning and plain TD3."""

import pytest

import rlx
from tests.test_learning import final_return

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay") / "sac"
    arguments = "algo=sac env=HalfCheetah steps=50000 eval.every=0 threads=1 wandb.mode=disabled"
    return rlx.train(*arguments.split(), f"hydra.run.dir={folder}").path


@pytest.mark.parametrize("seed", range(3))
def test_each_beats_cloning_and_td3_without_a_penalty(replay, seed):
    def score(algo, options=""):
        usual = f"demos={replay} seed={seed} eval.episodes=10 compile=true {options}"
        return final_return(algo, "HalfCheetah", 15_000, usual)

    cloning = score("bc", "model.normalize_obs=true")
    plain = score("td3", "algo.offline=true model.normalize_obs=true")
    scores = score("td3_bc"), score("iql"), score("rebrac", "algo.batch_size=256")
    assert min(scores) > max(cloning + 1500, plain + 500)
