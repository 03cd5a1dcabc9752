"""The latent geometries of Wan's two VAEs."""

from longpaint.models.geometry import LatentGeometry

GEOMETRY = LatentGeometry(time_stride=4, space_stride=8, channels=16, patch_size=2)
"""All Wan 2.1 models, and Wan 2.2 A14B."""
TI2V_GEOMETRY = LatentGeometry(time_stride=4, space_stride=16, channels=48, patch_size=2)
