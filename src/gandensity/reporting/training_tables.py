"""A training summary as columns of text, for the page and the terminal alike."""

from gandensity.reporting.training_summary import MEASURE_NAMES, RULE_NAMES, SERIES_NAMES, TrainingSummary
from gandensity.scoring.summary import Mean

Columns = dict[str, list[str]]


def checkpoint_table(summary: TrainingSummary) -> Columns:
    rows = summary.checkpoints
    columns = {
        "Step": [str(row.step) for row in rows],
        "Difference": [f"{Mean(row.legan.difference, row.legan.difference_error):.3f}" for row in rows],
        "Log ratio": [f"{Mean(row.legan.log_ratio, row.legan.log_ratio_error):.2f}" for row in rows],
        "Wasserstein": [f"{row.wasserstein:.3f}" for row in rows],
    }
    if summary.held_out:
        columns["Held-out log p(x) ≥"] = [_nats(row.held_out) for row in rows]
        columns["Loose"] = ["" if row.loose is None else str(row.loose) for row in rows]
    return columns


def correlation_table(summary: TrainingSummary) -> Columns:
    keys = list(summary.correlations["ratio"])
    by_measure = {
        name: [str(summary.correlations[key][other]) for other in keys] for key, name in MEASURE_NAMES.items()
    }
    return {"Rank correlation with": [SERIES_NAMES[key] for key in keys], **by_measure}


def pick_table(summary: TrainingSummary) -> Columns:
    columns = {
        "Rule": [RULE_NAMES[rule] for rule in summary.picks],
        "Picks step": list(map(str, summary.picks.values())),
    }
    if summary.held_out:
        columns["Nats against the best"] = [
            _nats(summary.at(step).held_out_less_best) for step in summary.picks.values()
        ]
    return columns


def verdict(summary: TrainingSummary) -> str:
    """Whether the cheap measure can pick a checkpoint, in a sentence."""
    if not summary.held_out:
        return "LeGAN's measures have not been checked against held-out likelihood. Add --held-out IMAGES to do so."
    correlation = summary.correlations["ratio"]["held_out"]
    if correlation.low > 0:
        finding = "In this run the likelihood ratio rises with held-out likelihood"
    elif correlation.high < 0:
        finding = "In this run the likelihood ratio moves against held-out likelihood"
    else:
        finding = "This run does not show that the likelihood ratio follows held-out likelihood"
    pick = summary.at(summary.picks["ratio"])
    if pick.held_out_less_best is None:
        return f"{finding}. It picks step {pick.step}, which has not been scored."
    if pick.step == summary.picks["held_out"]:
        return f"{finding}. It picks step {pick.step}, which is the best."
    loss = Mean(-pick.held_out_less_best.value, pick.held_out_less_best.standard_error)
    return f"{finding}. It picks step {pick.step}, which is {loss:.0f} nats below step {summary.picks['held_out']}."


def _nats(mean: Mean | None) -> str:
    return "not scored" if mean is None else f"{mean:.0f}"
