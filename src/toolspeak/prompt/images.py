"""Decides what the model gets for each image in a history: the image, or a line that says why not."""

from collections.abc import Sequence
from io import BytesIO
from itertools import compress
from math import ceil
from threading import Lock

from cachetools import LRUCache, RRCache, cached
from msgspec.structs import replace

from toolspeak.conversation import ChatMessage, ContentPart, Image, UnusableImage
from toolspeak.errors import RequestError
from toolspeak.events import Diagnostic
from toolspeak.text import counted

MAX_IMAGES = 200
MAX_IMAGE_BYTES = 20 << 20
MAX_WEBP_PIXELS = 25_000_000

_PLACEHOLDER = "[image not shown: this model reads only text]"
_TOO_OLD = "[image not shown: it made room for newer ones]"
_CONVERTED_BYTES = 256 << 20


def with_images_settled(
    history: Sequence[ChatMessage],
    no_vision_reason: str,
    notes: list[Diagnostic],
    takes_urls: bool = False,
    most: int = MAX_IMAGES,
) -> Sequence[ChatMessage]:
    """Replace each image that the model cannot be given by a short notice, so that all the others can be sent.

    Only a user's new image is refused. An agent cannot take back an old message or a tool's result, so refusing those
    would end the conversation for good.
    """
    counts = [sum(isinstance(part, Image | UnusableImage) for part in entry.content) for entry in history]
    if not (count := sum(counts)):
        return history
    last_answer = max((index for index, entry in enumerate(history) if entry.role == "assistant"), default=-1)
    may_refuse = [index > last_answer and entry.role != "tool" for index, entry in enumerate(history)]
    new = sum(compress(counts, may_refuse))
    too_old = min(_oldest_to_drop(count, most), count - min(new, most))
    if no_vision_reason:
        notes.append(Diagnostic("history", f"left out {counted(count, 'image')}, since {no_vision_reason}"))
    elif new > MAX_IMAGES:
        raise RequestError(f"the request has {new} new images, and the limit is {MAX_IMAGES}")
    elif too_old:
        notes.append(Diagnostic("history", f"left out the oldest {too_old} of {count} images, as the limit is {most}"))
    numbers = iter(range(count))

    def settled(part: ContentPart, is_users_new: bool) -> ContentPart:
        if not isinstance(part, Image | UnusableImage):
            return part
        if no_vision_reason or next(numbers) < too_old:
            return _PLACEHOLDER if no_vision_reason else _TOO_OLD
        image = _for_an_engine(part, is_checked=not is_users_new)
        if isinstance(image, Image) or (takes_urls and image.url):
            return image
        if is_users_new:
            raise RequestError(f"an image cannot be used: {image.reason}")
        notes.append(Diagnostic("history", f"left out an image: {image.reason}"))
        return f"[image not shown: {image.reason}]"

    return [
        replace(entry, content=tuple(settled(part, is_users_new) for part in entry.content))
        for entry, is_users_new in zip(history, may_refuse, strict=True)
    ]


def _oldest_to_drop(count: int, most: int) -> int:
    """Drop a quarter of the limit at a time, because each change makes the engine read the prompt again."""
    batch = max(most // 4, 1)
    return max(ceil((count - most) / batch), 0) * batch


def _for_an_engine(image: Image | UnusableImage, is_checked: bool) -> Image | UnusableImage:
    """An image that is not checked is left for the engine to judge."""
    if isinstance(image, UnusableImage):
        return image
    if len(image.data) > MAX_IMAGE_BYTES:
        return UnusableImage(f"it is larger than the limit of {MAX_IMAGE_BYTES >> 20} MiB")
    if image.media_type == "image/webp":
        return _as_png(image)
    return UnusableImage("it is a damaged file") if is_checked and _is_damaged(image) else image


@cached(LRUCache(10_000), key=lambda image: image.digest, lock=Lock())
def _is_damaged(image: Image) -> bool:
    import PIL.Image

    try:
        with PIL.Image.open(BytesIO(image.data), formats=["PNG", "JPEG", "GIF", "BMP"]) as picture:
            picture.load() if picture.width * picture.height <= MAX_WEBP_PIXELS else picture.verify()
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):
        return True
    return False


# Each step asks for all images in order. If they did not fit, a cache that drops its oldest would never have the next.
@cached(
    RRCache(_CONVERTED_BYTES, getsizeof=lambda image: 1000 + len(getattr(image, "data", b""))),
    key=lambda image: image.digest,
    lock=Lock(),
)
def _as_png(webp: Image) -> Image | UnusableImage:
    """Convert WebP to PNG, because all the APIs allow WebP and llama-server cannot read it."""
    import PIL.Image

    too_large = UnusableImage(f"it is a WebP of more than {MAX_WEBP_PIXELS:,} pixels, the limit")
    try:
        with PIL.Image.open(BytesIO(webp.data), formats=["WEBP"]) as picture:
            if picture.width * picture.height > MAX_WEBP_PIXELS:
                return too_large
            picture.save(png := BytesIO(), "PNG", compress_level=1)
    except PIL.Image.DecompressionBombError:
        return too_large
    except OSError:
        return UnusableImage("it is a damaged WebP file")
    return Image("image/png", png.getvalue())
