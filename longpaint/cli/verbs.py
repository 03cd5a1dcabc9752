"""Each verb parses its arguments, and only then imports what it needs."""

import json
import re
from argparse import SUPPRESS
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import longpaint
from longpaint.cli.flags import Parser, select_changes
from longpaint.core.errors import LongpaintError
from longpaint.core.progress import Progress
from longpaint.core.settings import Settings
from longpaint.evaluation.settings import CacheSettings
from longpaint.metrics.settings import ScoreSettings
from longpaint.pipeline.settings import PaintConfig, Region
from longpaint.segmentation.settings import SegmentSettings
from longpaint.studies.settings import StudyConfig, SweepConfig
from longpaint.training.settings import TrainConfig

RUN_CONFIGS: dict[str, type[Settings]] = {
    "train": TrainConfig,
    "compare": StudyConfig,
    "benchmark": StudyConfig,
    "sweep": SweepConfig,
}
PROMPT_FLAGS = {
    "--point": ("X,Y", "A pixel on the object, from the top left corner. May be repeated."),
    "--negative-point": ("X,Y", "A pixel that is not on the object. May be repeated."),
    "--box": ("X,Y,WIDTH,HEIGHT", "The object's bounding box."),
    "--frame": ("INDEX", "The frame that the coordinates refer to. Default: the previous object's, or 0."),
}


def _load_paint_config(values: dict[str, Any]) -> PaintConfig:
    changes = select_changes(values, PaintConfig)
    return PaintConfig.load(values["config"], changes) if values["config"] else PaintConfig().updated(changes)


def run_paint(parser: Parser, arguments: list[str], progress: Progress) -> int:
    parser.add_argument("video", metavar="VIDEO", help="A video file or a directory of frames.")
    parser.add_argument("-o", "--out", required=True, help="An .mp4, an .mkv (lossless RGB) or a directory of PNGs.")
    parser.add_argument("--overwrite", action="store_true", help="Replace an existing result.")
    parser.add_argument("--config", help="A YAML file of settings, such as a sweep's best.yaml.")
    parser.add_settings("what to paint", Region)
    parser.add_settings("settings", PaintConfig)
    values = parser.parse_values(arguments)
    config, region = _load_paint_config(values), select_changes(values, Region)
    Region().updated(region)
    print(
        longpaint.paint(
            values["video"], values["out"], config, overwrite=values["overwrite"], progress=progress, **region
        )
    )
    return 0


def run_segment(parser: Parser, arguments: list[str], progress: Progress) -> int:
    parser.add_argument("video", metavar="VIDEO", help="A video file or a directory of frames.")
    parser.add_argument("-o", "--out", required=True, metavar="DIR", help="The mask directory, for 'paint --mask'.")
    parser.add_argument("--preview", metavar="FILE", help="Also write an .mp4 or .mkv with the masks over the video.")
    parser.add_argument("--overwrite", action="store_true", help="Replace existing masks and an existing preview.")
    group = parser.add_argument_group("what to track")
    for flag, (metavar, description) in PROMPT_FLAGS.items():
        parse = partial(_parse_prompt_flag, flag)
        group.add_argument(flag, dest="prompt_flags", action="append", type=parse, metavar=metavar, help=description)
    group.add_argument(
        "--next-object",
        dest="prompt_flags",
        action="append_const",
        const=("--next-object", []),
        help="The flags after this one describe another object.",
    )
    parser.add_settings("settings", SegmentSettings)
    values = parser.parse_values(arguments)
    objects = _group_prompt_flags(values.pop("prompt_flags") or [])
    print(longpaint.segment(**values, objects=objects, progress=progress))
    return 0


def _parse_prompt_flag(flag: str, text: str) -> tuple[str, list[int]]:
    metavar, parts = PROMPT_FLAGS[flag][0], text.split(",")
    if len(parts) != len(metavar.split(",")) or not all(re.fullmatch(r" *-?\d+ *", part) for part in parts):
        raise LongpaintError(f"{flag} must be {metavar} in integers, not '{text}'")
    return flag, list(map(int, parts))


def _group_prompt_flags(flags: list[tuple[str, list[int]]]) -> list[dict[str, Any]]:
    """Return each object's prompt, from flags in command-line order."""
    objects: list[dict[str, Any]] = [{}]
    for flag, numbers in flags:
        key = flag.removeprefix("--").replace("-", "_")
        if flag == "--next-object":
            objects.append({})
        elif flag in ("--point", "--negative-point"):
            objects[-1].setdefault(f"{key}s", []).append(numbers)
        elif key in objects[-1]:
            raise LongpaintError(f"object {len(objects)} has {flag} twice; put --next-object between two objects")
        else:
            objects[-1][key] = numbers if flag == "--box" else numbers[0]
    frame_index = 0
    for prompt in objects:
        frame_index = prompt.setdefault("frame", frame_index)
    return objects


