"""From raw tables to what models take.

Each transformer is a module of pure functions, ``fit`` and ``transform``. Fits honour weights, and
leave missing cells out.
"""

from jaxml.preprocessing import impute, intervals, one_hot, polynomial, scale, tfidf
from jaxml.preprocessing._table import TableEncoder

__all__ = ["TableEncoder", "impute", "intervals", "one_hot", "polynomial", "scale", "tfidf"]
