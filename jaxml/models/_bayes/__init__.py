"""What the naive Bayes models share: ``P(c | x)`` is proportional to ``P(c) prod_j P(x_j | c)``.

Each model supplies a ``NaiveBayes``, which scores rows, and a ``Recipe``, which counts them.
"""
