"""Writes a policy as an ONNX or torch.export file, once that has passed its check."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from rlx.core.spec import Array
from rlx.envs.spaces import at, name_of
from rlx.jobs.export.check import Arrays, Episodes, Runner
from rlx.jobs.export.standalone import Standalone
from rlx.jobs.policy import SavedAgent
from rlx.jobs.trained_policy import TrainedPolicy
from rlx.utils.files import replace_file, reporting_disk_errors

_CHECKED_BATCHES = (1, 64)


def export_policy(saved: SavedAgent, out: Path) -> list[str]:
    """Nothing is written unless the check passes. Returns a line for each input and output."""
    live = TrainedPolicy(saved)
    unused = saved.keys_not_for_acting()
    module = Standalone(saved.agent.policy, saved.adapter, saved.standardization, unused).eval()
    example = Episodes(module, 3).inputs(0)
    obs, keywords = _arguments(module, example)
    batch, shapes = torch.export.Dim("batch"), torch.export.ShapesCollection()
    for tensor in [*(at(obs, path) for path in module.inputs), *keywords.values()]:
        shapes[tensor] = {0: batch}
    with _quiet():
        dynamic = shapes.dynamic_shapes(module, (obs,), keywords)
        program = torch.export.export(module, (obs,), keywords, dynamic_shapes=dynamic)
        is_onnx = out.suffix == ".onnx"
        content, run = _onnx(program, module, list(example)) if is_onnx else _pt2(program, module)
        for size in _CHECKED_BATCHES:
            outputs = Episodes(module, size).check(run, live)
    with reporting_disk_errors(f"write {out}"):
        out.parent.mkdir(parents=True, exist_ok=True)
    replace_file(out, content)
    return [*_describe("input ", example), *_describe("output", outputs)]


def _describe(role: str, arrays: Arrays) -> Iterator[str]:
    for name, array in arrays.items():
        yield f"{role} {name}: {array.dtype} [{', '.join(['batch', *map(str, array.shape[1:])])}]"


def _arguments(module: Standalone, inputs: Arrays) -> tuple[Any, dict[str, torch.Tensor]]:
    """The nested observation and the keyword arguments, from inputs by their ONNX names."""
    rest = dict(inputs)
    obs = module.nest({path: rest.pop(name_of("obs", path)) for path in module.inputs})
    return obs, {name: torch.tensor(array) for name, array in rest.items()}


def _output_names(module: Standalone) -> list[str]:
    names = [name_of("action", path) for path in module.outputs]
    return [*names, "next_state"] if module.state_size else names


def _onnx(program: Any, module: Standalone, names: list[str]) -> tuple[bytes, Runner]:
    import onnxruntime

    outputs = _output_names(module)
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
    return content, lambda inputs: dict(zip(outputs, session.run(outputs, inputs), strict=True))


def _pt2(program: Any, module: Standalone) -> tuple[bytes, Runner]:
    file = io.BytesIO()
    torch.export.save(program, file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()

    def run(inputs: Arrays) -> dict[str, Array]:
        obs, keywords = _arguments(module, inputs)
        result = loaded(obs, **keywords)
        action, *state = result if module.state_size else [result]
        tensors = [*(at(action, path) for path in module.outputs), *state]
        return {k: t.numpy(force=True) for k, t in zip(_output_names(module), tensors, strict=True)}

    return file.getvalue(), run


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
