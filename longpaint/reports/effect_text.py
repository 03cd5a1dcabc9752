"""State the effects of a run's settings as sentences and as CSV."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from longpaint.analysis.design import KEY_SEPARATOR
from longpaint.analysis.effects import Effect
from longpaint.analysis.records import is_training_key
from longpaint.analysis.summary import format_csv
from longpaint.metrics.names import MetricInfo
from longpaint.reports.formatting import (
    Summary,
    format_count,
    format_headline,
    format_key,
    format_settings,
    format_value,
    get_metrics,
)

Setting = Mapping[str, Any]
"""One entry of the summary's `effects.settings`."""
CSV_COLUMNS = ("metric", "setting", "value", "effect", "low", "high")
MAX_DESCRIBED_LEVELS, MAX_DECIMALS = 3, 8
DEFINITIONS = {
    "loss.lambda": "the weight of the hole in the training loss",
    "sampler.window": "the number of frames that the model denoises at once",
    "sampler.overlap": "the number of frames that adjacent windows share",
    "fill_score": "hole PSNR less penalties for wrong sharpness, motion and seams",
    "seam": "the hole's largest change between two frames, relative to the median change",
}


def format_conclusion(summary: Summary) -> str:
    """Return the command line's closing summary: the effects, and then the best variant."""
    return "\n".join([*(f"- {text}" for text in describe_effects(summary)), format_headline(summary)])


def describe_effects(summary: Summary) -> list[str]:
    """Return a paragraph for each setting, those that change the objective most first, and one for interactions."""
    paragraphs = [" ".join(_describe_setting(setting, summary)) for setting in sort_settings(summary)]
    pairs: dict[tuple[str, ...], Effect] = {}
    for effect in sorted(summary["effects"]["interactions"], key=lambda effect: -abs(effect["effect"])):
        if effect["is_detected"]:
            pairs.setdefault(tuple(effect["level"]), effect)
    objective = get_metrics(summary)[summary["objective"]]
    return paragraphs + [
        f"{_join_words(list(map(format_key, keys)))} interact: at {format_settings(effect['level'])}, "
        f"{objective.label} differs by {_format_amount(effect, objective)} from the sum of their separate effects."
        for keys, effect in list(pairs.items())[:MAX_DESCRIBED_LEVELS]
    ]


def describe_terms(summary: Summary) -> str:
    """Explain how to read the effects, and define the terms that they use."""
    effects, metrics = summary["effects"], get_metrics(summary)
    labels = {key: format_key(key) for setting in effects["settings"] for key in setting["baseline"]}
    labels |= {name: metrics[name].label for name in effects["metrics"]}
    definitions = [f"{label} is {DEFINITIONS[name]}" for name, label in labels.items() if name in DEFINITIONS]
    text = (
        f"Each effect is a mean over {format_count(len(summary['scored_clips']), 'clip')}, adjusted for the other "
        "settings, and ± gives its 95% interval. The verdicts on single variants below are stricter, because they "
        "are corrected for selecting among all variants."
    )
    if effects["assumes_additivity"]:
        text += " The intervals assume that the settings do not interact; there are too few trials to check that."
    if any(setting["power"] and setting["power"]["required"] for setting in effects["settings"]):
        text += " To add clips, run the same command with a higher --eval.clips; stored results are reused."
    return f"{text} Here {'; '.join(definitions)}." if definitions else text


def sort_settings(summary: Summary) -> list[Setting]:
    def get_sort_key(setting: Setting) -> tuple[float, bool]:
        detected = [effect for effect in setting["effects"] if effect["is_detected"]]
        sizes = [abs(effect["effect"]) for effect in detected if effect["metric"] == summary["objective"]]
        return -max(sizes, default=0), not detected

    return sorted(summary["effects"]["settings"], key=get_sort_key)


def format_name(level: Mapping[str, Any]) -> str:
    return _join_words(list(map(format_key, level)))