def run_score(parser: Parser, arguments: list[str], progress: Progress) -> int:
    parser.add_argument("truth", metavar="TRUTH")
    parser.add_argument("results", nargs="+", metavar="RESULT", help="Several are scored faster together.")
    parser.add_argument("--mask", help="Adds the scores of the hole.")
    parser.add_argument("--prompt", default="", help="What the clip metric compares frames with.")
    parser.add_argument("--json", action="store_true", help="Print a line of JSON for each result.")
    parser.add_settings("settings", ScoreSettings)
    values = parser.parse_values(arguments)
    as_json = values.pop("json")
    for result, scores in zip(values["results"], longpaint.score_all(**values, progress=progress), strict=True):
        lines = [result] * (len(values["results"]) > 1) + [f"{name:<18}{value:9.4f}" for name, value in scores.items()]
        print(json.dumps(scores) if as_json else "\n".join(lines))
    return 0


def run_job(parser: Parser, arguments: list[str], progress: Progress) -> int:
    """Run train, compare, sweep or benchmark."""
    verb = parser.prog.split()[-1]
    config_class = RUN_CONFIGS[verb]
    parser.add_argument("config", nargs="?", metavar="CONFIG", help="A YAML file. Without it, a quick built-in one.")
    parser.add_argument(
        "--out", metavar="DIR", help="The run directory. By default, one under runs/ named by the settings."
    )
    if verb != "train":
        parser.add_argument("--dry-run", action="store_true", help="List the work and estimate its time.")
    if verb in ("compare", "benchmark"):
        parser.add_argument("--export", metavar="DIR", help="Only write the inputs and masks, for other tools.")
    parser.add_settings("settings", config_class)
    values = parser.parse_values(arguments)
    changes = select_changes(values, config_class)
    config: Any = config_class.load(values["config"] or _get_preset_path(verb), changes)
    if not values["config"] and verb == "compare" and not changes.keys().isdisjoint(("variants", "grid", "ablate")):
        config = config.updated({"variants": {}, "sampler.evaluations": None} | changes)
    if values.get("dry_run"):
        _print_estimates(longpaint.dry_run(config), config)
    elif values.get("export"):
        print(longpaint.export_tasks(config, values["export"], progress))
    else:
        _print_outcome(getattr(longpaint, verb)(config, values["out"], progress))
    return 0


def _get_preset_path(verb: str) -> str:
    return str(files("longpaint.studies") / "presets" / f"{verb}.yaml")


def _print_outcome(directory: Path) -> None:
    from longpaint.reports.effect_text import format_conclusion

    if (directory / "summary.json").exists():
        print(format_conclusion(json.loads((directory / "summary.json").read_bytes())))
    for name in ("adapter.safetensors", "model", "best.yaml", "report.html"):
        if (directory / name).exists():
            print(directory / name)


def _print_estimates(estimates: list[Any], config: StudyConfig) -> None:
    from tqdm import tqdm

    for item in estimates:
        changes = ", ".join(f"{key} = {value}" for key, value in item.changes.items())
        print(
            f"{item.variant}{f' ({changes})' if changes else ''}: {item.adapters} to train, {item.paintings} to paint, "
            f"{item.cached} cached, {tqdm.format_interval(item.seconds)}"
        )
    total = tqdm.format_interval(sum(item.seconds for item in estimates) / config.workers)
    print(f"About {total} in all, with {config.workers} worker{'s' * (config.workers > 1)}.")
    if isinstance(config, SweepConfig):
        print("Pruning may save some of that. Unless it is a grid, later trials will depend on earlier results.")


def run_report(parser: Parser, arguments: list[str], progress: Progress) -> int:
    parser.add_argument("directories", nargs="+", metavar="DIR", help="Run directories.")
    parser.add_argument("--out", metavar="DIR", help="Where it goes. By default, a single run's own directory.")
    parser.add_argument("--baseline", metavar="NAME", help="The variant that the others are compared with.")
    group = parser.add_argument_group("the LaTeX results table")
    group.add_argument(
        "--columns",
        type=lambda text: [column.strip() for column in text.split(",")],
        default=[],
        metavar="A,B",
        help="Metrics, METRIC.difference and setting keys, in order.",
    )
    group.add_argument("--digits", type=_parse_digits, metavar="N", help="Decimal digits: 2, or psnr=1,ssim=3.")
    _add_variant_flags(group)
    values = parser.parse_values(arguments)
    from longpaint.reports.paper_tables import TableOptions

    table = TableOptions(values["columns"], values["variants"], dict(values["names"]), values["digits"])
    print(longpaint.report(*values["directories"], out=values["out"], baseline=values["baseline"], table=table))
    return 0


