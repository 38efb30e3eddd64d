"""Images as arrays of bytes, the way that a viewer shows them."""

import io
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps, ImageStat

from ..samples import check_size

# A drawing that is lighter than this on average would hardly show on white.
_NEARLY_WHITE = 200


def decoded_images(column: pa.ChunkedArray, place: Callable[[int], str], size: int | None) -> np.ndarray:
    """Each cell holds a file's bytes or its path."""
    check_size(len(column), (size or 1) ** 2)
    images: list[np.ndarray] = []
    for row, cell in enumerate(cell.as_py() for cell in column):
        try:
            with Image.open(io.BytesIO(cell["bytes"]) if cell["bytes"] else cell["path"] or "") as image:
                images.append(pixels_of(image, size))
        except Exception as error:  # Each of Pillow's decoders has its own.
            raise ValueError(f"cannot read the image in {place(row)}: {error}") from None
        check_size(len(column), images[-1].size)
        _check_like_first(images, row, place)
    return stacked_images(images, place)


def pixels_of(image: Image.Image, size: int | None) -> np.ndarray:
    """Channels × height × width, with one channel if it is grey. A `size` crops and scales to a square."""
    if image.mode.startswith(("I", "F")):
        raise ValueError("it has more than 8 bits a pixel; store it as an array")
    grey = Image.getmodebase(image.mode) == "L" and image.mode != "P"
    shown = _on_a_background(ImageOps.exif_transpose(image) or image).convert("L" if grey else "RGB")
    pixels = np.asarray(ImageOps.fit(shown, (size, size)) if size else shown)
    return pixels[None] if grey else pixels.transpose(2, 0, 1)


def _on_a_background(image: Image.Image) -> Image.Image:
    """Drawing programs store black strokes on transparent black, so the colours alone may show nothing."""
    if "A" not in image.getbands() and "transparency" not in image.info:
        return image
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    if not np.ptp(np.asarray(alpha)):
        return image
    light = ImageStat.Stat(image.convert("L"), alpha).mean[0] > _NEARLY_WHITE
    return Image.alpha_composite(Image.new("RGBA", image.size, "black" if light else "white"), image)


def stacked_images(images: Sequence[np.ndarray], place: Callable[[int], str]) -> np.ndarray:
    """Grey images keep their one channel, unless others are in colour."""
    stacked = np.empty((len(images), max(map(len, images)), *images[0].shape[1:]), np.uint8)
    for row, pixels in enumerate(images):
        _check_like_first(images, row, place)
        stacked[row] = pixels
    return stacked


def _check_like_first(images: Sequence[np.ndarray], row: int, place: Callable[[int], str]) -> None:
    if images[row].shape[1:] != images[0].shape[1:]:
        raise ValueError(
            f"the image in {place(row)} has {images[row].shape[1:]} pixels, and the first "
            f"{images[0].shape[1:]}. Resize them to one size, or set data.image_size."
        )
