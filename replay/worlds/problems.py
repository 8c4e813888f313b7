"""Lists the arms' click rates in Bernoulli bandit problems from the literature, by the problem's name."""

PROBLEMS: dict[str, tuple[float, ...]] = {
    # These are from Auer, Cesa-Bianchi and Fischer (2002), section 4, and are numbered as their distributions are.
    "auer-1": (0.9, 0.6),
    "auer-2": (0.9, 0.8),
    "auer-3": (0.55, 0.45),
    "auer-11": (0.9, *[0.6] * 9),
    "auer-12": (0.9, *[0.8] * 3, *[0.7] * 3, *[0.6] * 3),
    "auer-13": (0.9, *[0.8] * 9),
    "auer-14": (0.55, *[0.45] * 9),
    # These are from Chapelle and Li (2011), figure 1, and are named by the number of arms and the best arm's lead.
    **{f"chapelle-li-{arms}-{gap}": (0.5, *[0.5 - gap] * (arms - 1)) for arms in (10, 100) for gap in (0.1, 0.02)},
}
