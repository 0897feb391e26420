"""The models and images that a benchmark runs on, read from its command line."""

import argparse
import json
import platform
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

import gandensity as gd

T = TypeVar("T")


@dataclass(frozen=True)
class Case:
    name: str
    generator: gd.Generator
    images: Tensor
    label: int | None
    noise: gd.Gaussian
    reference: Tensor | None  # independent values of the paper's protocol


def parser_for(description: str | None, name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    parser.add_argument(
        "cases", nargs="+", metavar="CASE",
        help="MODEL,IMAGES,SIGMA[,LABEL], or a folder laid out as in docs/benchmarks.md, or FOLDER:NAME",
    )  # fmt: skip
    parser.add_argument("--images", type=int, help="use this many consecutive images, not a folder's listed ones")
    parser.add_argument("--first", type=int, default=0, help="the first of them (default 0)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--out", type=Path, default=Path("benchmark-results", name), help="the stem of the output files"
    )
    return parser


def load_cases(arguments: argparse.Namespace) -> list[Case]:
    def load(name: str, model: str, data: str | Path, sigma: float, label: int | None, listed: dict[str, Any]) -> Case:
        generator = gd.load_generator(model, device=arguments.device)
        images = gd.load_images(data, image_shape=generator.image_shape).images
        if listed and arguments.images is None:
            images, reference = images[listed["images"]], torch.tensor(listed["log_likelihood"])
        else:
            images, reference = images[arguments.first :][: arguments.images or 16], None
        return Case(name, generator, images, label, gd.Gaussian(sigma), reference)

    cases = []
    for text in arguments.cases:
        if "," in text:
            model, data, sigma, *label = text.split(",")
            name = Path(model.rpartition(":")[2]).stem
            cases.append(load(name, model, data, float(sigma), int(label[0]) if label else None, {}))
            continue
        folder, _, only = (text, "", "") if Path(text).is_dir() else text.rpartition(":")
        protocol = json.loads(Path(folder, "models", "paper_protocol.json").read_text())
        for name in [only] if only else protocol:
            entry, data = protocol[name], Path(folder, "data", f"{name.split('_')[0]}_test.npz")
            cases.append(load(name, f"{folder}/models/zoo.py:{name}", data, entry["sigma"], entry["label"], entry))
    return cases


def timed(function: Callable[..., T], *arguments: Any, **keywords: Any) -> tuple[T, float]:
    """The result and the seconds taken. Results are on the CPU, so a GPU's work is done by then."""
    start = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start


def save(arguments: argparse.Namespace, results: object) -> None:
    """Writes the raw results so far, with what they were measured on."""
    on_cuda = arguments.device.startswith("cuda")
    hardware = torch.cuda.get_device_name(arguments.device) if on_cuda else f"{platform.machine()} {arguments.device}"
    record = {"hardware": hardware, "threads": torch.get_num_threads(), "torch": torch.__version__, "results": results}
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    arguments.out.with_suffix(".json").write_text(json.dumps(record))


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)
