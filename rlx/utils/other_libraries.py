"""What the arguments of Stable-Baselines3 2.9 and of CleanRL are called in rlx.

Error messages and docs/migration.md both come from this table.
"""

import re
from collections.abc import Callable
from typing import NamedTuple


class Entry(NamedTuple):
    sb3: str  # Names, separated by spaces.
    cleanrl: str
    key: str  # Ours, or nothing if there is none.
    note: str = ""


ENTRIES = {
    "The run": [
        Entry("total_timesteps", "total_timesteps", "steps"),
        Entry("", "env_id", "env"),
        Entry("n_envs", "num_envs", "env.num_envs"),
        Entry("env_kwargs", "", "env.kwargs"),
        Entry("wrapper_class", "", "env.wrappers"),
        Entry(
            "vec_env_cls", "", "env.workers", "It is the number of processes that step the envs."
        ),
        Entry("n_stack", "", "env.frame_stack"),
        Entry("norm_obs", "", "model.normalize_obs"),
        Entry("norm_reward", "", "algo.normalize_reward", "It is for PPO and its variants."),
        Entry("", "cuda", "device"),
        Entry(
            "callback", "", "callbacks", "They are called at each metrics row, not at each step."
        ),
        Entry(
            "eval_freq",
            "",
            "eval.every",
            "It counts the steps of all envs together, so multiply by `n_envs`.",
        ),
        Entry("n_eval_episodes", "", "eval.episodes"),
        Entry("reward_threshold", "", "eval.stop_at"),
        Entry("save_freq", "", "checkpoint.every", "It counts the steps of all envs together."),
        Entry("log_interval", "", "log.every", "It counts env steps."),
        Entry("info_keywords", "", "log.info"),
        Entry("tensorboard_log", "", "log.tensorboard", "It is true or false."),
        Entry("tb_log_name", "exp_name", "hydra.run.dir", "It is the run's folder."),
        Entry("", "track", "wandb.mode"),
        Entry("", "wandb_project_name", "wandb.project"),
        Entry("", "wandb_entity", "wandb.entity"),
        Entry("", "capture_video", "eval.video"),
        Entry(
            "verbose progress_bar stats_window_size",
            "",
            "",
            "rlx always shows its progress, with the mean return since the last row.",
        ),
        Entry(
            "reset_num_timesteps",
            "",
            "",
            "`rlx resume` continues a run, and `init_from` starts a new one from its weights.",
        ),
        Entry(
            "", "save_model torch_deterministic", "", "Every run saves itself, and repeats exactly."
        ),
    ],
    "Networks and optimisers": [
        Entry(
            "policy",
            "",
            "",
            "The observation space decides between an MLP and a CNN. `model=` overrides that.",
        ),
        Entry(
            "net_arch policy_kwargs",
            "",
            "model.hidden",
            "For `pi`, set `model.actor_hidden`; for `vf` or `qf`, `model.critic_hidden`.",
        ),
        Entry("activation_fn", "", "model.activation"),
        Entry(
            "features_extractor_class features_extractor_kwargs",
            "",
            "model.extractor",
            "For images, it is `model.vision.kind`.",
        ),
        Entry(
            "share_features_extractor",
            "",
            "model.vision.shared",
            "It shares an image trunk. PPO also has `algo.share_layers`.",
        ),
        Entry("ortho_init", "", "algo.orthogonal_init"),
        Entry(
            "log_std_init",
            "",
            "algo.initial_std",
            "It is the deviation itself, not its logarithm, for "
            "actions scaled to [-1, 1]. So divide by half of the env's range.",
        ),
        Entry("n_critics", "", "algo.critics"),
        Entry("learning_rate", "learning_rate", "algo.lr"),
        Entry(
            "lr_schedule", "anneal_lr", "algo.lr", "Give it a schedule, such as `linear:3e-4:0`."
        ),
        Entry("", "policy_lr", "algo.actor_lr"),
        Entry("", "q_lr", "algo.critic_lr"),
        Entry("optimizer_class optimizer_kwargs use_rms_prop", "", "algo.optimizer"),
        Entry("rms_prop_eps", "", "algo.optimizer.eps"),
        Entry(
            "max_grad_norm",
            "max_grad_norm",
            "algo.max_grad_norm",
            "PPO clips actor and critic separately, unless `algo.share_layers=true`.",
        ),
        Entry("use_sde", "", "algo.gsde", "For SAC and PPO. `algo.gsde_std` is exp(log_std_init)."),
        Entry("sde_sample_freq", "", "algo.gsde_every", "In place of -1, give a number of steps."),
        Entry("use_sde_at_warmup", "", "", "Actions in the warm-up are uniformly random."),
    ],
    "PPO and A2C": [
        Entry("n_steps", "num_steps", "algo.rollout_steps"),
        Entry("n_epochs", "update_epochs", "algo.epochs"),
        Entry(
            "",
            "num_minibatches minibatch_size",
            "algo.batch_size",
            "It is the size of a minibatch, not their number.",
        ),
        Entry("clip_range", "clip_coef", "algo.clip"),
        Entry(
            "clip_range_vf",
            "clip_vloss",
            "algo.value_clip",
            "It is a number. rlx and CleanRL take the larger of the clipped and the unclipped "
            "loss, and SB3 the clipped one.",
        ),
        Entry("ent_coef", "ent_coef", "algo.entropy_coef"),
        Entry(
            "vf_coef",
            "vf_coef",
            "algo.value_coef",
            "It counts only with `algo.share_layers=true`. Otherwise the critic has its own "
            "optimiser. CleanRL halves its value loss, so halve its number.",
        ),
        Entry("normalize_advantage", "norm_adv", "algo.normalize_advantage"),
        Entry(
            "target_kl",
            "target_kl",
            "algo.target_kl",
            "rlx stops after the minibatch whose KL exceeds 1.5 times this, and SB3 before it. "
            "CleanRL has no such factor, and checks after each epoch.",
        ),
    ],
    "Off-policy algorithms": [
        Entry("buffer_size", "buffer_size", "buffer.capacity"),
        Entry("n_steps", "n_step", "buffer.n_step"),
        Entry(
            "train_freq",
            "train_frequency update_frequency",
            "algo.update_every",
            "It counts the steps of all envs together, so multiply by `n_envs`.",
        ),
        Entry(
            "gradient_steps",
            "",
            "algo.gradient_steps",
            "For -1, set it equal to `algo.update_every`.",
        ),
        Entry(
            "target_update_interval",
            "target_network_frequency",
            "algo.target_every",
            "It counts updates. Their DQNs and CleanRL's discrete SAC count env steps, so at one "
            "update in 4 steps, SB3's 10,000 is 2,500.",
        ),
        Entry(
            "policy_delay",
            "policy_frequency",
            "algo.actor_every",
            "CleanRL's SAC makes up for the delay with more steps, so for it write 1.",
        ),
        Entry(
            "ent_coef",
            "",
            "algo.alpha",
            "It is learned by default. For a fixed value, also set `algo.learn_alpha=false`.",
        ),
        Entry("", "autotune", "algo.learn_alpha"),
        Entry("target_entropy", "", "algo.target_entropy", "Write `null` for `auto`."),
        Entry("", "target_entropy_scale", "algo.entropy_ratio"),
        Entry(
            "action_noise", "exploration_noise", "algo.noise_std", "`algo.noise` chooses its kind."
        ),
        Entry("target_policy_noise", "policy_noise", "algo.target_noise"),
        Entry("target_noise_clip", "noise_clip", "algo.target_noise_clip"),
        Entry(
            "exploration_initial_eps exploration_final_eps exploration_fraction",
            "start_e end_e exploration_fraction",
            "algo.epsilon",
            "One schedule has all three, as in `linear:1:0.05:10%`.",
        ),
        Entry("", "n_atoms", "algo.atoms", "It is for `algo=c51` and `algo=rainbow`."),
        Entry("", "v_min v_max", "algo.support", "It has both ends, as in `[-10,10]`."),
        Entry(
            "replay_buffer_class replay_buffer_kwargs",
            "",
            "buffer",
            "Write `buffer=her` or `buffer=prioritized`.",
        ),
        Entry(
            "n_sampled_goal",
            "",
            "buffer.relabel",
            "It needs `buffer=her`, and is a share: 4 goals is 0.8.",
        ),
        Entry("goal_selection_strategy", "", "buffer.strategy", "It needs `buffer=her`."),
        Entry("", "prioritized_replay_alpha", "buffer.alpha", "It needs `buffer=prioritized`."),
        Entry(
            "",
            "prioritized_replay_beta",
            "buffer.beta",
            "It needs `buffer=prioritized`. CleanRL raises it to 1, as `linear:0.4:1` does.",
        ),
        Entry("optimize_memory_usage", "", "", "The buffer already stores each image frame once."),
    ],
}


def hint_for(key: str, exists: Callable[[str], bool] = lambda key: True) -> str:
    """Sentences, with a leading space, if `key` is another library's name; or nothing.

    `exists` says which of our keys the chosen algorithm has.
    """
    entries = [entry for section in ENTRIES.values() for entry in section]
    for name in reversed(re.split(r"\.", key.lstrip("+-").replace("-", "_"))):
        found = [entry for entry in entries if name in f"{entry.sb3} {entry.cleanrl}".split()]
        if not (found := [entry for entry in found if entry.key != key]):
            continue
        if usable := [entry for entry in found if not entry.key or exists(entry.key)]:
            return "".join(map(_sentences, usable))
        keys = " or ".join(entry.key for entry in found)
        return f" In rlx that is {keys}, which this algorithm and buffer do not have."
    return ""


def _sentences(entry: Entry) -> str:
    answer = f" In rlx that is {entry.key}." if entry.key else ""
    return f"{answer} {entry.note.replace('`', '')}".rstrip()
