"""Small PettingZoo envs."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Base(ParallelEnv):
    metadata = {"name": "toy", "render_modes": ["rgb_array"]}

    def __init__(self, render_mode=None):
        self.render_mode, self.agents = render_mode, []

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]

    def render(self):
        return np.full((16, 16, 3), 20 * len(self.agents), np.uint8)


class Relay(Base):
    """a terminates at step 3. b is there until the time limit, at step 6. c joins at step 2.

    An observation is the time, the agent's number, and noise. A reward is 10 * number + the time.
    With `differs`, each agent has spaces of its own. A mask forbids the action time % 2.
    """

    possible_agents = ["a", "b", "c"]

    def __init__(self, differs=False, masks=None, has_state=False, fault=None, render_mode=None):
        super().__init__(render_mode)
        self.masks, self.fault, self.level = masks, fault, 0.0
        self.sizes = dict(zip("abc", (3, 5, 4) if differs else (3, 3, 3), strict=True))
        self.action_spaces = {agent: spaces.Discrete(3) for agent in "abc"}
        if differs:
            self.action_spaces |= {"b": spaces.Box(2, 4, (2,)), "c": spaces.Discrete(5, start=1)}
        self.observation_spaces = {a: spaces.Box(-9, 9, (n,)) for a, n in self.sizes.items()}
        if masks == "observation":
            self.observation_spaces = {
                agent: spaces.Dict(observation=own, action_mask=spaces.MultiBinary(3))
                for agent, own in self.observation_spaces.items()
            }
        if has_state:
            self.state_space = spaces.Box(0, 99, (1,))

    def state(self):
        return np.array([10.0 + self.time], np.float32)

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.rng = 0, ["a", "b"], np.random.default_rng(seed)
        return self.observe(self.agents)

    def observe(self, agents):
        observations, infos = {}, {agent: {"level": self.level} for agent in agents}
        for agent in agents:
            noise = self.rng.random(self.sizes[agent] - 2)
            own = np.array([self.time, "abc".index(agent), *noise], np.float32)
            observations[agent] = own
            if self.masks and isinstance(space := self.action_spaces[agent], spaces.Discrete):
                mask = (np.arange(space.n) != self.time % 2).astype(np.int8)
                if self.masks == "info":
                    infos[agent]["action_mask"] = mask
                else:
                    observations[agent] = {"observation": own, "action_mask": mask}
        return observations, infos

    def step(self, actions):
        assert list(actions) == self.agents
        for agent, action in actions.items():
            space = self.action_spaces[agent]
            assert space.contains(action)
            if self.masks and isinstance(space, spaces.Discrete):
                assert action - space.start != self.time % 2
        self.time += 1
        seen = self.agents + ["c"] * (self.time == 2)
        rewards = {a: 10.0 * "abc".index(a) + self.time if a in actions else 0.0 for a in seen}
        terminations = {agent: agent == "a" and self.time == 3 for agent in seen}
        truncations = dict.fromkeys(seen, self.time == 6)
        self.agents = [a for a in seen if not (terminations[a] or truncations[a])]
        observations, infos = self.observe(seen)
        if self.time == 4:
            match self.fault:
                case "pays_the_absent":
                    rewards["a"] = 1.0
                case "vanishes":
                    self.agents.remove("b")
                case "stays":
                    terminations["b"] = True
                case "stranger":
                    self.agents.append("z")
                case "unseen":
                    del observations["b"]
                case "no_number":
                    rewards["b"] = np.nan
                case "short":
                    observations["b"] = np.zeros(2)
                case "state":
                    self.state = lambda: np.zeros(2)
                case "mask":
                    infos["b"]["action_mask"] = np.ones(3)
        return observations, rewards, terminations, truncations, infos


class Curriculum(Relay):
    """Its level rises with every episode, and is added to the rewards."""

    def reset(self, seed=None, options=None):
        self.level += 1
        return super().reset(seed, options)

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, {a: r + self.level * (a in actions) for a, r in rewards.items()}, *rest

    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


class Seats(Base):
    """Three agents see the same thing, and each picks one of three seats.

    All get the share of the seats that are taken. The optimum is 1, and needs each agent to know
    which it is. Random play gets 19/27, and no one strategy for all three gets more.
    """

    possible_agents = [0, 1, 2]
    observation_spaces = dict.fromkeys(possible_agents, spaces.Box(0, 1, (1,)))
    action_spaces = dict.fromkeys(possible_agents, spaces.Discrete(3))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.each(np.ones(1, np.float32)), self.each({})

    def step(self, actions):
        self.agents = []
        reward = len(set(actions.values())) / 3
        outcomes = np.ones(1, np.float32), reward, True, False, {}
        return tuple(map(self.each, outcomes))

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)


class Windfall(Seats):
    """Seats, with a large windfall or loss that no agent sees, and that the state shows.

    It swamps the advantages of a critic that does not see it. The best expected return is still 1.
    """

    state_space = spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.luck = np.random.default_rng(seed).choice([-1.0, 1.0])
        return super().reset(seed, options)

    def state(self):
        return np.array([self.luck], np.float32)

    def step(self, actions):
        observations, rewards, *ends, _ = super().step(actions)
        paid = self.each(rewards[0] + 30 * self.luck)
        return observations, paid, *ends, self.each({"seats": rewards[0]})


class Switches(Relay):
    """The agents spell one space in two ways."""

    def __init__(self):
        super().__init__()
        self.action_spaces = dict.fromkeys("ab", spaces.MultiBinary(3))
        self.action_spaces["c"] = spaces.MultiBinary([3])


class Misspelt(Relay):
    def observe(self, agents):
        observations, _ = super().observe(agents)
        return observations, {agent: {"action_masks": np.ones(3)} for agent in agents}


class Counting(Relay):
    """It counts its episodes, as a curriculum would."""

    episodes = 0

    def reset(self, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed, options)

    def state_dict(self):
        return {"episodes": self.episodes}

    def load_state_dict(self, state):
        self.episodes = state["episodes"]
