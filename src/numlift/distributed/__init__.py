"""Row-wise models whose rows are spread over a ``dask.distributed`` cluster."""

from numlift.distributed.model import DistributedModel, rowwise

__all__ = ["DistributedModel", "rowwise"]
