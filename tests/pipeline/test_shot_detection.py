import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from longpaint.pipeline.shot_detection import assign_shot_indices

MOTIONS = st.sampled_from([0.0, 0.02, 0.07, 0.08, 0.2, 0.5]) | st.floats(0, 1)


def find_cuts_in_array(motions):
    """The non-streaming rule, on which stored results depend."""
    cuts = []
    for index in np.flatnonzero(motions > 0.07).tolist():
        neighbors = np.append(motions[max(0, index - 3) : index], motions[index + 1 :][:3])
        if motions[index] > 2.5 * neighbors.max():
            cuts.append(index)
    return cuts


@settings(max_examples=300)
@given(st.lists(st.tuples(MOTIONS, st.integers(0, 4)), max_size=15))
def test_streaming_cut_detection_matches_the_array_rule(runs):
    motions = np.array([0.0, *(value for motion, gap in runs for value in [motion, *[0.01] * gap])])
    shot_indices, frame_indices = zip(*assign_shot_indices(enumerate(motions.tolist())), strict=True)
    assert frame_indices == tuple(range(len(motions)))
    assert list(shot_indices) == np.isin(frame_indices, find_cuts_in_array(motions)).cumsum().tolist()
