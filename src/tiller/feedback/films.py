"""Films, which are what a person or a judging model sees of a clip."""

import io
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tiller.errors import TillerError, first_line
from tiller.feedback.questions import Film
from tiller.feedback.records import Clip, Video

WIDEST_FRAME, MOST_RECORDED_FRAMES, MOST_CAMERAS = 320, 150, 4
CONTAINERS = "mov,matroska,avi,gif,ogg,mpegts"
"""Not playlists, which could name any other file or address."""
STEPS_A_SECOND = 20


def as_film(frames: Sequence[Image.Image], frames_a_second: float) -> Film:
    """Pack a clip's frames into one JPEG picture."""
    across, content = math.ceil(len(frames) ** 0.5), io.BytesIO()
    tiled(frames, across).save(content, "JPEG", quality=85)
    return Film(content.getvalue(), len(frames), across, frames_a_second)


def tiled(frames: Sequence[Image.Image], across: int) -> Image.Image:
    """Lay frames out in rows of `across`, each padded to the size of the first."""
    width, height = frames[0].size
    sheet = Image.new("RGB", (across * width, math.ceil(len(frames) / across) * height))
    for at, frame in enumerate(frames):
        sheet.paste(ImageOps.pad(frame, (width, height)), (at % across * width, at // across * height))
    return sheet


def frames_of(film: Film, count: int) -> list[Image.Image]:
    """Cut up to `count` frames out of a film, evenly spaced from the first to the last."""
    sheet = Image.open(io.BytesIO(film.sheet))
    width, height = sheet.width // film.across, sheet.height // math.ceil(film.frames / film.across)
    places = (divmod(at, film.across) for at in np.unique(np.linspace(0, film.frames - 1, count).round().astype(int)))
    return [sheet.crop((x * width, y * height, (x + 1) * width, (y + 1) * height)) for y, x in places]


def require_videos(clip: Clip) -> None:
    """Refuse a clip that names a video file which does not exist."""
    for video in clip.videos[:MOST_CAMERAS]:
        if not Path(video.path).is_file():
            raise TillerError(f"a clip names the video {video.path}, and there is no such file")


def recorded_film(clip: Clip) -> Film | None:
    """Make a film from a clip's videos, side by side, or else from its observations if those are pictures.

    Returns:
        None if the clip has neither.
    """
    stride = math.ceil(clip.length / MOST_RECORDED_FRAMES)
    steps = [*range(0, clip.length, stride), clip.length]
    if clip.videos:
        cameras = [_watched(each, [step / clip.length for step in steps]) for each in clip.videos[:MOST_CAMERAS]]
        frames = [tiled(views, min(len(views), 2)) for views in zip(*(own for own, _ in cameras), strict=True)]
        film = as_film(frames, clip.length / stride / cameras[0][1])
    elif clip.observations.dtype == np.uint8 and clip.observations.shape[3:] == (3,):
        size, pictures = (WIDEST_FRAME, WIDEST_FRAME), map(Image.fromarray, clip.observations[steps])
        film = as_film(
            [ImageOps.contain(each, size, Image.Resampling.NEAREST) for each in pictures], STEPS_A_SECOND / stride
        )
    else:
        return None
    return replace(film, stride=stride)


def _watched(video: Video, shares: Sequence[float]) -> tuple[list[Image.Image], float]:
    """Return the frames that are on show at these shares of a video's length, and that length in seconds."""
    try:
        import av
    except ImportError:
        raise TillerError("playing a clip's video needs: pip install av") from None
    try:
        with (
            Path(video.path).open("rb") as file,
            av.open(file, "r", options={"format_whitelist": CONTAINERS}) as opened,
        ):
            stream = opened.streams.video[0]
            period, first = 1 / float(stream.guessed_rate or 30), (opened.start_time or 0) / av.time_base
            last = (opened.duration or 0) / av.time_base - period
            if opened.duration and (video.end or video.start) > last + 2 * period:
                raise TillerError(f"{video.path} ends after {last:.1f} s, and a clip goes on beyond that")
            start, end = video.start + np.array(video.share) * (
                (last if video.end is None else video.end) - video.start
            )
            times, frames = first + start + np.array(shares) * (end - start), list[Image.Image]()
            opened.seek(int((first + start) * av.time_base))
            frame = None
            for frame in opened.decode(stream):
                while len(frames) < len(times) and times[len(frames)] < frame.time + period / 2:
                    frames.append(_shrunk(frame.to_image()))  # type: ignore[no-untyped-call]
                if len(frames) == len(times):
                    break
            if frame is None:
                raise TillerError(f"{video.path} has no picture at {start:.1f} s")
            frames += [_shrunk(frame.to_image())] * (len(times) - len(frames))  # type: ignore[no-untyped-call]
            return frames, max(float(end - start), period)
    except (OSError, IndexError, TypeError, av.FFmpegError) as error:
        raise TillerError(f"cannot play {video.path}: {first_line(error)}") from None


def _shrunk(frame: Image.Image) -> Image.Image:
    return ImageOps.contain(frame, (WIDEST_FRAME, WIDEST_FRAME), Image.Resampling.BILINEAR)
