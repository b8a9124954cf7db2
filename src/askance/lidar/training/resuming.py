"""Saves and restores an unfinished run. Random state is not saved, since it follows from the step."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel, Field
from torch import nn

from askance.errors import InputError
from askance.io.documents import check_format, validated
from askance.io.output import atomic_file

FORMAT, FORMAT_VERSION = "askance-training-state", 1


class _Record(BaseModel):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    job: str
    steps: int
    scaler: dict[str, int | float] | None = None
    #: The sum of the checksums of the samples so far, up to the end of the first epoch.
    scans: int = 0
    attacks: tuple[str, ...] = ()
    #: Runs that were stored without it took the whole learning rate, and carry on so.
    rate_share: float = Field(1, gt=0, le=1)


def _load(tensors: dict[str, torch.Tensor], network: nn.Module, optimizer: torch.optim.Optimizer) -> None:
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


@dataclass(frozen=True)
class SavedState:
    path: Path
    #: A fingerprint of the labels, network and options. `check_scans` covers the scans.
    job: str
    attacks: tuple[str, ...] = ()
    #: The fingerprints that earlier releases gave the same job.
    earlier_jobs: tuple[str, ...] = ()
    rate_share: float = 1

    def _damaged(self) -> InputError:
        return InputError(f"{self.path} is damaged or not Askance's; move it away to start afresh")

    def _mismatch(self, other: str) -> InputError:
        return InputError(
            f"{self.path} holds an unfinished run with other {other}. "
            "Repeat that run to finish it, choose another --out, or delete the file"
        )

    def _record(self) -> _Record | None:
        """The file's header, or None if there is no file. Refuses the state of a different run."""
        if not self.path.exists():
            return None
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                content = json.loads((file.metadata() or {})["askance"])
        except (safetensors.SafetensorError, KeyError, ValueError, RecursionError) as error:
            raise self._damaged() from error
        check_format(content, FORMAT, FORMAT_VERSION, self.path)
        record = validated(_Record, content, self.path)
        if record.attacks != self.attacks:
            raise self._mismatch(f"attacks ({', '.join(record.attacks) or 'none'})")
        if record.job not in (self.job, *self.earlier_jobs):
            raise self._mismatch("data or options")
        return record

    def at_rate_share(self, share: float) -> "SavedState":
        """For a run at this share of its schedule's learning rate, unless it has begun at another."""
        return replace(self, rate_share=share if (record := self._record()) is None else record.rate_share)

    def steps_done(self) -> int:
        return 0 if (record := self._record()) is None else record.steps

    def check_scans(self, checksum: int) -> None:
        """Refuse to resume if the scans read so far do not have the checksum that was saved."""
        if (record := self._record()) is not None and record.scans != checksum:
            raise self._mismatch("scans or pasted objects")

    def restore(self, network: nn.Module, optimizer: torch.optim.Optimizer, scaler: Any) -> list[float]:
        """Load the state, if there is one, and give the loss of each step done."""
        if (record := self._record()) is None:
            return []
        try:
            tensors = safetensors.torch.load_file(self.path)
            _load(tensors, network, optimizer)
            losses: list[float] = tensors["losses"].view(record.steps).tolist()
        except (safetensors.SafetensorError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise self._damaged() from error
        if scaler is not None and record.scaler:
            scaler.load_state_dict(record.scaler)
        return losses

    def save(
        self,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        scaler: Any,
        losses: list[float],
        scans: int,
    ) -> None:
        tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
        for index, moments in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
        tensors["losses"] = torch.tensor(losses)
        record = _Record(
            job=self.job,
            steps=len(losses),
            scaler=scaler and scaler.state_dict(),
            scans=scans,
            attacks=self.attacks,
            rate_share=self.rate_share,
        )
        packed = {name: value.cpu().contiguous() for name, value in tensors.items()}
        # In memory first, since safetensors does not report a full disk as an OSError.
        with atomic_file(self.path) as partial:
            partial.write_bytes(safetensors.torch.save(packed, {"askance": record.model_dump_json()}))
