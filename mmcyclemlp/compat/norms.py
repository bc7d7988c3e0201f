"""The kinds of BatchNorm in a built model. mmengine turns SyncBN into one of its own, which is private."""

from mmengine.model import revert_sync_batchnorm
from torch import nn

BATCH_NORMS = (nn.BatchNorm2d, nn.SyncBatchNorm, type(revert_sync_batchnorm(nn.SyncBatchNorm(1))))
