"""Find clipped and overlapping labels from the bounding boxes of the text that Matplotlib draws."""

from contextlib import contextmanager
from itertools import combinations
from unittest.mock import patch

from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, Bbox

TOLERANCE_POINTS = 0.5


def list_label_defects(boxes, bounds):
    """`boxes` maps each drawn `Text` to its bounding box."""
    bounds = bounds.padded(TOLERANCE_POINTS)
    clipped = [text for text, box in boxes.items() if not all(bounds.contains(*point) for point in box.corners())]
    return [f"{text.get_text()!r} is clipped" for text in clipped] + [
        f"{first.get_text()!r} overlaps {second.get_text()!r}"
        for first, second in combinations(boxes, 2)
        if boxes[first].padded(-TOLERANCE_POINTS).overlaps(boxes[second].padded(-TOLERANCE_POINTS))
        and not _are_slanted_and_separate(first, second, boxes)
    ]


def _are_slanted_and_separate(first, second, boxes):
    """The axis-aligned boxes of parallel slanted labels overlap even if their glyphs do not."""
    angle = first.get_rotation()
    if angle != second.get_rotation() or angle % 90 == 0:
        return False
    offsets = Affine2D().rotate_deg(-angle).transform([boxes[first].max, boxes[second].max])[:, 1]
    return abs(offsets[0] - offsets[1]) >= first.get_fontsize()


@contextmanager
def assert_labels_readable():
    """Check every figure that is saved as a PDF in this context, with the text metrics of that format."""
    defect_lists, save_figure, draw_text = [], Figure.savefig, Text.draw

    def save_and_check(figure, *arguments, **options):
        boxes = {}

        def record_text(text, renderer):  # axes also own tick labels that they never draw
            if options.get("format") == "pdf" and text.get_visible() and text.get_text().strip():
                boxes[text] = text.get_window_extent(renderer).frozen()
            draw_text(text, renderer)

        with patch.object(Text, "draw", record_text):
            save_figure(figure, *arguments, **options)
        if boxes:
            defect_lists.append(list_label_defects(boxes, Bbox([(0, 0), 72 * figure.get_size_inches()])))

    with patch.object(Figure, "savefig", save_and_check):
        yield
    assert defect_lists, "no PDF with text was saved"
    assert not any(defect_lists), "\n".join(defect for defects in defect_lists for defect in defects)
