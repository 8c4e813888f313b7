"""`contextual` on top of a recommender: what candidates' scores and histories earn and cost, beside Vowpal Wabbit."""

import time
from collections.abc import Callable, Iterator

import numpy as np
from joblib import Parallel, delayed

from bandits import Bandit, Contextual

from .common import print_table, run_seeded_parts
from .contextual import resident_bytes
from .contextual_rivals import VW_DEFAULTS, import_vowpal_wabbit, lines_of
from .contextual_tasks import standardised
from .reranking_tasks import IREC_TEST_USERS, RankedShop, ReturningUsers, irec, ranked_shop, returning_users

FIRST_ROUNDS = 2_000
RANKERS = {
    "Stale": "stale",
    "Stale, as 3 s + 5": "stale",
    "Stale, as exp(s)": "stale",
    "Fresh": "fresh",
    "Useless": "useless",
}
RESCALINGS: dict[str, Callable] = {"Stale, as 3 s + 5": lambda scores: 3 * scores + 5, "Stale, as exp(s)": np.exp}
# By data set, the rounds from nothing and with half of each history known.
ROUNDS = {"ML-1M": (200_000, 100_000), "Last.fm": (100_000, 40_000), "ml-latest-small": (20_000, 10_000)}


def rerank(shop: RankedShop, seed: int, scores: np.ndarray | None) -> list[int]:
    """Return the place among its candidates of each of `contextual`'s picks, given these `scores` or none."""
    bandit = Bandit(Contextual(), range(len(shop.items)), features=shop.items, seed=seed)
    places = []
    for turn, visitor in enumerate(shop.visitors.to_dict("records")):
        items = shop.candidates[turn].tolist()
        among = items if scores is None else dict(zip(items, scores[turn].tolist(), strict=True))
        decision = bandit.decide(among, visitor=visitor)
        places.append(items.index(decision.item))
        if shop.probabilities[turn, places[-1]] > shop.luck[turn]:
            bandit.click(decision.id, decision.item)
    return places


def vowpal_wabbit(shop: RankedShop, options: str, page: int = 1, history: int = 0) -> tuple[list[int], float]:
    """Return the places of VW's picks and its seconds a request, with the score in standard deviations.

    It learns from one pick, so a longer `page` costs it only a sort. A `history` of so many items joins its visitor.
    """
    import_vowpal_wabbit()
    from vowpalwabbit import LabelType, Workspace

    learner, kind = Workspace(f"--cb_explore_adf -q UA --quiet -b 22 {options}"), LabelType.CONTEXTUAL_BANDIT
    items = [f"{line} item{number} |S score:" for number, line in enumerate(lines_of("A", standardised(shop.items)))]
    chosen = " ".join(f"chose{item}" for item in range(history))
    visitors = [f"shared {line} bias {chosen}" for line in lines_of("U", standardised(shop.visitors))]
    scores = ((shop.scores - shop.scores.mean()) / shop.scores.std()).round(3).tolist()
    draws = np.random.default_rng(0).random(len(visitors))
    places = []
    began = time.perf_counter()
    for turn, visitor in enumerate(visitors):
        lines = [
            f"{items[item]}{score}" for item, score in zip(shop.candidates[turn].tolist(), scores[turn], strict=True)
        ]
        examples = learner.parse([visitor, *lines])
        probabilities = np.array(learner.predict(examples))
        ends = probabilities.cumsum()
        places.append(place := int(ends.searchsorted(draws[turn] * ends[-1])))
        np.argsort(-probabilities)[: page - 1]
        cost = -float(shop.probabilities[turn, place] > shop.luck[turn])
        labelled = learner.example(f"0:{cost}:{probabilities[place]} {lines[place]}", kind)
        learner.learn([*examples[: 1 + place], labelled, *examples[2 + place :]])
        learner.finish_example(examples)
    return places, (time.perf_counter() - began) / len(places)


def with_scores(name: str, seed: int) -> list[float]:
    """Return the CTRs on one shop of the ranker, of `contextual` without and with scores, and of VW's defaults.

    The last two entries are the ranker's and `contextual`'s over the first rounds alone.
    """
    shop = ranked_shop(seed, RANKERS[name])
    places = rerank(shop, seed, RESCALINGS.get(name, np.asarray)(shop.scores))
    top = [0] * len(places)
    others = [np.nan] * 3
    if name not in RESCALINGS:
        others[0] = shop.earned(rerank(shop, seed, None))
        others[1:] = [shop.earned(vowpal_wabbit(shop, options)[0]) for options in VW_DEFAULTS]
    return [
        shop.earned(top),
        *others,
        shop.earned(places),
        *(shop.earned(each[:FIRST_ROUNDS]) for each in (top, places)),
    ]


