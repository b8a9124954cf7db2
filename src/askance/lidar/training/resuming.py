"""The state of an unfinished run, kept beside its output. Randomness needs none: it follows from the step."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn

from askance.errors import InputError
from askance.io.documents import check_format
from askance.runs.output import whole_file

FORMAT, FORMAT_VERSION = "askance-training-state", 1


@dataclass(frozen=True)
class SavedState:
    path: Path
    #: A fingerprint of the data, network and recipe.
    job: str

    def _record(self) -> dict[str, Any] | None:
        """What the file says of its run, or None if there is no file. Another job's is refused."""
        if not self.path.exists():
            return None
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                record: dict[str, Any] = json.loads((file.metadata() or {})["askance"])
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise InputError(
                f"{self.path} is damaged or not Askance's; move it away to start afresh"
            ) from error
        check_format(record, FORMAT, FORMAT_VERSION, self.path)
        if record.get("job") != self.job:
            raise InputError(
                f"{self.path} holds an unfinished run with other data or options. "
                "Repeat that command to finish it, choose another --out, or delete the file"
            )
        return record

    def steps_done(self) -> int:
        return int((self._record() or {"steps": 0})["steps"])

    def restore(self, network: nn.Module, optimizer: torch.optim.Optimizer, scaler: Any) -> list[float]:
        """Load the state, if there is one, and give the loss of each step done."""
        if (record := self._record()) is None:
            return []
        tensors = safetensors.torch.load_file(self.path)
        network.load_state_dict({name: tensors[f"network/{name}"] for name in network.state_dict()})
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for key, value in tensors.items():
            if key.startswith("optimizer/"):
                _, index, name = key.split("/")
                moments.setdefault(int(index), {})[name] = value
        optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
        # The fused optimiser walks a weight and its moments through memory together.
        for weight, state in optimizer.state.items():
            state |= {name: torch.empty_like(weight).copy_(state[name]) for name in state.keys() - {"step"}}
        if scaler is not None and record["scaler"]:
            scaler.load_state_dict(record["scaler"])
        return tensors["losses"].tolist()

    def save(
        self, network: nn.Module, optimizer: torch.optim.Optimizer, scaler: Any, losses: list[float]
    ) -> None:
        tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
        for index, moments in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
        tensors["losses"] = torch.tensor(losses)
        record = {"format": FORMAT, "format_version": FORMAT_VERSION, "job": self.job, "steps": len(losses)}
        document = json.dumps({**record, "scaler": scaler and scaler.state_dict()})
        with whole_file(self.path) as partial:
            packed = {name: value.cpu().contiguous() for name, value in tensors.items()}
            safetensors.torch.save_file(packed, partial, {"askance": document})
