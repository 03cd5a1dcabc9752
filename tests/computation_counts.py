"""A fixture that counts the computations that the cache did not avoid."""

from collections import Counter

import pytest

from longpaint.evaluation import evaluator, preparation
from longpaint.models.backbone import Backbone
from longpaint.models.wan.model import WanModel
from longpaint.pipeline import painter

WARM_UP_FRAME_COUNT = 5


@pytest.fixture
def computation_counts(monkeypatch):
    """Counts encoding, painting, training, text, loading and each metric group, excluding the warm-up's shot."""
    counts = Counter()

    def count_calls(owner, name, get_labels):
        function = getattr(owner, name)

        def call_and_count(*args, **kwargs):
            counts.update(get_labels(*args))
            return function(*args, **kwargs)

        monkeypatch.setattr(owner, name, call_and_count)

    count_calls(painter, "encode_shot", lambda shot, *_: ["encoding"] * (len(shot.frames) != WARM_UP_FRAME_COUNT))
    count_calls(painter, "denoise_shot", lambda shot, *_: ["painting"] * (len(shot.frames) != WARM_UP_FRAME_COUNT))
    count_calls(preparation, "fit_adapter", lambda *_: ["training"])
    count_calls(WanModel, "load_text_encoder", lambda *_: ["text"])
    count_calls(Backbone, "__init__", lambda *_: ["loading"])
    count_calls(evaluator, "score_samples", lambda samples, settings, groups, *_: groups)
    return counts
