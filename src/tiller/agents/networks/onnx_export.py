"""An agent's greedy policy as one ONNX graph, from raw observations to valid actions."""

import logging
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from tiller.agents.envs.spaces import Space
from tiller.agents.networks.q_table import QTable
from tiller.agents.networks.storage import Policy
from tiller.errors import TillerError, first_line

EXAMPLE_BATCH = 3


class _Greedy(nn.Module):
    """The graph to export. It takes a tensor for each leaf of the observation, and any mask, and gives the action's."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        policy, actions = self.policy, self.policy.actions
        parts, masks = (inputs[:-1], inputs[-1]) if policy.expects_masks else (inputs, None)
        number = torch.float32 if policy.observations.has_images else torch.float64
        flat = torch.cat([part.reshape(part.shape[0], -1).to(number) for part in parts], 1)
        if isinstance(policy, QTable):
            strides, low = torch.tensor(policy.observations.strides), torch.from_numpy(policy.observations.low)
            values = policy.values[((flat - low).long() * strides).sum(1)]
            if masks is not None:
                values = values.nan_to_num().where(masks[:, torch.from_numpy(policy.flags)].all(-1), -torch.inf)
            vectors = torch.from_numpy(actions.every())[values.argmax(1)]
        else:
            samples = policy.likeliest(policy.features(flat), masks).double()
            scaled = torch.from_numpy(policy.centre) + torch.from_numpy(policy.half_range) * samples
            vectors = scaled[:, torch.from_numpy(np.argsort(policy.sample_columns))]
            vectors = torch.where(torch.from_numpy(actions.is_whole), vectors.round(), vectors)
            vectors = vectors.maximum(torch.from_numpy(actions.low)).minimum(torch.from_numpy(actions.high))
        return tuple(
            vectors[:, own].reshape(-1, *leaf.shape or ()).to(_example(leaf).dtype)
            for leaf, own in zip(actions.leaves, actions.columns, strict=True)
        )


def export_onnx(policy: Policy, path: Path) -> dict[str, Any]:
    """Write the greedy policy to `path`, and return the graph's "inputs" and "outputs" with their types and shapes."""
    if not find_spec("onnxscript"):
        raise TillerError("ONNX needs two more packages: pip install onnx onnxscript")
    inputs = dict(
        zip(_names(policy.observations.space, "observation"), map(_example, policy.observations.leaves), strict=True)
    )
    outputs = dict(zip(_names(policy.actions.space, "action"), map(_example, policy.actions.leaves), strict=True))
    if policy.expects_masks:
        inputs["action_mask"] = torch.ones(EXAMPLE_BATCH, sum(policy.actions.choices), dtype=torch.bool)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists operators of packages that are not installed
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _Greedy(policy).eval(),
                tuple(inputs.values()),
                path,
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_shapes=(tuple({0: "batch"} for _ in inputs),),
                external_data=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise TillerError(f"PyTorch could not export this network: {first_line(error.__cause__ or error)}") from error
    return {"inputs": _described(inputs), "outputs": _described(outputs)}


def _example(leaf: Space) -> Tensor:
    return torch.from_numpy(np.array([leaf.sample() for _ in range(EXAMPLE_BATCH)], leaf.dtype))


def _names(space: Space, name: str) -> Iterator[str]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys: Any = sorted(space.spaces) if isinstance(space, spaces.Dict) else range(len(space))
        for key in keys:
            yield from _names(space[key], f"{name}.{key}")
    else:
        yield name


def _described(examples: dict[str, Tensor]) -> dict[str, str]:
    return {
        name: f"{each.numpy().dtype} [{', '.join(['batch', *map(str, each.shape[1:])])}]"
        for name, each in examples.items()
    }
