"""The gap between the default method's lower and upper bounds, on simulated images."""

import gandensity as gd
from benchmarks.cases import load_cases, parser_for, print_table, save
from gandensity.scoring.summary import Mean


def main(argv: list[str] | None = None) -> None:
    parser = parser_for(__doc__, "certification")
    parser.add_argument("--budget", type=int, default=4000)
    arguments = parser.parse_args(argv)
    rows, gaps = [], {}
    for case in load_cases(arguments):
        count = len(case.images)
        result = gd.certify(
            case.generator, noise=case.noise, num_images=count, labels=case.label, budget=arguments.budget
        )
        rows.append([case.name, str(count), f"{result.median_gap:.2f}", f"{Mean.of(result.gap)}"])
        gaps[case.name] = result.gap.tolist()
        save(arguments, gaps)
    print_table(["Model", "Images", "Median gap", "Mean gap"], rows)


if __name__ == "__main__":
    main()
