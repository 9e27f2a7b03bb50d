"""Scores a policy on a batched env, with as many episodes at a time as that has envs."""

from collections.abc import Callable, Sequence

from rlx.core.episode_stats import EpisodeStats
from rlx.core.spec import Array, Columns
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.batched.simulator import Simulator
from rlx.envs.batched.stepper import Stepper, play_episodes
from rlx.envs.info import InfoReader
from rlx.envs.scores import Scores


class BatchScorer:
    """`act` gets the observations, and the round's number if its episodes have just begun."""

    def __init__(
        self, simulator: Simulator, trained: SpaceAdapter, info: InfoReader, seeds: Sequence[int]
    ) -> None:
        self._seeds, self._stats, self._info = seeds, EpisodeStats(), info
        self._stepper = Stepper(
            simulator, lambda: trained.obs_settings, info.keys, False, self._seed_of
        )
        self._scores = Scores()

    def play(
        self, act: Callable[[Columns, int | None], Array], cap: int | None, skill: int | None
    ) -> None:
        stepper, scores, rounds = self._stepper, self._scores, set[int]()
        stepper.observations.skill = skill

        def act_on_host(episodes: Array) -> Array:
            obs = {k: x.numpy(force=True) for k, x in stepper.observations.current.items()}
            is_new = (number := int(episodes.max()) // len(episodes)) not in rounds
            rounds.add(number)
            return act(obs, number if is_new else None)

        returns, lengths, capped = play_episodes(stepper, self._seeds, act_on_host, cap)
        scores.returns += returns.tolist()
        scores.lengths += lengths.tolist()
        scores.skills += [] if skill is None else [skill] * len(returns)
        scores.capped += capped

    def scores(self) -> Scores:
        scores, reader = self._scores, self._stepper.simulator.reader
        self._info.check_names(reader.names, reader.not_numbers, has_episode=True)
        self._stepper.tally.move_into(self._stats)
        for name, (total, count) in self._stats.totals.items():
            if name == "success":
                scores.successes = [total / count] * int(count)
            elif name.startswith("info_sum/"):
                scores.info_sums[name] = total
            elif "/" in name:
                scores.info[name] = [total / count]
        return scores

    def _seed_of(self, row: int, episode: int) -> int:
        return self._seeds[row % len(self._seeds)]
