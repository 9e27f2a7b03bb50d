"""Writes a policy as an ONNX or torch.export file, and checks that file against the policy."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rlx.core.errors import RunError
from rlx.core.files import replace_file, reporting_disk_errors
from rlx.core.spec import Array
from rlx.envs.spaces import Leaf, at, leaves, name_of
from rlx.jobs.policy import SavedAgent, TrainedPolicy
from rlx.jobs.standalone import Standalone

TOLERANCE = 1e-5  # Of an action's size, or of half its range.
_CHECKED_BATCHES = (1, 64)


def export_policy(saved: SavedAgent, out: Path) -> list[str]:
    """Nothing is written unless the check passes. Returns a line for each input and output."""
    live, module = TrainedPolicy(saved), Standalone(saved.agent.policy, saved.boundary).eval()
    example = module.nest(_observations(module, 3))
    batch = torch.export.Dim("batch")
    shapes = torch.export.ShapesCollection()
    for path in module.inputs:
        shapes[at(example, path)] = {0: batch}
    with _quiet():
        dynamic = shapes.dynamic_shapes(module, (example,))
        program = torch.export.export(module, (example,), dynamic_shapes=dynamic)
        content, run = (_onnx if out.suffix == ".onnx" else _pt2)(program, module)
        for size in _CHECKED_BATCHES:
            inputs = _observations(module, size)
            outputs = run(inputs)
            _check(outputs, _live_actions(live, module, inputs), module)
    with reporting_disk_errors(f"write {out}"):
        out.parent.mkdir(parents=True, exist_ok=True)
    replace_file(out, content)
    return [*_describe("input ", "obs", inputs), *_describe("output", "action", outputs)]


def _describe(role: str, stem: str, arrays: dict[Any, Array]) -> Iterator[str]:
    for path, array in arrays.items():
        shape = ", ".join(["batch", *map(str, array.shape[1:])])
        yield f"{role} {name_of(stem, path)}: {array.dtype} [{shape}]"


def _onnx(program: Any, module: Standalone) -> tuple[bytes, Any]:
    import onnxruntime

    names = [name_of("obs", path) for path in module.inputs]
    outputs = [name_of("action", path) for path in module.outputs]
    converted = torch.onnx.export(program, input_names=names, output_names=outputs, verbose=False)
    assert converted is not None
    model = converted.model_proto
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    del model.graph.value_info[:]
    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])

    def run(inputs: dict[Any, Array]) -> dict[Any, Array]:
        results = session.run(outputs, dict(zip(names, inputs.values(), strict=True)))
        return dict(zip(module.outputs, results, strict=True))

    return content, run


def _pt2(program: Any, module: Standalone) -> tuple[bytes, Any]:
    file = io.BytesIO()
    torch.export.save(program, file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()

    def run(inputs: dict[Any, Array]) -> dict[Any, Array]:
        action = loaded(module.nest(inputs))
        return {path: at(action, path).numpy(force=True) for path in module.outputs}

    return file.getvalue(), run


def _observations(module: Standalone, count: int) -> dict[Any, Array]:
    """Seeded observations for each input, [count, ...]."""
    rng, frames = np.random.default_rng(count), module.boundary.frames
    leading = (count,) if frames == 1 else (count, frames)
    return {path: _sample(space, leading, rng) for path, space in module.inputs.items()}


def _sample(space: Leaf, leading: tuple[int, ...], rng: np.random.Generator) -> Array:
    shape = (*leading, *(space.shape or ()))
    if isinstance(space, spaces.Box):  # Bounds are often vast, where no policy has been.
        centre = np.clip(0, space.low, space.high)
        return np.clip(centre + rng.normal(size=shape), space.low, space.high).astype(np.float32)
    if isinstance(space, spaces.MultiBinary):
        return rng.integers(2, size=shape).astype(np.float32)
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return (space.start + rng.integers(count, size=shape)).astype(np.int64)


def _live_actions(live: TrainedPolicy, module: Standalone, inputs: dict[Any, Array]) -> list[Any]:
    """What `rlx.load`'s policy does with each row, fed to it frame by frame."""
    actions, frames = [], module.boundary.frames
    for row in range(len(next(iter(inputs.values())))):
        live.reset()
        for index in [row] if frames == 1 else [(row, frame) for frame in range(frames)]:
            action = live.act(
                module.nest({path: array[index] for path, array in inputs.items()}, np.asarray)
            )
        actions.append(action)
    return actions


def _check(outputs: dict[Any, Array], actions: list[Any], module: Standalone) -> None:
    for path, space in leaves(module.boundary.action_space, "action"):
        actual, expected = outputs[path], np.array([at(action, path) for action in actions])
        radius = module.radius(path)
        allowed = TOLERANCE * np.maximum(radius, abs(expected)) if np.any(radius) else 0
        fits = actual.shape == expected.shape and actual.dtype == space.dtype
        if not (fits and (abs(actual.astype(float) - expected) <= allowed).all()):
            raise RunError(
                f"The exported {name_of('action', path)} differs from the live policy, so "
                "nothing was written. A model must be deterministic, and treat rows separately."
            )


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters remark at length on their own internals."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
