"""What recurs when a tree is grown again on other halves of the rows."""

from collections import Counter

import pandas as pd

from causalfx.core.trees.partition import Partition
from causalfx.data.chunks import one_blas_thread
from causalfx.results.groups.rules import Rules

SAME_GROUP = 0.8  # of the rows that are in either of two groups, the share that is in both


def recurrences(partition: Partition, rules: Rules, repeats: int) -> pd.DataFrame:
    seen = Counter[tuple[str, str]]()
    rows = partition.search.rows
    sample = partition.study.sample
    paths = partition.tree.leaves()
    own = partition.tree.assign(rows)
    seen.update({("rule", rules(path)): 0 for path in paths})
    for seed in range(sample.seed + 1, sample.seed + 1 + repeats):
        with one_blas_thread():
            tree = partition.regrown(seed)
        cuts = [node.cut for _, node in tree.nodes() if node.cut]
        seen["first split", rules.name(cuts[0].column) if cuts else "none"] += 1
        seen.update(("any split", rules.name(c)) for c in {cut.column for cut in cuts})
        both = pd.crosstab(own, tree.assign(rows)).to_numpy()
        shared = both / (both.sum(0) + both.sum(1)[:, None] - both)
        seen.update(("rule", rules(p)) for p, s in zip(paths, shared.max(1)) if s >= SAME_GROUP)
    kinds = ["first split", "any split", "rule"]
    ordered = sorted(seen.items(), key=lambda item: (kinds.index(item[0][0]), -item[1], item[0][1]))
    return pd.DataFrame(
        [(*key, count / repeats) for key, count in ordered], columns=["kind", "name", "share"]
    )
