"""Write a benchmark's cases as files, so that other tools get the same tasks."""

from pathlib import Path

import numpy as np

from longpaint.core.errors import LongpaintError
from longpaint.core.files import open_atomic
from longpaint.evaluation.methods import fill_gray
from longpaint.evaluation.runners import check_distinct_task_paths, get_task_path
from longpaint.media.playback import Playback
from longpaint.media.writing import write_video
from longpaint.studies.study import Study


def write_tasks(study: Study, out: Path) -> None:
    """For each case, write MASK/CLIP with input/ (gray in the hole, unless it is paired), mask/ and prompt.txt."""
    if out.is_file() or any(out.glob("*")):
        raise LongpaintError(f"{out} exists; export to a new directory")
    config, cases = study.config.shared, [case for case in study.cases if not case.seed_index]
    check_distinct_task_paths(cases)
    with open_atomic(out) as temp_directory:
        for count, case in enumerate(cases, 1):
            directory, footage = get_task_path(temp_directory, case), case.create_footage(config.eval)
            playback = Playback.from_fps(case.clip.fps, footage.length)
            write_video(directory / "input", footage.frames() if case.truth else fill_gray(footage), playback)
            write_video(
                directory / "mask", (np.dstack([mask * np.uint8(255)] * 3) for mask in footage.masks()), playback
            )
            (directory / "prompt.txt").write_text(case.get_prompt(config.paint.text.prompt), encoding="utf-8")
            study.progress("exporting", count, len(cases))