def format_level(level: Mapping[str, Any]) -> str:
    text = ", ".join(format_value(value) or '""' for value in level.values())
    return f"({text})" if len(level) > 1 else text


def _join_words(words: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _format_levels(levels: Sequence[Mapping[str, Any]]) -> str:
    if len(levels) > MAX_DESCRIBED_LEVELS + 1:
        return f"any of {len(levels)} other values"
    return _join_words(list(map(format_level, levels)), "or")


def _count_decimals(value: float, metric: MetricInfo) -> int:
    """Use more digits than the metric's own if `value` would otherwise be printed as 0."""
    return next((n for n in range(metric.decimals, MAX_DECIMALS) if round(value, n)), metric.decimals)


def _format_size(value: float, metric: MetricInfo) -> str:
    return f"{value:,.{_count_decimals(value, metric)}f}"


def _format_amount(effect: Effect, metric: MetricInfo) -> str:
    decimals = _count_decimals(effect["effect"], metric)
    margin = "" if effect["margin"] is None else f" ± {effect['margin']:,.{decimals}f}"
    return f"{effect['effect']:+,.{decimals}f}{margin}"


def _describe_setting(setting: Setting, summary: Summary) -> Iterator[str]:
    metrics, baseline = get_metrics(summary), setting["baseline"]
    objective, name = metrics[summary["objective"]], format_name(baseline)
    subject = f"Changing {name} from {format_level(baseline)} to"
    primary = [effect for effect in setting["effects"] if effect["metric"] == objective.name]
    detected = [effect for effect in setting["effects"] if effect["is_detected"]]
    if len(baseline) > 1:
        yield f"{name} always changed together, so their effects cannot be separated."
    ranked = sorted(primary, key=lambda effect: (not effect["is_detected"], -abs(effect["effect"])))
    levels = [effect["level"] for effect in ranked if any(other["level"] == effect["level"] for other in detected)]
    yield from _describe_detected(detected, levels, subject, summary)
    if primary and not ranked[0]["is_detected"]:
        all_levels = _format_levels([effect["level"] for effect in primary])
        yield from _describe_undetected(setting, primary, "It" if levels else f"{subject} {all_levels}", objective)
    yield from _describe_borderline(setting["effects"], summary)
    if setting["unestimated"]:
        others = list(map(format_key, setting["confounded_with"]))
        cause = f"cannot be separated from that of {_join_words(others)}" if others else "has no comparable scores"
        yield (
            f"The effect of changing {name} from {format_level(baseline)} to {_format_levels(setting['unestimated'])} "
            f"{cause}; run more combinations."
        )
    if partial := [effect for effect in primary if effect["train_fraction"]]:
        yield (
            f"For {_format_levels([effect['level'] for effect in partial])}, this was measured after "
            f"{partial[0]['train_fraction']:.0%} of training, because pruning left no fully trained comparison."
        )
    has_quality_effect = any(metrics[effect["metric"]].group != "cost" for effect in detected)
    if has_quality_effect and any(map(is_training_key, baseline)) and not setting["has_seed_variance"]:
        yield "One training seed was used, so this may be chance; set eval.training_seeds to 3 to check."


def _describe_detected(
    effects: Sequence[Effect], levels: Sequence[Mapping[str, Any]], subject: str, summary: Summary
) -> Iterator[str]:
    """For metrics other than the objective, only the first level's effect in each direction is stated."""
    stated: set[tuple[str, bool]] = set()
    for level in levels[:MAX_DESCRIBED_LEVELS]:
        if changes := [e for e in effects if e["level"] == level and (e["metric"], e["effect"] > 0) not in stated]:
            yield f"{subject} {format_level(level)} {_describe_changes(changes, get_metrics(summary))}."
            stated |= {(e["metric"], e["effect"] > 0) for e in changes if e["metric"] != summary["objective"]}
            subject = "Changing it to"
    if len(levels) > MAX_DESCRIBED_LEVELS:
        yield f"Effects were detected for {format_count(len(levels) - MAX_DESCRIBED_LEVELS, 'more value')}."


def _describe_borderline(effects: Sequence[Effect], summary: Summary) -> Iterator[str]:
    """State the strongest effect on another headline metric whose interval excludes 0, but fails the correction."""
    names = set(summary["effects"]["metrics"][1:]) - {effect["metric"] for effect in effects if effect["is_detected"]}
    candidates = [e for e in effects if e["metric"] in names and e["margin"] and abs(e["effect"]) > e["margin"]]
    if effect := min(candidates, key=lambda e: (e["margin"] or 0) / abs(e["effect"]), default=None):
        change = _describe_changes([effect], get_metrics(summary))
        yield f"There is weak evidence, which may be chance, that {format_level(effect['level'])} {change}."


def _describe_changes(effects: Sequence[Effect], metrics: Mapping[str, MetricInfo]) -> str:
    phrases: dict[str, list[str]] = {}
    for effect in effects:
        metric = metrics[effect["metric"]]
        verb = ("changes", "improves", "worsens")[metric.direction * (1 if effect["effect"] > 0 else -1)]
        if metric.group == "cost":
            verb = "raises" if effect["effect"] > 0 else "lowers"
        phrases.setdefault(verb, []).append(f"{metric.label} ({_format_amount(effect, metric)})")
    return ", and ".join(f"{verb} {_join_words(items)}" for verb, items in phrases.items())


def _describe_undetected(
    setting: Setting, effects: Sequence[Effect], subject: str, objective: MetricInfo
) -> Iterator[str]:
    power = setting["power"]
    largest = max(effects, key=lambda effect: (effect["margin"] is not None, abs(effect["effect"])))
    amount = _format_amount(largest, objective) + (f" at {format_level(largest['level'])}" * (len(effects) > 1))
    if not power:
        yield f"{subject} was compared on one clip, which gives {objective.label} no interval ({amount})."
    elif not power["detectable"]:
        yield f"{subject} leaves {objective.label} identical."
    else:
        is_borderline = abs(largest["effect"]) > (largest["margin"] or 0)
        caveat = ", which is not significant after correcting for the number of values" * is_borderline
        yield f"{subject} has no detectable effect on {objective.label} ({amount}{caveat})."
        sizes = [format_count(count, unit) for unit, count in power["required"].items()]
        plan = (
            f"; detecting {_format_size(power['target'], objective)} would need about {_join_words(sizes)}"
            if sizes
            else ""
        )
        yield f"The smallest effect that this run could detect is {_format_size(power['detectable'], objective)}{plan}."


def render_effect_tables(summary: Summary) -> dict[str, str]:
    """Return the CSV text of the effects and the interactions, by file name. A run without any has only a header."""
    effects = [effect for setting in summary["effects"]["settings"] for effect in setting["effects"]]
    metric_names = list(dict.fromkeys(effect["metric"] for effect in effects))
    effects.sort(key=lambda effect: metric_names.index(effect["metric"]))
    tables = {"effects": effects, "interactions": summary["effects"]["interactions"]}
    return {f"{name}.csv": format_csv(CSV_COLUMNS, map(_create_row, items)) for name, items in tables.items()}


def _create_row(effect: Effect) -> dict[str, Any]:
    values, size, margin = list(effect["level"].values()), effect["effect"], effect["margin"]
    is_number = len(values) == 1 and isinstance(values[0], int | float)
    return {
        "metric": effect["metric"] + (f"@{effect['train_fraction']:.0%}" if effect["train_fraction"] else ""),
        "setting": KEY_SEPARATOR.join(effect["level"]),
        "value": values[0] if is_number else KEY_SEPARATOR.join(map(format_value, values)),
        "effect": size,
        **({} if margin is None else {"low": size - margin, "high": size + margin}),
    }
