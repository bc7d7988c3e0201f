"""The nano recipes' assigner and optimizer."""

import copy

import pytest
import torch
from mmdet.models.task_modules import AnchorGenerator
from mmengine.structures import InstanceData

from mmcyclemlp.engine.assigner import BestAnchorsAssigner
from mmcyclemlp.engine.muon import Muon, orthogonalised

pytestmark = pytest.mark.lane


def assigned(boxes, count=9):
    """The anchors of each box, on a 128-pixel image whose anchors are 32, 64 and 128 pixels."""
    generator = AnchorGenerator(strides=[8, 16, 32], ratios=[1.0], scales=[4])
    anchors = torch.cat(generator.grid_priors([(16, 16), (8, 8), (4, 4)], device="cpu"))
    objects = InstanceData(bboxes=torch.tensor(boxes).float().reshape(-1, 4), labels=torch.arange(len(boxes)) + 5)
    result = BestAnchorsAssigner(count).assign(InstanceData(priors=anchors), objects)
    assert torch.equal(result.labels, torch.where(result.gt_inds > 0, result.gt_inds + 4, -1))
    return [anchors[result.gt_inds == number + 1].tolist() for number in range(len(boxes))]


def centres(anchors):
    return {((x1 + x2) / 2, (y1 + y2) / 2) for x1, y1, x2, y2 in anchors}


def test_an_object_takes_the_anchors_that_fit_it_best():
    assert assigned([[32, 32, 96, 96]], count=1) == [[[32, 32, 96, 96]]]
    assert centres(*assigned([[48, 48, 80, 80]], count=5)) == {(64, 64), (56, 64), (72, 64), (64, 56), (64, 72)}


def test_objects_between_the_anchors_centres_get_the_nearest():
    assert centres(*assigned([[9, 17, 11, 19]])) == {(8, 16)}
    assert centres(*assigned([[125, 125, 128, 128]])) == {(120, 120)}
    assert centres(*assigned([[4, 41, 108, 44]])) == {(56, 40)}


def test_a_thin_object_gets_anchors_along_its_length():
    (found,) = assigned([[4, 38, 108, 42]], count=3)
    assert centres(found) == {(48, 40), (56, 40), (64, 40)}


def test_a_small_object_on_a_large_one_keeps_its_anchor():
    large, small = assigned([[48, 48, 80, 80], [70, 62, 74, 66]], count=5)
    assert centres(small) == {(72, 64)}
    assert centres(large) == {(64, 64), (56, 64), (64, 56), (64, 72)}


def test_no_objects_and_more_than_are_taken_at_once():
    assert assigned([]) == []
    places = [(8 * x, 8 * y) for x in range(1, 13) for y in range(1, 13)]
    found = assigned([[x - 2, y - 2, x + 2, y + 2] for x, y in places])
    assert [centres(anchors) for anchors in found] == [{place} for place in places]


@pytest.mark.parametrize("shape", [(2, 8, 40), (2, 40, 8)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrices = torch.randn(shape) * torch.tensor([1e-4, 100.0])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    values = left.mT @ orthogonalised(matrices) @ right.mT
    diagonal = values.diagonal(dim1=1, dim2=2)
    assert 0.65 < diagonal.min() <= diagonal.max() < 1.25
    torch.testing.assert_close(values, diagonal.diag_embed(), atol=1e-4, rtol=0)
    assert not orthogonalised(torch.zeros(shape)).any()


def step(optimizer, weights, gradients):
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient.reshape(weight.shape).clone()
    optimizer.step()


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon to compare with")
def test_filters_follow_torchs_muon_and_vectors_its_adamw():
    start = [torch.randn(6, 2, 3, 3), torch.randn(6, 2, 3, 3), torch.randn(6)]
    ours, theirs = [w.clone() for w in start], [w.flatten(min(1, w.ndim - 1)).clone() for w in start]
    rates = {"lr": 0.1, "weight_decay": 0.1}
    optimizer = Muon(ours, **rates)
    for_matrices = torch.optim.Muon(theirs[:2], momentum=0.9, adjust_lr_fn="match_rms_adamw", **rates)
    for_vectors = torch.optim.AdamW(theirs[2:], **rates)
    for _ in range(4):
        gradients = [torch.randn_like(weight) for weight in start]
        step(optimizer, ours, gradients)
        step(for_matrices, theirs, gradients)
        for_vectors.step()
    for found, expected in zip(ours[:2], theirs[:2], strict=True):  # torch's multiplies in bfloat16.
        torch.testing.assert_close(found.flatten(1), expected, atol=5e-3, rtol=0)
    torch.testing.assert_close(ours[2], theirs[2])


def test_a_restored_optimizer_takes_the_same_step():
    weights = [torch.randn(4, 6), torch.randn(4)]
    optimizer = Muon(weights, lr=0.1)
    step(optimizer, weights, [torch.randn(4, 6), torch.randn(4)])
    copies = [weight.clone() for weight in weights]
    restored = Muon(copies, lr=0.1)
    restored.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    gradients = [torch.randn(4, 6), torch.randn(4)]
    step(optimizer, weights, gradients)
    step(restored, copies, gradients)
    assert all(map(torch.equal, weights, copies))
