"""Decides what the model gets for each image in a history: the image, or a line that says why not."""

from collections.abc import Sequence
from io import BytesIO
from threading import Lock

from cachetools import LRUCache, cached
from msgspec.structs import replace

from toolspeak.conversation import ChatMessage, ContentPart, Image, UnusableImage
from toolspeak.errors import RequestError
from toolspeak.events import Diagnostic
from toolspeak.text import counted

MAX_IMAGES = 200
MAX_IMAGE_BYTES = 20 << 20
MAX_WEBP_PIXELS = 25_000_000

_PLACEHOLDER = "[image not shown: this model reads only text]"


def with_images_settled(
    history: Sequence[ChatMessage], no_vision_reason: str, notes: list[Diagnostic], takes_urls: bool = False
) -> Sequence[ChatMessage]:
    """Replace each image that the model cannot be given by a short notice, so that all the others can be sent."""
    count = sum(isinstance(part, Image | UnusableImage) for entry in history for part in entry.content)
    if not count:
        return history
    if no_vision_reason:
        notes.append(Diagnostic("history", f"left out {counted(count, 'image')}, since {no_vision_reason}"))
    elif count > MAX_IMAGES:
        raise RequestError(f"the request has {count} images, and the limit is {MAX_IMAGES}")
    last_answer = max((index for index, entry in enumerate(history) if entry.role == "assistant"), default=-1)

    def settled(part: ContentPart, entry: ChatMessage, is_new: bool) -> ContentPart:
        if not isinstance(part, Image | UnusableImage):
            return part
        if no_vision_reason:
            return _PLACEHOLDER
        if isinstance(image := _for_an_engine(part), Image) or (takes_urls and image.url):
            return image
        # Only a user's new image is refused. An agent cannot take back an old message or a tool's result, so refusing
        # those would end the conversation for good.
        if is_new and (image.is_elsewhere or entry.role != "tool"):
            raise RequestError(f"an image cannot be used: {image.reason}")
        notes.append(Diagnostic("history", f"left out an image: {image.reason}"))
        return f"[image not shown: {image.reason}]"

    return [
        replace(entry, content=tuple(settled(part, entry, index > last_answer) for part in entry.content))
        for index, entry in enumerate(history)
    ]


def _for_an_engine(image: Image | UnusableImage) -> Image | UnusableImage:
    if isinstance(image, Image) and len(image.data) > MAX_IMAGE_BYTES:
        return UnusableImage(f"it is larger than the limit of {MAX_IMAGE_BYTES >> 20} MiB")
    return _as_png(image) if isinstance(image, Image) and image.media_type == "image/webp" else image


@cached(
    LRUCache(32 << 20, getsizeof=lambda image: 1000 + len(getattr(image, "data", b""))),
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
