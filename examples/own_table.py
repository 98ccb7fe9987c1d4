"""Classify the rows of a CSV file of text, numbers and gaps, by a tree and by naive Bayes."""

import argparse

import numpy as np
import pandas as pd

import jaxml
from jaxml.models import mixed_nb, tree
from jaxml.preprocessing import TableEncoder


def generated_orders():
    rng = np.random.default_rng(0)
    carrier, distance = rng.choice(["post", "van", "bike"], 400), rng.integers(1, 90, 400)
    late = distance + 8 * rng.normal(size=400) > np.where(carrier == "bike", 20, 60)
    return pd.DataFrame(
        {
            "carrier": carrier,
            "km": np.where(rng.random(400) < 0.05, np.nan, distance),
            "arrival": np.where(late, "late", "on time"),
        }
    )


def refuse_doubtful_text(column):
    values = pd.Series(column.dropna().unique(), dtype=str)
    if len(values) > max(20, len(column) / 2):
        raise ValueError(
            f"{column.name} is text, such as {values[0]!r}, that seldom repeats. Remove it or, if "
            "it is meant as numbers, remove any units and give --decimal or --thousands."
        )
    spellings = values.groupby(values.str.normalize("NFKC").str.casefold().str.strip(" ."))
    for _, alike in spellings:
        if len(alike) > 1:
            raise ValueError(f"{column.name} has {alike.tolist()!a}. Spell them alike, or apart.")


def compare(table, target):
    if len(table.columns) < 2:
        raise ValueError("the first line names only one column. Check it, or give --separator.")
    if not isinstance(table.index, pd.RangeIndex):
        raise ValueError("the rows have more cells than the first line has names.")
    if target not in table:
        raise ValueError(f"--target must be one of {list(table)}.")
    table = table.dropna(how="all")
    for _, column in table.select_dtypes(exclude="number").items():
        refuse_doubtful_text(column)
    X, y = table.drop(columns=target), table[target]
    names = TableEncoder.fit(X, y)
    print(f"{len(X)} rows; {target} has {names.n_classes} classes.")
    for column, count in zip(names.columns, names.n_categories, strict=True):
        print(f"  {column}: {f'{count} categories' if count else 'numbers'}")

    grown, naive = jaxml.pipeline(names, tree), jaxml.pipeline(names, mixed_nb)
    trees = jaxml.sweep(grown, X, y, grid={"tree.max_depth": [1, 2, 3, 4, 6]}, metric="accuracy")
    bayes = jaxml.sweep(naive, X, y, grid={}, metric="accuracy")
    print(f"Cross-validated accuracy: tree {trees.best_score:.1%}, Bayes {bayes.best_score:.1%}.")
    print(tree.to_text(trees.fit.params.steps["tree"], names))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", help="UTF-8, with a header; by default, a generated table")
parser.add_argument("--target", help="the column to predict")
parser.add_argument("--separator", default=",")
parser.add_argument("--decimal", default=".")
parser.add_argument("--thousands")
parser.add_argument("--missing", nargs="*", default=["?", "NA"], help="gaps, beside empty cells")
args = parser.parse_args()

try:
    # pandas would by default take words such as "None" for gaps.
    gaps = {"keep_default_na": False, "na_values": ["", *args.missing]}
    dialect = {"sep": args.separator, "decimal": args.decimal, "thousands": args.thousands}
    if args.file:
        compare(pd.read_csv(args.file, skipinitialspace=True, **dialect, **gaps), args.target)
    else:
        compare(generated_orders(), "arrival")
except (OSError, ValueError) as error:
    parser.error(str(error))
