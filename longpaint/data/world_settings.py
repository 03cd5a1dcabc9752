"""Which scenes to generate when no data is given. Imports no torch."""

from typing import Annotated, Literal

from longpaint.core.ranges import Range
from longpaint.core.settings import Settings, Tag


class WorldSettings(Settings):
    name: Annotated[Literal["photos", "shapes"] | None, Tag.UNHASHED_DEFAULT] = None
    """What generated scenes show. The default is photos, or shapes for wan-shapes."""
    objects: Annotated[int | None, Range(0, 3), Tag.UNHASHED_DEFAULT] = None
    """For shapes: the number of objects in a scene. By default it is random."""
    captions: Annotated[Literal["present", "absent", "none"], Tag.UNHASHED_DEFAULT] = "present"
    """For shapes: a caption names the objects that are present, one absent object to insert, or none."""
