"""Making the next chunk's folds on the host, while the device fits this one's."""

from concurrent.futures import Future, ThreadPoolExecutor

from jaxml.experiment._splits import FoldRows, Scheme


class Lookahead:
    """``scheme.rows_of``, which expects to be asked next for as many folds again."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme = scheme
        self._ready: dict[range, Future[FoldRows]] = {}

    def rows_of(self, folds: range) -> FoldRows:
        """These folds."""
        ready = self._ready.get(folds)
        rows = ready.result() if ready else self._scheme.rows_of(folds)
        following = range(folds.stop, min(folds.stop + len(folds), self._scheme.count))
        self._ready = {}
        if following:
            worker = ThreadPoolExecutor(1)
            self._ready[following] = worker.submit(self._scheme.rows_of, following)
            worker.shutdown(wait=False)
        return rows
