"""Builds the training envs from the `env` section."""

from rlx.core.run_config import RunConfig
from rlx.envs.group import EnvGroup
from rlx.envs.vec_env import VecEnv


def build_envs(config: RunConfig, ray_actor: int | None = None) -> VecEnv:
    """The envs of the run's own process, or those of the Ray actor with this index."""
    env, first_index = config.env, None
    if ray_actor is not None:
        first_index = ray_actor * env.num_envs
    elif config.ray.actors:  # One env stays here, for its spaces and its goal functions.
        env = env.model_copy(update={"num_envs": 1})
    return EnvGroup(env, config.seed, config.log.info, first_index)
