"""The few calls of Ray that a fleet makes, served in this process, with everything pickled."""

import pickle
import random
import traceback
import types
from contextlib import nullcontext


class RayError(Exception):
    pass


class RayTaskError(RayError):
    def __init__(self, cause):
        self.cause, self.traceback_str = cause, traceback.format_exc()


class Future:
    def __init__(self, handle, arguments):
        self.handle, self.arguments = handle, pickle.loads(pickle.dumps(arguments))


class Handle:
    def __init__(self, ray, worker):
        self.worker, self.index, self.is_dead = worker, worker._arguments[0], False
        self.serve = types.SimpleNamespace(remote=lambda *arguments: Future(self, arguments))
        ray.handles.append(self)


class FakeRay:
    exceptions = types.SimpleNamespace(RayError=RayError, RayTaskError=RayTaskError)

    def __init__(self):
        self.handles, self.served = [], []
        self.is_ready = lambda index: True
        self.dies = lambda index: False

    def running(self, address, cpus):
        return nullcontext((self, True))

    def remote(self, **options):
        def make(kind, *arguments):
            return Handle(self, kind(*pickle.loads(pickle.dumps(arguments))))

        return lambda kind: types.SimpleNamespace(remote=lambda *arguments: make(kind, *arguments))

    def put(self, value):
        return value

    def wait(self, futures, num_returns=1, timeout=None):
        random.random()  # As Ray does.
        return [future for future in futures if self.is_ready(future.handle.index)], []

    def get(self, future):
        handle = future.handle
        handle.is_dead = handle.is_dead or self.dies(handle.index)
        if handle.is_dead:
            raise RayError("it was killed")
        self.served.append((handle.index, future.arguments[0]))
        try:
            return pickle.loads(pickle.dumps(handle.worker.serve(*future.arguments)))
        except Exception as error:
            raise RayTaskError(error) from None
