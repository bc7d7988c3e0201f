"""What may be built from the config inside a checkpoint, which anyone could have written.

A registry imports and calls any dotted name, so only the names below pass. Being registered is not enough:
mmpretrain's ``torchvision/*`` transforms evaluate ``dtype``, mmcv evaluates the type of an NMS, and the distilling
detectors run ``teacher_config``. Before adding a name, read that class and its bases in all three libraries: no
argument may be evaluated, imported, opened or fetched, except under the keys that ``trusted`` removes.
"""

from collections.abc import Iterator
from typing import Any

from ..compat.config import dicts_in
from ..errors import InputError, first_few

_REVIEWED = {
    "scopes and backbones": "mmdet mmpretrain mmseg mmcyclemlp.CycleMLP mmcyclemlp.T2TViT CycleMLP",
    "layers": """
        BN GN LN SyncBN ReLU PReLU GELU Conv2d ConvWS DCN DCNv2 carafe deconv TruncNormal
        RoIAlign RoIPool SimpleRoIAlign DeformRoIPoolPack ModulatedDeformRoIPoolPack nms soft_nms
    """,
    "classifiers": "ImageClassifier GlobalAveragePooling LinearClsHead LabelSmoothLoss CutMix Mixup",
    "detectors": """
        ATSS AutoAssign CascadeRCNN CenterNet CondInst ConditionalDETR DABDETR DDOD DDQDETR DETR DINO DeformableDETR
        FCOS FOVEA FSAF FasterRCNN GFL GridRCNN HybridTaskCascade Mask2Former MaskFormer MaskRCNN MaskScoringRCNN
        NASFCOS PAA PointRend QueryInst RepPointsDetector RetinaNet SOLO SOLOv2 SparseRCNN TOOD VFNet YOLACT YOLOF
        DetDataPreprocessor BatchFixedSizePad
    """,
    "necks": "BFP ChannelMapper DilatedEncoder DyHead FPN FPN_CARAFE JPU MultiLevelNeck NASFCOS_FPN NASFPN PAFPN",
    "dense heads": """
        ATSSHead AutoAssignHead CenterNetUpdateHead CondInstBboxHead CondInstMaskHead ConditionalDETRHead DABDETRHead
        DDODHead DDQDETRHead DETRHead DINOHead DeformableDETRHead EmbeddingRPNHead FCOSHead FSAFHead FoveaHead
        FreeAnchorRetinaHead GFLHead Mask2FormerHead MaskFormerFusionHead MaskFormerHead NASFCOSHead PAAHead RPNHead
        RepPointsHead RetinaHead RetinaSepBNHead SOLOHead SOLOV2Head TOODHead VFNetHead YOLACTHead YOLACTProtonet
        YOLOFHead MSDeformAttnPixelDecoder TransformerEncoderPixelDecoder
    """,
    "RoI heads": """
        CascadeRoIHead CoarseMaskHead DIIHead DoubleConvFCBBoxHead DoubleHeadRoIHead DynamicConv DynamicMaskHead
        DynamicRoIHead FCNMaskHead FusedSemanticHead GenericRoIExtractor GridHead GridRoIHead HTCMaskHead
        HybridTaskCascadeRoIHead MaskIoUHead MaskPointHead MaskScoringRoIHead PointRendRoIHead Shared2FCBBoxHead
        Shared4Conv1FCBBoxHead SingleRoIExtractor SparseRoIHead StandardRoIHead
    """,
    "anchors and matching": """
        AnchorGenerator DeltaXYWHBBoxCoder TBLRBBoxCoder ATSSAssigner CenterRegionAssigner HungarianAssigner
        MaxIoUAssigner PointAssigner TaskAlignedAssigner UniformAssigner MaskPseudoSampler PseudoSampler RandomSampler
        BBoxL1Cost ClassificationCost CrossEntropyLossCost DiceCost FocalLossCost IoUCost
        mmcyclemlp.engine.assigner.BestAnchorsAssigner
    """,
    "losses": """
        CrossEntropyLoss DiceLoss DistributionFocalLoss FocalLoss GHMC GHMR GIoULoss GaussianFocalLoss IoULoss L1Loss
        QualityFocalLoss SmoothL1Loss VarifocalLoss
    """,
    "segmenters": """
        CascadeEncoderDecoder EncoderDecoder SegDataPreProcessor ANNHead APCHead ASPPHead CCHead DAHead DMHead DNLHead
        DepthwiseSeparableASPPHead EMAHead EncHead FCNHead FPNHead GCHead ISAHead IterativeDecodeHead KernelUpdateHead
        KernelUpdator NLHead OCRHead PSAHead PSPHead PointHead SegformerHead UPerHead
    """,
    "mmdet's parts in mmseg's MaskFormers": """
        mmdet.ClassificationCost mmdet.CrossEntropyLoss mmdet.CrossEntropyLossCost mmdet.DiceCost mmdet.DiceLoss
        mmdet.FocalLoss mmdet.FocalLossCost mmdet.HungarianAssigner mmdet.MSDeformAttnPixelDecoder
        mmdet.MaskPseudoSampler mmdet.PixelDecoder
    """,
    "pipeline steps": """
        LoadImageFromFile LoadAnnotations Resize ResizeEdge ResizeToMultiple CenterCrop Pad
        PackInputs PackDetInputs PackSegInputs
    """,
}
TRUSTED_NAMES = frozenset(name for names in _REVIEWED.values() for name in names.split())
_NAMING_KEYS = ("type", "_scope_", "default_scope")
# Only training reads these, and they name pickles or servers.
_UNSAFE_KEYS = ("init_cfg", "pretrained", "class_weight", "backend_args", "file_client_args")


def _is_numbers(value: Any) -> bool:
    return all(isinstance(item, int | float) for item in (value if isinstance(value, list | tuple) else [value]))


def _disguised_keys(value: Any) -> Iterator[str]:
    """Keys in (key, value) pairs. A class that hands such a list to ``dict`` would get settings that nobody checked."""
    if isinstance(value, list | tuple | set) and len(value) == 2:
        yield from (f"a pair that sets {key}" for key in value if key in (*_NAMING_KEYS, *_UNSAFE_KEYS))
    if isinstance(value, dict):
        value = [*value, *value.values()]
    for item in value if isinstance(value, list | tuple | set) else ():
        yield from _disguised_keys(item)


def trusted(section: Any, source: str, remedy: str) -> Any:
    """A section of a checkpoint's settings, without the keys that name files, if building it can run no code."""
    names = set()
    for part in dicts_in(section):
        for key in _UNSAFE_KEYS:
            # MaskFormer's heads cannot be built without their class weights, and numbers name no file.
            if not (key == "class_weight" and _is_numbers(part.get(key))):
                part.pop(key, None)
        names |= {str(part[key]) for key in _NAMING_KEYS if key in part}
    if unknown := sorted((names - TRUSTED_NAMES) | set(_disguised_keys(section))):
        raise InputError(
            f"{source}: its config builds {first_few(unknown)}, which is not among the parts known to run no code. "
            f"If you trust it, {remedy}."
        )
    return section
