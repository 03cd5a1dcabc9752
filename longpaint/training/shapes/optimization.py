"""A training loop for very small networks, whose speed on a GPU is limited by kernel launches.

Each step is replayed as a CUDA graph, so nothing in a step may synchronize with the host.
"""

import logging
import random
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from longpaint.training.optimizers import WEIGHT_DECAY, _orthogonalize_matrix, compute_lr_factor

log = logging.getLogger(__name__)
SCHEDULE_RESOLUTION = 10_000
STEPS_PER_SYNCHRONIZATION = 10
REPORT_COUNT = 15


class BatchedMuon:
    """`Muon` with its learning rate in a tensor, and one batched update for all matrices of one shape."""

    def __init__(self, parameters: Mapping[str, nn.Parameter], is_matrix: Callable[[str], bool]) -> None:
        self.parameters = list(parameters.values())
        self.lr = torch.zeros((), device=self.parameters[0].device)
        groups: dict[tuple[int, int], list[Tensor]] = defaultdict(list)
        for value in (value for name, value in parameters.items() if is_matrix(name)):
            groups[len(value), value[0].numel()].append(value)
        self.groups = [(group, self.lr.new_zeros(len(group), *shape)) for shape, group in groups.items()]
        others = [value for name, value in parameters.items() if not is_matrix(name)]
        self.adamw = torch.optim.AdamW(
            others, self.lr, (0.9, 0.99), weight_decay=WEIGHT_DECAY, fused=True, capturable=self.lr.is_cuda
        )

    def take_step(self, compute_loss: Callable[[], Tensor]) -> Tensor:
        for parameter in self.parameters:
            parameter.grad = None
        (loss := compute_loss()).backward()
        nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.adamw.step()
        with torch.no_grad():
            for weights, momentum in self.groups:
                gradient = torch.stack([weight.grad for weight in weights]).view_as(momentum)  # type: ignore[misc]
                gradient = gradient.lerp(momentum.lerp_(gradient, 0.05), 0.95)
                update = torch.vmap(_orthogonalize_matrix)(gradient.bfloat16() if gradient.is_cuda else gradient)
                update = update.float().contiguous() * (self.lr * 0.2 * max(momentum.shape[1:]) ** 0.5)
                torch._foreach_mul_(weights, 1 - self.lr * WEIGHT_DECAY)
                torch._foreach_sub_(weights, update.view(-1, *weights[0].shape).unbind())
        return loss.detach()


def get_time(device: torch.device) -> float:
    """Return wall time for a GPU, and otherwise CPU time, which other load on the machine does not affect."""
    return time.process_time() if device.type == "cpu" else time.monotonic()


def minimize_losses(
    optimizer: BatchedMuon,
    loss_functions: Sequence[Callable[[], Tensor]],
    probabilities: Sequence[float],
    peak_lr: float,
    end_time: float,
    use_graphs: bool,
    on_report: Callable[[], None] = lambda: None,
) -> int:
    """Take steps on randomly chosen `loss_functions` until `get_time` is `end_time`. Return the step count."""
    steps: list[Callable[[], Tensor]] = [partial(optimizer.take_step, function) for function in loss_functions]
    steps = list(map(_capture_graph, steps)) if use_graphs else steps
    start_time, step_count, report_index, losses, rng = (
        get_time(optimizer.lr.device),
        0,
        0,
        list[float](),
        random.Random(0),
    )
    log.info(f"{end_time - start_time:.0f} s are left for this stage")
    while (now := get_time(optimizer.lr.device)) < end_time:
        progress = (now - start_time) / (end_time - start_time)
        optimizer.lr.fill_(
            peak_lr * compute_lr_factor(int(progress * SCHEDULE_RESOLUTION), SCHEDULE_RESOLUTION, "decay")
        )
        batch_losses = [step().clone() for step in rng.choices(steps, probabilities, k=STEPS_PER_SYNCHRONIZATION)]
        losses += torch.stack(batch_losses).tolist()
        step_count += STEPS_PER_SYNCHRONIZATION
        if progress * REPORT_COUNT >= report_index + 0.9:
            log.info(f"step {step_count}: loss {sum(losses) / len(losses):.5f}")
            report_index, losses = report_index + 1, []
            on_report()
    return step_count


def _capture_graph(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Capture needs a warm-up on its own stream. The learning rate is still 0, so the weights do not change."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
        step()
    with torch.cuda.graph(graph, stream=stream):
        loss = step()

    def replay_step() -> Tensor:
        graph.replay()
        return loss

    return replay_step
