"""From raw tables to what models take."""

from jaxml.preprocessing._table import TableEncoder

__all__ = ["TableEncoder"]
