"""A checkpoint keeps the state of training between two epochs, in one safetensors file."""

import logging
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from epr_assets import files

log = logging.getLogger(__name__)


def save_checkpoint(path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer, losses: list[float]) -> None:
    tensors = {"format": torch.tensor(files.FORMAT), "losses": torch.tensor(losses, dtype=torch.float64)}
    tensors |= {f"model/{name}": weight for name, weight in model.state_dict().items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{number}/{name}": value for name, value in state.items()}
    with files.replacing(path) as draft:
        save_file(tensors, draft)


def restore_checkpoint(path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> list[float]:
    """Restore the state, and give the losses of the steps already taken: none where there is no usable checkpoint."""
    try:
        tensors = load_file(path)
    except (FileNotFoundError, SafetensorError):
        return []
    files.check_format(int(tensors["format"]), path)
    weights, states = {}, optimizer.state_dict()
    for key, tensor in tensors.items():
        match key.split("/"):
            case ["model", name]:
                weights[name] = tensor
            case ["optimizer", number, name]:
                states["state"].setdefault(int(number), {})[name] = tensor.clone()
    model.load_state_dict(weights)
    optimizer.load_state_dict(states)
    log.info("Training carries on after step %d.", len(tensors["losses"]))
    return tensors["losses"].tolist()
