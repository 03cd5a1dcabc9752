import pytest

from tests import random_networks


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """The `weights` setting, with small random networks. `lpips` uses the real VGG16."""
    directory = tmp_path_factory.mktemp("weights")
    random_networks.save_clip(directory / "clip")
    random_networks.save_dino(directory / "dino")
    random_networks.save_i3d(directory / "vfid")
    random_networks.save_alexnet(directory / "lpips_alex")
    return {path.name: str(path) for path in directory.iterdir()}
