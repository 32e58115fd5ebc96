"""One run on several processes, as `torchrun` starts them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed

from edm_train.base.console import stderr

LONGEST_WAIT = timedelta(days=7)
"""The others wait while the leader scores, which can outlast NCCL's ten minutes. Nothing is lost
by waiting long: torchrun stops them all as soon as one fails."""


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """The leader alone evaluates and writes."""
        return self.rank == 0

    def wait_for_all(self) -> None:
        if self.count > 1:
            distributed.barrier()

    def average(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor with its mean over the processes, in one exchange."""
        if self.count == 1:
            return
        tensors = list(tensors)
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat)
        means = flat.div_(self.count).split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view(tensor.shape))


@contextmanager
def process_group(device: torch.device) -> Iterator[tuple[Processes, torch.device]]:
    """Join torchrun's group, if there is one, and take this process's own GPU."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        yield Processes(), device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group(
        "nccl" if device.type == "cuda" else "gloo", timeout=LONGEST_WAIT
    )
    stderr.quiet = not is_leader()
    try:
        yield Processes(distributed.get_rank(), distributed.get_world_size()), device
    finally:
        stderr.quiet = False
        distributed.destroy_process_group()


def is_leader() -> bool:
    """`Processes.leads`, outside the group."""
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0"