def scores(seeds: range) -> None:
    def rows() -> Iterator[list[str]]:
        for name in RANKERS:
            *rates, ranker_at_first, at_first = np.mean(
                Parallel(-1)(delayed(with_scores)(name, seed) for seed in seeds), axis=0
            )
            cells = ["" if np.isnan(rate) else f"{rate:.3f}" for rate in rates]
            yield [
                name,
                *cells[:-1],
                f"**{cells[-1]}**",
                f"{rates[-1] / rates[0]:.2f}",
                f"{at_first / ranker_at_first:.2f}",
            ]

    rivals = ["`contextual` without scores", "VW epsilon", "VW SquareCB"]
    over = ["Over the ranker", f"In the first {FIRST_ROUNDS:,} rounds"]
    print_table(["Ranker", "Its CTR", *rivals, "`contextual`", *over], rows())


def serve_users(users: ReturningUsers, seed: int, uses_history: bool) -> int:
    """Return `contextual`'s hits. Without histories, it is warm-started from each item's share of the known ones."""
    items = range(users.chose.shape[1])
    known = users.known if any(users.known) else None
    bandit = Bandit(Contextual(), items, seed=seed, histories=known if uses_history else None)
    if known and not uses_history:
        choosers = np.bincount(np.concatenate(known).astype(int), minlength=len(items))
        bandit.warm_start({item: (len(known), int(choosers[item])) for item in items})
    for user, history, seen in users.requests():
        decision = bandit.decide(exclude=seen, history=history if uses_history else None)
        if users.respond(user, decision.item):
            bandit.click(decision.id, decision.item)
    return users.hits


def with_history(name: str, seed: int, is_half_known: bool) -> list[float]:
    """Return the CTR without histories and with them, or for iRec's benchmark the hits of a user."""
    rates = []
    for uses_history in (False, True):
        users = (
            irec(seed)
            if name == "iRec"
            else returning_users(name, seed, ROUNDS[name][is_half_known], is_half_known / 2)
        )
        rates.append(
            serve_users(users, seed, uses_history) / (IREC_TEST_USERS if name == "iRec" else len(users.arrivals))
        )
    return rates


def histories(seeds: range) -> None:
    def row(name: str, is_half_known: bool) -> list[str]:
        rates = np.array(Parallel(-1)(delayed(with_history)(name, seed, is_half_known) for seed in seeds))
        without, with_them = rates.mean(axis=0)
        start = "Other users' histories" if name == "iRec" else "Half of each history" if is_half_known else "Nothing"
        digits = 1 if name == "iRec" else 3
        return [name, start, f"{without:.{digits}f}", f"**{with_them:.{digits}f}**", f"{with_them / without:.2f}"]

    cases = [(name, is_half_known) for is_half_known in (True, False) for name in ROUNDS] + [("iRec", True)]
    print_table(
        ["Data", "Starts from", "Without `history`", "With it", "Times as much"], (row(*case) for case in cases)
    )


def cost_of_a_page(shop: RankedShop, is_described: bool) -> tuple[float, int]:
    """Return the seconds for a page of 4 and any click, and the process's bytes, with or without scores and history."""
    rng = np.random.default_rng(0)
    pasts = [
        (start + rng.permutation(200)[:50]) % len(shop.items) for start in rng.integers(len(shop.items), size=2_000)
    ]
    bandit = Bandit(Contextual(), range(len(shop.items)), features=shop.items, seed=0)
    seconds = 0.0
    for turn, visitor in enumerate(shop.visitors.to_dict("records")):
        items = shop.candidates[turn].tolist()
        among = {item: {"score": score} for item, score in zip(items, shop.scores[turn].tolist(), strict=True)}
        history = pasts[turn % len(pasts)].tolist() if is_described else None
        began = time.perf_counter()
        decision = bandit.decide_many(4, among if is_described else items, visitor=visitor, history=history)[0]
        if shop.luck[turn] < 0.2:
            bandit.click(decision.id, decision.item)
        seconds += (time.perf_counter() - began) / len(shop.luck)
    return seconds, resident_bytes()


def speed(seeds: range) -> None:
    def row(items: int) -> list[str]:
        shop = ranked_shop(seeds[0], "stale", 20_000, items, 100)
        costs = np.array([[cost_of_a_page(shop, is_described) for is_described in (False, True)] for _ in range(2)])
        plain, described = costs[:, :, 0].min(axis=0)
        theirs = vowpal_wabbit(ranked_shop(seeds[0], "stale", 1_000, items, 100), VW_DEFAULTS[1], 4, 50)[1]
        times = [f"{1e6 * seconds:,.0f}" for seconds in (plain, described, theirs)]
        ratios = f"{described / plain:.1f}", f"{described / theirs:.2f}"
        return [f"{items:,}", *times, *ratios, f"{costs[:, 1, 1].max() / 1e6:.0f}"]

    header = ["Items", "µs, plain", "µs, with scores and a history", "µs, VW", "Over plain", "Over VW", "Process, MB"]
    print_table(header, map(row, (1_000, 10_000, 100_000)))


def main() -> None:
    run_seeded_parts(__doc__, [scores, histories, speed], seed_count=10)


if __name__ == "__main__":
    main()
