"""`hierarchical` against the best textbook cell, on real data and in synthetic worlds."""

from collections.abc import Iterator

import replay
from replay import World

from .common import print_table, real_data

TEXTBOOK = ["epsilon-greedy:0.1", "epsilon-greedy:0.3", "ucb1", "ucb2:0.5", "bayes-ucb", "thompson"]
REPLICATES = 200
# None of these worlds was used to choose the policy's constants.
WORLDS = [
    *(
        World(items=items, ctr=ctr, clusters=min(20, items // 3), seed=202)
        for items in (10, 300, 5_000, 100_000)
        for ctr in (0.002, 0.03, 0.3)
    ),
    World(items=10_000, ctr=0.01, cluster_share=0.9, seed=202),
    World(items=2_000, ctr=0.05, cluster_share=0, seed=202),
]


def compare(name: str, data: object, rounds: int) -> list[str]:
    settings = {"rounds": rounds, "replicates": REPLICATES}
    best = replay.run(data, policies=TEXTBOOK, clusters=["none", "category"], **settings).iloc[0]
    settings["replicates"] *= 3 if rounds <= 10_000 else 1  # ratios between its own cells are noisy
    ours = replay.run(data, policies="hierarchical", clusters=["none", "category", "shuffled:category"], **settings)
    flat, clustered, shuffled = ours.set_index("clusters")["relative_ctr"][["none", "category", "shuffled:category"]]
    return [
        name,
        f"{rounds:,}",
        f"**{clustered:.2f}**",
        f"{best['relative_ctr']:.2f} (`{best['policy']}`, {best['clusters']})",
        *(f"{ratio:.2f}" for ratio in (clustered / best["relative_ctr"], clustered / flat, shuffled / flat)),
    ]


def rows() -> Iterator[list[str]]:
    for rounds in (2_000, 10_000, 100_000):
        yield compare("ml-1m", real_data("ml-1m"), rounds)
    for name in ("ml-100k", "ml-latest-small", "lastfm-2k"):
        yield compare(name, real_data(name), 10_000)
    for world in WORLDS:
        share = "" if world.cluster_share == World().cluster_share else f", cluster share {world.cluster_share:g}"
        yield compare(f"{world.items:,} items, CTR {world.ctr:.1%}{share}", world, 10_000)


if __name__ == "__main__":
    print_table(
        [
            "Data",
            "Rounds",
            "`hierarchical` on category",
            "Best textbook cell",
            "Ratio",
            "Over its flat self",
            "Shuffled over flat",
        ],
        rows(),
    )
