"""Create the generated scenes that `WorldSettings` selects."""

from longpaint.data.scenes import DEFAULT_SCENE_SIZE, Scene
from longpaint.data.shapes.scene import ShapesScene, list_shape_captions
from longpaint.data.shapes.world import WORKING_SIZE
from longpaint.data.world_settings import WorldSettings


def create_scene(world: WorldSettings, name: str, frame_count: int, size: tuple[int, int] | None) -> Scene:
    if world.name == "shapes":
        return ShapesScene(name, frame_count, size or WORKING_SIZE, world)
    return Scene(name, frame_count, size or DEFAULT_SCENE_SIZE)


def list_scene_captions(world: WorldSettings) -> list[str]:
    """Return every caption that the world's scenes can have, so that a text encoder has to load only once."""
    return list_shape_captions() if world.name == "shapes" else [Scene.caption]
