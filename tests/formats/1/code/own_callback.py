"""A user's callback, as a stored run names it."""


class Heavier:
    def __init__(self):
        self.mass = 1.0

    def on_log(self, run, row):
        self.mass += 0.25
        run.envs.set_attr("m", self.mass)
        run.log("mass", run.envs.call("m")[0])
