"""The bound against wall-clock time and evaluations, for both methods in one run.

The baseline is method="paper" on the model as given, in batches of 64. Every timing is of one whole call, set-up
included. The default method runs at each budget both before and after the baseline, since a machine's speed drifts.
"""

import statistics
import sys
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

import gandensity as gd
from benchmarks.cases import Case, load_cases, parser_for, print_table, save, timed
from gandensity.scoring.summary import Mean

Record = dict[str, Any]


def run_once(case: Case, **settings: Any) -> Record:
    result, seconds = timed(gd.log_likelihood, case.generator, case.images, case.label, noise=case.noise, **settings)
    print(f"{case.name} {settings}: {Mean.of(result.log_likelihood):.1f} in {seconds:.2f} s", file=sys.stderr)
    evaluations = result.evaluations.mean().item() + result.setup_evaluations / len(case.images)
    return {"bounds": result.log_likelihood.tolist(), "seconds": seconds, "evaluations": evaluations}


def measure(case: Case, budgets: list[int], seeds: int, paper_steps: int | None) -> Record:
    runs: dict[int, list[Record]] = {budget: [] for budget in budgets}
    for seed in range(seeds):
        for budget in budgets:
            runs[budget].append(run_once(case, budget=budget, seed=seed))
        if seed == (seeds - 1) // 2:
            paper = run_once(case, method="paper", steps=paper_steps, batch_size=64)
    reference = None if case.reference is None else case.reference.tolist()
    fast = [{"budget": budget, "runs": runs[budget]} for budget in budgets]
    return {"name": case.name, "paper": paper, "reference": reference, "fast": fast}


def gain(rung: Record, baseline: list[float]) -> Mean:
    """The mean over seeds, against the baseline image by image."""
    return Mean.of(torch.tensor([run["bounds"] for run in rung["runs"]]).mean(0) - torch.tensor(baseline))


def average(rung: Record, key: str) -> float:
    return statistics.mean(run[key] for run in rung["runs"])


def first_to_match(record: Record) -> Record | None:
    """The least budget from which on every mean bound is at least the protocol's. Nothing is interpolated.

    Where there are two runs of the protocol, ours and the reference, the higher must be matched.
    """
    baseline = max(filter(None, (record["paper"]["bounds"], record["reference"])), key=sum)
    matched = None
    for rung in reversed(record["fast"]):
        if gain(rung, baseline).value < 0:
            break
        matched = rung
    return matched


def summarise(records: list[Record]) -> None:
    rows, ratios = [], []
    for record in records:
        paper, rung = record["paper"], first_to_match(record)
        bounds = torch.tensor(paper["bounds"])
        agreement = "" if record["reference"] is None else f"{Mean.of(bounds - torch.tensor(record['reference'])):+.1f}"
        row = [record["name"], str(len(bounds)), f"{Mean.of(bounds):.0f}", agreement, f"{paper['seconds']:.0f}"]
        if rung is None:
            rows.append([*row, "not reached", "", ""])
            continue
        ratios.append(paper["seconds"] / average(rung, "seconds"))
        rows.append([*row, str(rung["budget"]), f"{average(rung, 'seconds'):.2f}", f"{ratios[-1]:.0f}x"])
    headings = [
        "Model",
        "Images",
        "Paper's bound",
        "Less reference",
        "Paper, s",
        "Budget to match",
        "Default, s",
        "Ratio",
    ]
    print_table(headings, rows)
    if len(ratios) == len(records):
        print(f"Geometric mean of the ratios: {statistics.geometric_mean(ratios):.0f}x\n")
    print_table(
        ["Gain in nats at budget", *(str(rung["budget"]) for rung in records[0]["fast"])],
        [[r["name"], *(f"{gain(rung, r['paper']['bounds']):+.0f}" for rung in r["fast"])] for r in records],
    )


def plot(records: list[Record], path: Path) -> None:
    figure = Figure(figsize=(max(2.4 * len(records), 5), 5.2), layout="constrained")
    axes = figure.subplots(2, len(records), squeeze=False, sharey="col")
    for column, record in zip(axes.T, records, strict=True):
        values, errors = zip(*(gain(rung, record["paper"]["bounds"]) for rung in record["fast"]), strict=True)
        for panel, key, label in zip(
            column, ("seconds", "evaluations"), ("seconds", "evaluations per image"), strict=True
        ):
            panel.axhline(0, color="0.7", linewidth=0.8)
            costs = [average(rung, key) for rung in record["fast"]]
            panel.errorbar(costs, values, errors, marker="o", markersize=3, elinewidth=0.7, label="default method")
            panel.plot(record["paper"][key], 0, "s", color="C3", label="paper's protocol")
            panel.set(xscale="log", xlabel=label)
            panel.spines[["top", "right"]].set_visible(False)
        column[0].set_title(record["name"], fontsize="medium")
    figure.supylabel("mean bound less the protocol's, nats (± s.e.)", fontsize="medium")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


def main(argv: list[str] | None = None) -> None:
    parser = parser_for(__doc__, "speed")
    parser.add_argument("--budgets", type=int, nargs="+", default=[200, 300, 400, 500, 650, 800, 1200, 2000, 2500])
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--paper-steps", type=int, help="shorten the baseline, to try the benchmark out")
    arguments = parser.parse_args(argv)
    records = []
    for case in load_cases(arguments):
        records.append(measure(case, sorted(arguments.budgets), arguments.seeds, arguments.paper_steps))
        save(arguments, records)
    summarise(records)
    plot(records, arguments.out.with_suffix(".png"))


if __name__ == "__main__":
    main()
