from tests.helpers import encode_video, render_scene


def write_clips(directory, *names):
    """Clips whose file names start with the same letter are trimmed, re-encoded copies of one scene."""
    for name in names:
        (path := directory / f"{name}.mp4").parent.mkdir(parents=True, exist_ok=True)
        encode_video(path, render_scene(14, name=path.stem[0])[len(path.stem) - 1 :], "libx264", "yuv420p")
    return str(directory)
