"""A run's trajectory: every metric that it logged, and the weights that it ended with."""

import numpy as np

from rlx.jobs.policy import SavedAgent
from tests.helpers import rows

# Other CPUs and versions of torch round differently, and Adam magnifies that.
TOLERANCE = 1e-3


def trajectory(run):
    logged = rows(run)
    names = sorted({name for row in logged for name in row})
    metrics = {f"metric {name}": [row.get(name, np.nan) for row in logged] for name in names}
    weights = {f"weight {k}": v for k, v in SavedAgent(run, "latest").agent.weights().items()}
    return {name: np.asarray(values, np.float64) for name, values in (metrics | weights).items()}


def store(run, file):
    """One flat array and an index, which take a tenth of the room of an array for each name."""
    parts = trajectory(run)
    values = np.concatenate([part.ravel() for part in parts.values()]).astype(np.float32)
    sizes = [part.size for part in parts.values()]
    np.savez_compressed(file, names=list(parts), sizes=sizes, values=values)


def assert_follows(run, file):
    """The run may have further metrics and weights."""
    actual = trajectory(run)
    with np.load(file) as stored:
        parts = np.split(stored["values"], np.cumsum(stored["sizes"])[:-1])
        for name, expected in zip(stored["names"], parts, strict=True):
            np.testing.assert_allclose(
                actual[name].ravel(), expected, TOLERANCE, TOLERANCE, err_msg=name
            )
