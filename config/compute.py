"""Where the work is done."""

from typing import Annotated, Literal

from msgspec import Meta

from ..errors import InputError
from .cores import usable_cores
from .section import SettingsSection

Engine = Literal["local", "ray"]
MAX_SHARDS = 256


class ComputeSettings(SettingsSection, frozen=True):
    threads: Annotated[
        int, Meta(ge=0, le=1024, description="Cores to use; 0 for all that the container really has")
    ] = 0
    device: Annotated[
        str, Meta(pattern=r"^(cpu|cuda(:\d+)?)$", description="`cpu`, or a GPU: `cuda` or `cuda:1`")
    ] = "cpu"
    engine: Annotated[Engine, Meta(description="`ray` spreads the recommender over a Ray cluster")] = "local"
    address: Annotated[
        str, Meta(description="`HOST:PORT` of Ray's head, or `auto`; else `RAY_ADDRESS`, or a private one")
    ] = ""
    workers: Annotated[
        int, Meta(ge=0, le=1024, description="Ray workers; 0 for one on each core of the cluster")
    ] = 0

    @property
    def cores(self) -> int:
        """How many threads to use."""
        return self.threads or usable_cores()

    def check_device(self) -> None:
        """Raises `InputError` if the chosen GPU is not there."""
        if self.device == "cpu":
            return
        import torch

        if int(self.device.partition(":")[2] or 0) >= (found := torch.cuda.device_count()):
            cause = f"torch finds {found or 'no'} GPU" + "s" * (found > 1)
            raise InputError(f"cannot use the device {self.device}: {cause} here; use --device cpu")
