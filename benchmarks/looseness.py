"""How well the loose flag predicts what a 20 times longer run gains."""

import torch

import gandensity as gd
from benchmarks.cases import load_cases, parser_for, print_table, save
from gandensity.scoring.summary import Mean

LONGER = 20


def rates(gains: torch.Tensor, loose: torch.Tensor) -> list[str]:
    return [f"{int(loose[group].sum())} of {int(group.sum())}" for group in (gains > 20, gains < 2)]


def main(argv: list[str] | None = None) -> None:
    parser = parser_for(__doc__, "looseness")
    parser.add_argument("--budget", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=2, help="short runs to compare with the one long run")
    arguments = parser.parse_args(argv)
    rows, records = [], []
    for case in load_cases(arguments):
        budgets = [arguments.budget] * arguments.seeds + [LONGER * arguments.budget]
        *short, long = (
            gd.log_likelihood(case.generator, case.images, case.label, noise=case.noise, budget=budget, seed=seed)
            for seed, budget in enumerate(budgets)
        )
        gains = torch.cat([long.log_likelihood - run.log_likelihood for run in short])
        loose = torch.cat([run.loose for run in short])
        over_reference = "" if case.reference is None else f"{Mean.of(long.log_likelihood - case.reference):+.0f}"
        rows.append([case.name, over_reference, *rates(gains, loose)])
        records.append(
            {"name": case.name, "long": long.log_likelihood.tolist(), "gains": gains.tolist(), "loose": loose.tolist()}
        )
        save(arguments, records)
    pooled = (torch.cat([torch.tensor(record[key]) for record in records]) for key in ("gains", "loose"))
    headings = ["Model", "Long run less reference", "Flagged, of gains over 20", "Flagged, of gains under 2"]
    print_table(headings, [*rows, ["all", "", *rates(*pooled)]])


if __name__ == "__main__":
    main()
