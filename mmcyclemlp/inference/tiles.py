"""Cut a large image into overlapping tiles, and join the tiles' predictions.

An object near a seam is found in several tiles: whole in some, and cut off in others. Two finds are one object if their
boxes agree within the part of the image that both tiles see.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as run_lengths

from ..data.detection import shapes
from ..data.labels import Labels

SMALLEST = 32
_OVERLAP = 0.25
_SAME_OBJECT = 0.5  # The overlap of two boxes, as a share of their union.
_EDGE = 0.02  # A box that ends this near a tile's edge, as a share of its side, may be cut off.
_TRUSTED = 0.5  # A find shapes its object's box if it has this share of the best one's score.


class Tile(NamedTuple):
    """A tile's pixels, and those whose class it decides for a segmenter."""

    rows: slice
    columns: slice
    own_rows: slice
    own_columns: slice

    @property
    def box(self) -> np.ndarray:
        return np.array([self.columns.start, self.rows.start, self.columns.stop, self.rows.stop], np.float32)


def _spans(length: int, side: int) -> list[tuple[slice, slice]]:
    side = min(side, length)
    count = 1 + int(np.ceil((length - side) / (side * (1 - _OVERLAP))))
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    seams = [0, *((first + side + second) // 2 for first, second in itertools.pairwise(starts)), length]
    return [
        (slice(start, start + side), slice(*own)) for start, own in zip(starts, itertools.pairwise(seams), strict=True)
    ]


def cover(image_size: Sequence[int], tile_size: Sequence[int]) -> list[Tile]:
    """Tiles of equal size, row by row, that overlap by at least a quarter."""
    spans = itertools.product(*map(_spans, image_size, tile_size))
    return [Tile(rows, columns, own_rows, own_columns) for (rows, own_rows), (columns, own_columns) in spans]


def _join_label_maps(tiles: Sequence[Tile], results: Iterable[Any]) -> np.ndarray:
    whole: Any = None
    for tile, found in zip(tiles, results, strict=True):
        if whole is None:
            whole = np.empty((tiles[-1].rows.stop, tiles[-1].columns.stop), found.label_map.dtype)
        own = whole[tile.own_rows, tile.own_columns]
        top, left = tile.own_rows.start - tile.rows.start, tile.own_columns.start - tile.columns.start
        own[:] = found.label_map[top : top + own.shape[0], left : left + own.shape[1]]
    return whole


def _clipped(boxes: np.ndarray, region: np.ndarray) -> np.ndarray:
    return boxes.clip(np.tile(region[..., :2], 2), np.tile(region[..., 2:], 2))


def _overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    as_sizes = (np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(float) for boxes in (first, second))
    return np.nan_to_num(run_lengths.iou(*as_sizes, [0] * len(second))).reshape(len(first), len(second))


class _Finds:
    """The detections of all tiles, in the image's pixels."""

    def __init__(self, tiles: Sequence[Tile], results: Sequence[Any]) -> None:
        self.tiles, self.regions = tiles, np.stack([tile.box for tile in tiles])
        counts = [len(found.labels) for found in results]
        self.of_tile = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
        self.tile_of = np.repeat(range(len(tiles)), counts)
        self.labels = np.concatenate([found.labels for found in results])
        self.scores = np.concatenate([found.scores for found in results])
        own = self.regions[self.tile_of]
        self.boxes = _clipped(np.concatenate([found.boxes for found in results]) + np.tile(own[:, :2], 2), own)
        self.masks = [mask for found in results for mask in found.masks or ()]
        is_inner_edge = own != np.r_[0, 0, self.regions[-1, 2:]]
        self.is_cut = is_inner_edge & (np.abs(self.boxes - own) <= _EDGE * np.tile(own[:, 2:] - own[:, :2], 2))

    def neighbours(self, tile: int) -> np.ndarray:
        regions, own = self.regions, self.regions[tile]
        return np.flatnonzero((regions[:, :2] < own[2:]).all(1) & (regions[:, 2:] > own[:2]).all(1))

    def pairs(self, first: int, second: int) -> Iterable[tuple[int, int]]:
        """The finds of two tiles that show the same object, each at most once."""
        shared = _clipped(self.regions[first], self.regions[second])
        ours, theirs = self.of_tile[first], self.of_tile[second]
        overlaps = _overlaps(_clipped(self.boxes[ours], shared), _clipped(self.boxes[theirs], shared))
        rows, columns = np.nonzero((overlaps > _SAME_OBJECT) & (self.labels[ours, None] == self.labels[theirs]))
        strength = overlaps[rows, columns] * np.minimum(self.scores[ours[rows]], self.scores[theirs[columns]])
        taken: set[int] = set()
        for match in np.argsort(-strength):
            pair = int(ours[rows[match]]), int(theirs[columns[match]])
            if taken.isdisjoint(pair):
                taken.update(pair)
                yield pair

    def groups(self) -> list[list[int]]:
        """The finds of each object."""
        group_of = [[find] for find in range(len(self.labels))]
        for tile in range(len(self.tiles)):
            for first, second in (
                pair for other in self.neighbours(tile) if other > tile for pair in self.pairs(tile, other)
            ):
                if (group := group_of[first]) is not group_of[second]:
                    group += group_of[second]
                    for find in group:
                        group_of[find] = group
        return [group for find, group in enumerate(group_of) if group[0] == find]

    def is_seen_better(self, find: int) -> bool:
        """Whether another tile has all of a find that is cut off, and what lies beyond the cut."""
        box, is_cut, own = self.boxes[find], self.is_cut[find], self.regions[self.tile_of[find]]
        others = self.regions[self.neighbours(self.tile_of[find])]
        outward = np.array([-1, -1, 1, 1])
        return bool(is_cut.any() and (((others - box) * outward > 0) | ((others == own) & ~is_cut)).all(1).any())

    def best_views(self, group: list[int]) -> list[int]:
        """The best whole find of an object or, if every tile cuts it, all its parts."""
        trusted = [find for find in group if self.scores[find] >= _TRUSTED * self.scores[group].max()]
        whole = [find for find in trusted if not self.is_cut[find].any()]
        return [max(whole, key=self.scores.__getitem__)] if whole else trusted

    def mask(self, views: list[int]) -> Any:
        height, width = self.tiles[-1].rows.stop, self.tiles[-1].columns.stop
        parts = []
        for find in views:
            tile, patch = self.tiles[self.tile_of[find]], run_lengths.decode(self.masks[find]) > 0
            parts.append(shapes.code_patch(patch, tile.rows.start, tile.columns.start, height, width))
        return shapes.joined(parts, width, height)


def _join_detections(tiles: Sequence[Tile], results: Sequence[Labels]) -> Labels:
    finds = _Finds(tiles, results)
    groups = [group for group in finds.groups() if len(group) > 1 or not finds.is_seen_better(group[0])]
    groups.sort(key=lambda group: -finds.scores[group].max())
    views = [finds.best_views(group) for group in groups]
    corners = [[*finds.boxes[parts, :2].min(0), *finds.boxes[parts, 2:].max(0)] for parts in views]
    return Labels(
        results[0].classes,
        labels=finds.labels[[group[0] for group in groups]],
        scores=np.array([finds.scores[group].max() for group in groups], np.float32),
        boxes=np.array(corners, np.float32).reshape(-1, 4),
        masks=[finds.mask(parts) for parts in views] if finds.masks else results[0].masks,
    )


def merge(tiles: Sequence[Tile], results: Iterable[Labels]) -> Labels:
    """The prediction for the whole image. Label maps are taken one at a time."""
    results = iter(results)
    first = next(results)
    if len(tiles) == 1:
        return first
    if first.label_map is None:
        return _join_detections(tiles, [first, *results])
    return Labels(first.classes, label_map=_join_label_maps(tiles, itertools.chain([first], results)))
