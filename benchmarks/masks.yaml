# Every kind of hole.
base: suite.yaml
eval: {masks: [small, large, small-moving, large-moving, object, subtitles], frames: 80}
