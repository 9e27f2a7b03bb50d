"""Tells submitit when a Slurm job has ended, by `squeue`.

submitit asks `sacct`. A cluster without accounting has none, and a killed job then seems to run for
ever. It also takes a suspended job for ended, and one that preemption has cancelled for running.
"""

import os
import subprocess
import time

# PREEMPTED and NODE_FAIL may be followed by a requeue. If not, the job soon leaves the list.
_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "OUT_OF_MEMORY", "TIMEOUT"}
_SECONDS_BETWEEN_QUERIES = 2, 60  # At first, and at most.


class SlurmQueue:
    """Stands in for submitit's watcher of jobs."""

    def __init__(self) -> None:
        self._states: dict[str, str] = {}  # Of every job that has been listed.
        self._listed: set[str] = set()
        self._began, self._next_query = time.monotonic(), 0.0

    def register_job(self, job_id: str) -> None:
        """Every job of the user is listed anyway."""

    def get_state(self, job_id: str, mode: str = "standard") -> str:
        if time.monotonic() >= self._next_query:
            self._query()
        return self._states.get(job_id, "UNKNOWN")

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        state = self.get_state(job_id)
        return state in _ENDED or (job_id in self._states and job_id not in self._listed)

    def _query(self) -> None:
        now, (least, most) = time.monotonic(), _SECONDS_BETWEEN_QUERIES
        self._next_query = now + min(most, max(least, (now - self._began) / 10))
        options = "--noheader", "--array", "--all", "--states=all", "--format=%i %T"
        unfiltered = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
        answer = subprocess.run(
            ["squeue", *options, f"--user={os.getuid()}"],
            env=unfiltered,
            capture_output=True,
            text=True,
        )
        if answer.returncode == 0:  # Otherwise the controller is busy, and nothing is known.
            states = dict(line.split()[:2] for line in answer.stdout.splitlines() if " " in line)
            self._states |= states
            self._listed = set(states)
