"""Training envs in worker processes. `worker_main` is the other end of each connection."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from rlx.core.run_config import EnvConfig
from rlx.core.spec import Array
from rlx.envs.definitions import unimportable
from rlx.envs.training_env import Step
from rlx.envs.worker_main import CLOSING_SECONDS
from rlx.utils.errors import RunError
from rlx.utils.processes import require_posix

# Not run with -m, since the user's own definitions go into the worker's `__main__`.
_PROGRAM = "import rlx.envs.worker_main; rlx.envs.worker_main.main()"


class SubprocessEnvs:
    """Implements `EnvContainer`. Each process holds some of the envs, and steps them in order."""

    def __init__(self, config: EnvConfig, seed: int, info: Sequence[str]) -> None:
        require_posix("env.workers")
        code = unimportable(config)
        ends = [config.num_envs * index // config.workers for index in range(config.workers + 1)]
        self._workers: list[_Worker] = []
        try:
            for indices in map(range, ends, ends[1:]):
                self._workers.append(_Worker(indices, config.id))
            for worker in self._workers:
                worker.send((code, config.model_dump(), seed, info, worker.indices))
            self._answers()
        except BaseException:
            self.close()
            raise

    def step(self, actions: Array, scheduled: tuple[float, ...]) -> list[Step]:
        for worker in self._workers:
            worker.send(("step", actions[worker.part], scheduled))
        return self._answers()

    def each(self, method: str, arguments: Sequence[Any] | None = None) -> list[Any]:
        for worker in self._workers:
            worker.send(("each", method, arguments and arguments[worker.part]))
        return self._answers()

    def first(self, method: str, *arguments: Any) -> Any:
        self._workers[0].send(("first", method, *arguments))
        return self._workers[0].receive()

    def close(self) -> None:
        for worker in self._workers:
            worker.request_exit()
        for worker in self._workers:
            worker.wait()

    def _answers(self) -> list[Any]:
        return [answer for worker in self._workers for answer in worker.receive()]


class _Worker:
    def __init__(self, indices: range, env_id: str) -> None:
        self.indices, self.part = indices, slice(indices.start, indices.stop)
        span = f"env {indices[0]}" if len(indices) == 1 else f"envs {indices[0]} to {indices[-1]}"
        self._name = f"{span} ({env_id})"
        self._connection, theirs = Pipe()
        with theirs:
            # In a session of its own, so that Ctrl-C leaves it to serve the run's last save.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env={"OMP_NUM_THREADS": "1"} | os.environ | {"PYTHONPATH": _python_path()},
            )

    def send(self, message: tuple[Any, ...]) -> None:
        with suppress(OSError):  # It has died, as `receive` will report.
            self._connection.send(message)

    def receive(self) -> Any:
        try:
            # A process that the env forked may hold the connection open after the worker's death.
            while not self._connection.poll(1):
                if self._process.poll() is not None:
                    raise EOFError
            answer, failure = self._connection.recv()
        except (EOFError, OSError):
            code = self.wait()
            how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"status {code}"
            raise RunError(f"The worker process of {self._name} died with {how}.") from None
        if failure is not None:
            raise _rebuilt_error(*failure)
        return answer

    def request_exit(self) -> None:
        self._connection.close()
        assert self._process.stdin is not None
        self._process.stdin.close()

    def wait(self) -> int:
        try:
            return self._process.wait(CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()


def _python_path() -> str:
    return os.pathsep.join(folder or "." for folder in sys.path)


def _rebuilt_error(pickled: bytes | None, text: str) -> BaseException:
    """The env's own exception if it can be unpickled, with the worker's traceback as a note."""
    error: BaseException = RuntimeError(text.strip().splitlines()[-1])
    if pickled is not None:
        with suppress(Exception):
            error = pickle.loads(pickled)
    error.add_note(f"In the worker process:\n{text}")
    return error
