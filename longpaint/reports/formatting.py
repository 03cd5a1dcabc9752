"""Format scores, settings and the headline as text."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from longpaint.analysis.intervals import IDENTICAL_VERDICT
from longpaint.analysis.records import CONFIRMATION_SUFFIX
from longpaint.core.dotted_keys import get_nested_value
from longpaint.metrics.names import METRICS, MetricInfo
from longpaint.reports.labels import shorten_text

MAX_NAMED_TIES = 3
Summary = Mapping[str, Any]
"""The content of summary.json."""
VariantSummary = Mapping[str, Any]
"""One entry of its `variants` or `confirmation`."""


def list_plugin_metrics(summary: Summary) -> list[MetricInfo]:
    """A label that another metric has is extended with the name, since labels identify table columns."""
    metrics = [MetricInfo(**values) for values in summary.get("plugin_metrics", [])]
    labels = [info.label for info in (*METRICS.values(), *metrics)]
    return [replace(m, label=f"{m.label} ({m.name})") if labels.count(m.label) > 1 else m for m in metrics]


def get_metrics(summary: Summary) -> dict[str, MetricInfo]:
    return METRICS | {info.name: info for info in list_plugin_metrics(summary)}


def format_value(value: object) -> str:
    """Format a setting. A plugin with arguments is written as a call, such as `gaussian(width=0.1)`."""
    if isinstance(value, Mapping):
        arguments = ", ".join(f"{key}={format_value(item)}" for key, item in value.items() if key != "name")
        if "name" not in value:
            return f"{{{arguments}}}"
        return format_value(value["name"]) + (f"({arguments})" if arguments else "")
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_value, value))}]"
    if isinstance(value, float):
        return f"{value:.4g}"
    return re.split(r"[/\\]", text)[-1] if re.search(r"\.py:\w+$", text := str(value)) else text


def format_key(key: str) -> str:
    return "λ" if key == "loss.lambda" else key.removeprefix("sampler.").removeprefix("loss.terms.")


def format_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{format_key(key)} = {format_value(value)}" for key, value in settings.items())


def format_axis_label(text: str) -> str:
    return shorten_text(text, 30)


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def format_score(value: float, metric: MetricInfo) -> str:
    return f"{value:,.{metric.decimals}f}"


def format_margin(margin: float | None, metric: MetricInfo) -> str:
    return "" if margin is None else f" ± {format_score(margin, metric)}"


def format_difference(variant: VariantSummary, metric: MetricInfo) -> str:
    """Return an empty string if the variant has no paired difference, or if its scores equal the baseline's."""
    difference = variant["differences"].get(metric.name)
    if not difference or (variant["verdict"] == IDENTICAL_VERDICT and not difference["mean"]):
        return ""
    return f"{difference['mean']:+.{metric.decimals}f}{format_margin(difference['margin'], metric)}"


def format_headline(summary: Summary) -> str:
    """State the best variant, its difference from the baseline, its plugin metrics, ties and confirmation."""
    objective, variants = get_metrics(summary)[summary["objective"]], summary["variants"]
    best = next((variant for variant in variants if variant["name"] == summary["best"]), None)
    if best is None:
        return "No variant finished within the limits." if variants else "Training finished, with no validation clips."
    score = format_score(best["means"][objective.name], objective)
    text = f"{objective.label} is best for {best['name']}, at {score}"
    if settings := _format_searched_values(best, summary):
        text = f"The best trial is {best['name']} ({settings}). {objective.label} is {score}"
    if difference := format_difference(best, objective):
        text += f", which is {difference} against {format_baseline(summary)}: {best['verdict']}"
    elif best["name"] == summary["baseline"] and len(variants) > 1:
        text += "; it is the baseline"
    sentences = [text]
    for metric in list_plugin_metrics(summary):
        if metric.name != objective.name and metric.name in best["means"]:
            difference = format_difference(best, metric)
            comparison = f" ({difference} against the baseline)" if difference else ""
            sentences.append(f"Its {metric.label} is {format_score(best['means'][metric.name], metric)}{comparison}")
    if summary["tied"]:
        sentences.append(_format_ties(summary))
    if summary["confirmation"]:
        sentences.append(_format_confirmation(summary, objective))
    return f"{'. '.join(sentences)}."


def _format_ties(summary: Summary) -> str:
    variants, tied = {variant["name"]: variant for variant in summary["variants"]}, summary["tied"]
    names = [
        f"{name} ({_format_searched_values(variants[name], summary)})" if summary["searched"] else name
        for name in tied[:MAX_NAMED_TIES]
    ]
    remainder = f" and {len(tied) - len(names)} more" if len(tied) > len(names) else ""
    return (
        f"It is tied with {', '.join(names)}{remainder}, which {'are' if len(tied) > 1 else 'is'} not detectably worse"
    )


def _format_confirmation(summary: Summary, objective: MetricInfo) -> str:
    control, winner = summary["confirmation"]
    name = control["name"]
    name = name.removesuffix(CONFIRMATION_SUFFIX) if name.endswith(CONFIRMATION_SUFFIX) else f"the {name}"
    if failure := control["failure"] or winner["failure"]:
        outcome = f"the check failed: {failure}"
    elif difference := format_difference(winner, objective):
        outcome = f"its {objective.label} is {difference} against {name} ({winner['verdict']})"
    else:
        outcome = f"it does not differ from {name}, so there is nothing to confirm"
    return f"On {format_count(len(summary['confirming_clips']), 'clip')} that the search never saw, {outcome}"


def format_baseline(summary: Summary) -> str:
    """Name the baseline. A trial is described by its settings, since its number means nothing to a reader."""
    baseline = next((variant for variant in summary["variants"] if variant["name"] == summary["baseline"]), None)
    if baseline is None or baseline["trial"] is None:
        return str(summary["baseline"])
    return f"the baseline ({_format_searched_values(baseline, summary)})"


def _format_searched_values(variant: VariantSummary, summary: Summary) -> str:
    return format_settings({key: get_nested_value(variant["config"], key) for key in summary["searched"]})
