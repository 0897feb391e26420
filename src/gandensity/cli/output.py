"""Progress on standard error; tables or one JSON object on standard output."""

import json
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text
from torch import Tensor

from gandensity.data.grids import to_rgb_bytes
from gandensity.inference.noise import Noise

_THUMBNAIL = 18
_FIRST_LOG_SECONDS = 3.0
_LONGEST_LOG_SECONDS = 300.0


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, float], None]]:
    """A bar with the time left. In a log file, plain lines at growing intervals."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _ProgressLog(title)
        return
    columns = (title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "left:", TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class _ProgressLog:
    """Times from the first report, so that loading and checking do not inflate the estimate."""

    def __init__(self, title: str) -> None:
        self._title, self._due = title, _FIRST_LOG_SECONDS
        self._first: tuple[float, float] | None = None

    def __call__(self, done: float, total: float) -> None:
        started, done_then = self._first = self._first or (time.monotonic(), done)
        elapsed = time.monotonic() - started
        if elapsed >= self._due and done_then < done < total:
            self._due = elapsed + min(2 * elapsed, _LONGEST_LOG_SECONDS)
            left = timedelta(seconds=round(elapsed * (total - done) / (done - done_then)))
            print(f"{self._title}: {done / total:.0%}, about {left} left", file=sys.stderr, flush=True)


def print_facts(facts: Mapping[str, object]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in facts.items():
        grid.add_row(name, _plain(value))
    Console(highlight=False).print(grid)


def print_rows(columns: Mapping[str, Sequence[object]]) -> None:
    """One row per image. The first column, its name, gives way if the screen is narrow."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(columns):
        table.add_column(heading, justify="right" if index else "left", no_wrap=index > 0, overflow="fold")
    for row in zip(*columns.values(), strict=True):
        table.add_row(*map(_plain, row))
    Console(highlight=False, width=None if sys.stdout.isatty() else 200).print(table)


def print_thumbnails(images: Tensor) -> None:
    """Two rows of samples in the terminal, two pixels to a character."""
    console = Console()
    across = max(1, min(console.width // (_THUMBNAIL + 1), len(images) // 2))
    chosen = images[torch.linspace(0, len(images) - 1, 2 * across).long()]
    tiles = to_rgb_bytes(torch.nn.functional.interpolate(chosen, (_THUMBNAIL, _THUMBNAIL), mode="area"))
    for row in tiles.split(across):
        console.print()
        for line in range(0, _THUMBNAIL, 2):
            text = Text(no_wrap=True)
            for upper, lower in row[:, line : line + 2].tolist():
                for top, bottom in zip(upper, lower, strict=True):
                    text.append("▀", "rgb({},{},{}) on rgb({},{},{})".format(*top, *bottom))
                text.append(" ")
            console.print(text)


def numbers(values: Tensor, spec: str) -> list[str]:
    return [format(value, spec) for value in values.tolist()]


def noise_text(noise: Noise) -> str:
    return ", ".join([noise.name, *(f"{name} = {value:.4g}" for name, value in vars(noise).items())])


def print_json(result: Any = None, **more: object) -> None:
    """A result's fields under their Python names, except for its images. NaN and infinities become null."""
    own = {field.name: getattr(result, field.name) for field in fields(result)} if result is not None else {}
    own.pop("images", None)
    print(json.dumps(_to_json(more | own), allow_nan=False))


def _to_json(value: Any) -> Any:
    if isinstance(value, Tensor):
        return _to_json(value.tolist())
    if isinstance(value, Noise):
        return {"name": value.name, **vars(value)}
    if isinstance(value, Path):
        return str(value)
    if is_dataclass(value):
        return _to_json(vars(value))
    if hasattr(value, "_asdict"):
        return _to_json(value._asdict())
    if isinstance(value, dict):
        return {key: _to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _plain(value: object) -> Text:
    """A file's name stays text: no markup, and no control codes for the terminal."""
    return Text("".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value)))
