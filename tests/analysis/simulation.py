"""Simulated sweeps in which no trial is better than another on average."""

import numpy as np

from longpaint.analysis.records import Record, Results
from longpaint.analysis.summary import summarize_results
from longpaint.metrics.names import METRICS
from longpaint.studies.search.pruning import get_stop_reason
from longpaint.studies.settings import SearchSettings


def create_rows(scores, metric="fill_score"):
    return [{"clip": f"clip {i}", "case": f"case {i}", "mask": "box", metric: float(x)} for i, x in enumerate(scores)]


def run_trial(scores, records, settings):
    """Append the record of a trial with these scores per clip, stopped where the sweep would stop it."""
    rows, reason = create_rows(scores), None
    for clip_count in range(1, len(rows) + 1):
        if reason := get_stop_reason(rows[:clip_count], records, settings, METRICS["fill_score"], len(rows)):
            break
    records.append(Record(f"trial {len(records)}", {}, {}, rows[:clip_count], stopped=reason, trial=len(records)))


def get_winner_verdict(records, candidate_count=0):
    summary = summarize_results(Results("sweep", "fill_score", records, {}, [], candidate_count=candidate_count))
    return next(variant["verdict"] for variant in summary["variants"] if variant["name"] == summary["best"])


def measure_false_positive_rate(sweep_count, trial_count, clip_count, **settings):
    """Return the fraction of sweeps that call their winner better than the baseline."""
    rng, search_settings, verdicts = np.random.default_rng(0), SearchSettings(**settings), []
    for _ in range(sweep_count):
        records = []
        for scores in rng.normal(20, 2.8, clip_count) + rng.normal(0, 0.3, (trial_count, clip_count)):
            run_trial(scores, records, search_settings)
        verdicts.append(get_winner_verdict(records))
    return verdicts.count("better") / sweep_count
