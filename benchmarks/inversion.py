"""The default inversion against the paper's recipe, on real images and on as many of the generator's own."""

import torch

import gandensity as gd
from benchmarks.cases import load_cases, parser_for, print_table, save, timed
from gandensity.scoring.summary import Mean

# A sample counts as recovered if its pixels' root-mean-square error is under this, about 2.5 grey levels.
RECOVERED = 0.01


def main(argv: list[str] | None = None) -> None:
    parser = parser_for(__doc__, "inversion")
    parser.add_argument("--distance", default="l2")
    parser.add_argument("--paper-steps", type=int, help="shorten the baseline, to try the benchmark out")
    arguments = parser.parse_args(argv)
    rows, records = [], []
    for case in load_cases(arguments):
        count = len(case.images)
        with torch.no_grad():
            own = case.generator(case.generator.sample_latents(count, seed=1), case.label).cpu()
        problem = (case.generator, torch.cat([case.images, own]), case.label)
        fast, before = timed(gd.invert, *problem, distance=arguments.distance)
        paper, seconds = timed(
            gd.invert, *problem, distance=arguments.distance, method="paper", steps=arguments.paper_steps
        )
        after = timed(gd.invert, *problem, distance=arguments.distance)[1]
        errors = [(result.images[count:] - own).square().mean((1, 2, 3)).sqrt() for result in (paper, fast)]
        rows.append(
            [
                case.name,
                f"{Mean.of(paper.distance[:count]):.3f}",
                f"{Mean.of((fast.distance - paper.distance)[:count]):+.3f}",
                *(f"{int((error < RECOVERED).sum())} of {count}" for error in errors),
                f"{2 * seconds / (before + after):.1f}x",
            ]
        )
        distances = {"paper": paper.distance.tolist(), "fast": fast.distance.tolist()}
        records.append(
            {"name": case.name, "distances": distances, "seconds": {"paper": seconds, "fast": [before, after]}}
        )
        save(arguments, records)
    print_table(["Model", "Paper's error", "Default less paper", "Paper recovers", "Default recovers", "Ratio"], rows)


if __name__ == "__main__":
    main()
