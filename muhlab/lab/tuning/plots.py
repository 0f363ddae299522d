"""Pictures of a search and of a sweep."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np

from muhlab.lab.showing.plots import BLUE, GREY, PURPLE, SKY, tidy
from muhlab.lab.tuning.tune import Result
from muhlab.policy import Policy


def progress(result: Result, start: Policy) -> None:
    timed = {trial.policy: trial.microseconds for trial in result.trials if trial.microseconds}
    times, numbers = np.array(list(timed.values())), np.arange(1, len(timed) + 1)
    top = 2.2 * times.min()
    figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
    axes.scatter(numbers[times <= top], times[times <= top], 12, SKY, label="a trial")
    axes.scatter(numbers[times > top], times[times > top].clip(max=top), 14, GREY, marker="^", label="off the scale")
    axes.step(numbers, np.minimum.accumulate(times), where="post", color=PURPLE, linewidth=2, label="best so far")
    if start in timed:
        axes.axhline(timed[start], color=BLUE, linestyle="--", label="muh's policy")
    axes.set(xlabel="trials", ylabel="median time, µs")
    axes.set_title(f"The search on {result.device}", parse_math=False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    tidy(axes)
    plt.show()


def fields(times: Mapping[Policy, float], bests: Mapping[str, Mapping[object, float]], title: str) -> None:
    """A panel for each field: every policy's time under each of its values, and the best of them."""
    widths = [len(best) + 1 for best in bests.values()]
    figure, grid = plt.subplots(1, len(bests), figsize=(9, 4.4), sharey=True, width_ratios=widths, layout="constrained")
    for axes, (name, best) in zip(grid, bests.items(), strict=True):
        places = np.array([list(best).index(getattr(policy, name)) for policy in times])
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(places))
        axes.scatter(places + jitter, list(times.values()), 3, SKY, alpha=0.6, label="a policy")
        axes.plot(list(best.values()), "D", color=PURPLE, markersize=5, label="the best with this value")
        axes.set_xticks(range(len(best)), map(str, best), rotation=40, ha="right", fontsize=8)
        axes.set_title(name.replace("_", " "), fontsize=9)
        tidy(axes)
    grid[0].set_yscale("log")
    ticks = [tick for tick in (100, 200, 300, 400, 600, 1000, 2000) if min(times.values()) < tick < max(times.values())]
    grid[0].set_yticks(ticks, map(str, ticks))
    grid[0].set_yticks([], minor=True)
    grid[0].set_ylabel("median time, µs")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(title, parse_math=False)
    plt.show()