def run_figure(parser: Parser, arguments: list[str], progress: Progress) -> int:
    parser.add_argument("run_directory", metavar="RUN", help="A run directory.")
    parser.add_argument("-o", "--out", required=True, help="The .pdf or .png file to write.")
    parser.add_argument("--overwrite", action="store_true", help="Replace an existing file.")
    parser.add_argument("--lossless", action="store_true", help="Repaint the frames; needs the run's clips and model.")
    group = parser.add_argument_group("what to show")
    _add_variant_flags(group)
    group.add_argument("--clip", dest="clips", action="append", default=[], metavar="NAME", help="May be repeated.")
    group.add_argument("--mask", metavar="NAME", help="One of the run's eval.masks.")
    parse_frames, parse_zoom = partial(_parse_numbers, "--frames", int), partial(_parse_numbers, "--zoom", float)
    group.add_argument("--frames", type=parse_frames, default=(), metavar="I,J", help="Frame indices, from 0.")
    group.add_argument("--zoom", type=parse_zoom, metavar="X,Y", help="The zoom's center, as fractions of the frame.")
    group.add_argument("--slice-y", type=float, metavar="Y", help="The slice's row, as a fraction of the height.")
    group.add_argument("--no-insets", dest="insets", action="store_false", help="Leave out the zoom insets.")
    group.add_argument("--no-slices", dest="slices", action="store_false", help="Leave out the temporal slices.")
    group.add_argument("--width", type=float, default=SUPPRESS, metavar="INCHES", help="Default: 6.875.")
    values = parser.parse_values(arguments)
    from longpaint.reports.figure import write_figure

    values["names"] = dict(values["names"])
    print(write_figure(**values, progress=progress))
    return 0


def _add_variant_flags(group: Any) -> None:
    """Names may contain commas and equals signs, so each is an argument of its own."""
    add_list = partial(group.add_argument, action="append", default=[])
    add_list("--variant", dest="variants", metavar="NAME", help="A variant to show. May be repeated.")
    add_list(
        "--rename", dest="names", nargs=2, metavar=("NAME", "LABEL"), help="Print LABEL for NAME. May be repeated."
    )


def _parse_numbers(flag: str, number_type: type[float], text: str) -> tuple[float, ...]:
    try:
        return tuple(map(number_type, text.split(",")))
    except ValueError:
        raise LongpaintError(f"{flag} takes {number_type.__name__} values separated by commas, not '{text}'") from None


def _parse_digits(text: str) -> int | dict[str, int]:
    try:
        if "=" not in text:
            return int(text)
        return {name.strip(): int(count) for name, count in (item.split("=") for item in text.split(","))}
    except ValueError:
        raise LongpaintError(f"--digits must be an integer or METRIC=INTEGER,..., not '{text}'") from None


def run_rate(parser: Parser, arguments: list[str], progress: Progress) -> int:
    parser.add_argument("folder", metavar="DIR", help="A run directory.")
    parser.add_argument("-o", "--out", required=True, help="The .html file to send to raters.")
    values = parser.parse_values(arguments)
    print(longpaint.rating_page(**values))
    print(f"Put the files that raters send back in {Path(values['folder'], 'ratings')}, and run 'longpaint report'.")
    return 0


def run_cache(parser: Parser, arguments: list[str], progress: Progress) -> int:
    parser.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    parser.add_argument("--cache.dir", dest="dir", help=CacheSettings.model_fields["dir"].description)
    values = parser.parse_values(arguments)
    from longpaint.evaluation.cache import StageCache

    cache = StageCache(CacheSettings(dir=values["dir"]))
    if values["action"] == "clear":
        cache.evict_entries(0)
    print(cache.root)
    for stage, (entries, size) in cache.get_usage().items():
        print(f"{stage:<10}{entries:>8,} entries{size / 1e6:>12,.1f} MB")
    return 0


def run_fetch(parser: Parser, arguments: list[str], progress: Progress) -> int:
    parser.add_argument("metrics", nargs="*", metavar="METRIC", help="The default is lpips, lpips_alex, clip and dino.")
    for metric in parser.parse_values(arguments)["metrics"] or ("lpips", "lpips_alex", "clip", "dino"):
        for name, path in longpaint.fetch_weights(ScoreSettings().updated({"metrics": metric})).items():
            print(f"{name}: {path}", flush=True)
    return 0


def run_export(parser: Parser, arguments: list[str], progress: Progress) -> int:
    parser.add_argument("path", metavar="ADAPTER", help="An adapter file or training run directory.")
    parser.add_argument("-o", "--out", required=True, help="The .safetensors file to write.")
    parser.add_argument("--overwrite", action="store_true", help="Replace an existing file.")
    values = parser.parse_values(arguments)
    print(longpaint.export_adapter(**values))
    return 0


def run_verify(parser: Parser, arguments: list[str], progress: Progress) -> int:
    parser.add_argument("--out", default="runs/verify", metavar="DIR", help="Where the painted video goes.")
    parser.add_argument("--config", help="A YAML file of settings.")
    parser.add_settings("settings", PaintConfig)
    values = parser.parse_values(arguments)
    config, passed = _load_paint_config(values), True
    for check in longpaint.verify(config, values["out"]):
        print(f"{'ok' if check.passed else 'FAILED':<7}{check.name}: {check.detail}", flush=True)
        passed &= check.passed
    return 0 if passed else 1
