"""The tables of docs/dissertation.md. Takes the published table as a CSV file: policy, then clusterings."""

import sys

import numpy as np
import pandas as pd

from replay.decide.statistics import difference
from replay.experiment.pipeline import run_pipeline
from replay.report.findings import Findings
from replay.settings import resolve
from replay.simulate.outcome import Outcome

from .common import ROOT, print_table, real_data

NOT_LEARNING = ("random", "epsilon-greedy:1")
CLAIMS = {  # each side is a pattern of clustering names
    "Two levels beat flat": ("(?!none).*", "none"),
    "LDA beats category": ("lda:.*", "category"),
    "Category beats k-means": ("category", "kmeans:.*"),
    "LDA gets worse with more clusters (5, 10 against 50, 100)": ("lda:(5|10)", "lda:(50|100)"),
    "k-means gets better with more clusters (50, 100 against 5, 10)": ("kmeans:(50|100)", "kmeans:(5|10)"),
}


def run(**settings: object) -> Findings:
    films = real_data("ml-1m")
    return run_pipeline(
        resolve(
            {
                "data": films,
                "text": films / "synopses.csv",
                "experiment": ROOT / "scripts/dissertation.toml",
                **settings,
            }
        )
    )


def average(findings: Findings, clusters: str) -> Outcome:
    """The learning policies on these clusterings, as if they were one cell."""
    table = findings.table
    chosen = [
        findings.outcomes[row]
        for row in table.index[table["clusters"].str.fullmatch(clusters) & ~table["policy"].isin(NOT_LEARNING)]
    ]
    return Outcome(
        np.mean([outcome.curves for outcome in chosen], axis=0),
        np.mean([outcome.scores for outcome in chosen], axis=0),
        np.sum([outcome.picks for outcome in chosen], axis=0),
        {"optimism": np.mean([outcome.measures["optimism"] for outcome in chosen], axis=0)},
    )


def judge_claim(findings: Findings, better: str, worse: str) -> str:
    other = average(findings, worse)
    gap, level = difference(findings.protocol, average(findings, better), other, len(CLAIMS) + 1), other.scores.mean()
    ctr = grid(findings).drop(list(NOT_LEARNING))
    agreeing = ctr.filter(regex=f"^{better}$").mean(axis=1) > ctr.filter(regex=f"^{worse}$").mean(axis=1)
    word = "holds" if gap.low > 0 else "reversed" if gap.high < 0 else "unclear"
    interval = f"{gap.low / level:+.0%} to {gap.high / level:+.0%}"
    return f"**{word}**: {gap.value / level:+.0%} ({interval}); {agreeing.sum()} of {len(agreeing)}"


def grid(findings: Findings) -> pd.DataFrame:
    return findings.table.pivot(index="policy", columns="clusters", values="relative_ctr")


def main() -> None:
    published = pd.read_csv(sys.argv[1], index_col=0)
    runs = [run(rounds=rounds) for rounds in (10_000, 100_000)]
    ours = grid(runs[0]) / grid(runs[0]).loc["random"]
    print_table(
        ["Policy", *published],
        (
            [f"`{policy}`", *(f"**{ours.at[policy, name]:.2f}** {value:.2f}" for name, value in row.items())]
            for policy, row in published.iterrows()
        ),
    )
    print_table(
        ["Claim", "10,000 rounds", "100,000 rounds"],
        ([claim, *(judge_claim(findings, *sides) for findings in runs)] for claim, sides in CLAIMS.items()),
    )
    for findings in runs:
        print("", *findings.verdict_sentences, sep="\n")
    names = [name for name in published if name.startswith(("none", "category", "lda"))]
    fixed = grid(run(policies=["random", "bayes-ucb/first", "bayes-ucb"], clusters=names))[names]
    print_table(
        ["", *names],
        [
            ["published `bayes-ucb`", *published.loc["bayes-ucb", names].map("{:.2f}".format)],
            *(
                [f"`{policy}`", *(fixed.loc[policy] / fixed.loc["random"]).map("{:.2f}".format)]
                for policy in ("bayes-ucb/first", "bayes-ucb")
            ),
        ],
    )


if __name__ == "__main__":
    main()
