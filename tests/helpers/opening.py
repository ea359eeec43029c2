"""Stacks and images as the values that the lower layers take."""

from envkit.images.origins import find_origin
from envkit.model.image_info import Unpacked


def open_locked(reference, cache):
    return find_origin(str(reference)).image(cache).locked


def open_image(reference, cache, platform=None):
    image = find_origin(str(reference)).image(cache, platform)
    with image.opened() as root:
        return Unpacked(image.info, root)
