"""Which clips to score."""

from typing import Annotated

from longpaint.core.ranges import Range
from longpaint.core.settings import Settings, Size, Tag
from longpaint.data.world_settings import WorldSettings


class EvalDataSettings(Settings):
    data: Annotated[str | None, Tag.DATA_PATH] = None
    """A directory of clips to score. Without it, clips are held out of 'data'."""
    names: Annotated[str | None, Tag.DATA_PATH] = None
    """A file that lists the clips to use, such as DAVIS's val.txt or ProPainter's test.json."""
    mask_folder: Annotated[str | None, Tag.DATA_PATH] = None
    """The directory of the clips' own masks, if they are not beside the clips or in Annotations."""
    truth: Annotated[str | None, Tag.DATA_PATH] = None
    """For paired benchmarks, a directory with a video of the same name for each clip, to score results against."""
    clips: Annotated[int | None, Range(1, 100_000)] = None
    """Clips to score at most. The default is all, or half of 'data' if adapters train on the rest, or 4 scenes."""
    size: Annotated[Size | None, Range(1, 8192)] = None
    """Resize clips to this size first."""
    world: WorldSettings = WorldSettings()
