"""The simulated accelerator and the utilization benchmark."""

import time
from types import SimpleNamespace

import diffusers
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed import simulation, utilization
from longpaint.models.wan.model import ARCHITECTURES


def test_reading_a_result_waits_for_the_queued_work():
    with simulation.simulate_accelerator() as accelerator:
        start_time = accelerator.read_clock()
        result = simulation.queue_call(torch.ones(2), 1000 * simulation.FLOPS_PER_SECOND).sum()
        result.to("cpu", non_blocking=True).item()
        assert accelerator.read_meter()[1] < 100
        assert float(result) == 2
        now, busy_seconds = accelerator.read_meter()
    assert now - start_time >= busy_seconds == 1000


def test_utilization_is_measured_between_the_first_and_last_progress_reports():
    readings = iter([(0, 0), (10, 1), (15, 2), (20, 10), (40, 10)])
    results = utilization.measure_utilization(lambda progress: [progress() for _ in range(3)], lambda: next(readings))
    assert results == {"seconds": 10, "busy": 0.9, "whole_call_seconds": 40, "whole_call_busy": 0.25}


def test_percentages_are_integrated_over_time(monkeypatch):
    times = iter([0.0, 1.0, 3.0])
    monkeypatch.setattr(utilization, "time", SimpleNamespace(perf_counter=lambda: next(times)))
    read_meter, deadline = utilization.integrate_percentages(iter(["7\n", "100\n", "25\n"])), time.monotonic() + 60
    while read_meter()[0] < 3 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert read_meter() == (3, 1.5)


@pytest.mark.slow
def test_transformer_flops_match_diffusers():
    with torch.device("meta"), torch.no_grad(), FlopCounterMode(display=False) as counter:
        transformer = diffusers.WanTransformer3DModel(**ARCHITECTURES["1.3B"])
        transformer(torch.empty(1, 16, 21, 60, 104), torch.empty(1), torch.empty(1, simulation.TEXT_TOKEN_COUNT, 4096))
    assert simulation.count_transformer_flops(21 * 30 * 52) == pytest.approx(counter.get_total_flops(), rel=0.001)


@pytest.mark.slow
def test_each_job_keeps_the_simulated_accelerator_partly_busy(tmp_path):
    utilization.write_inputs(tmp_path, utilization.TINY)
    rows = list(
        utilization.measure_jobs(utilization.JOBS, utilization.TINY, utilization.open_simulated_device, tmp_path)
    )
    assert [row["name"] for row in rows] == list(utilization.JOBS)
    assert all(0 <= row["busy"] <= 1 for row in rows) and any(row["busy"] for row in rows)
