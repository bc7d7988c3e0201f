Models:
- Name: cyclemlp_b2_channel_fc
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_channel_fc.py
  Metadata:
    Results Source: Table 1
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 79.4
- Name: cyclemlp_b2_spatial_fc
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_spatial_fc.py
  Metadata:
    Results Source: Table 1
    Parameters: 44499318
    FLOPs: 4889832960
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 80.9
- Name: cyclemlp_b2_no_width
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_no_width.py
  Metadata:
    Results Source: Table 4
    Parameters: 24457288
    FLOPs: 3571834880
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 80.5
- Name: cyclemlp_b2_no_height
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_no_height.py
  Metadata:
    Results Source: Table 4
    Parameters: 24457288
    FLOPs: 3571834880
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 80.4
- Name: cyclemlp_b2_no_channel
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_no_channel.py
  Metadata:
    Results Source: Table 4
    Parameters: 24462536
    FLOPs: 3571834880
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.3
- Name: cyclemlp_b2_two_width
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_two_width.py
  Metadata:
    Results Source: Table 4
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 80.6
- Name: cyclemlp_b2_two_height
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_two_height.py
  Metadata:
    Results Source: Table 4
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 80.5
- Name: cyclemlp_b2_step3
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_step3.py
  Metadata:
    Results Source: Table 5
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.6
- Name: cyclemlp_b2_step5
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_step5.py
  Metadata:
    Results Source: Table 5
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.6
- Name: cyclemlp_b2_step7
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_step7.py
  Metadata:
    Results Source: Table 5
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.6
- Name: cyclemlp_b2_step9
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_step9.py
  Metadata:
    Results Source: Table 5
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.5
- Name: cyclemlp_b2_dilated
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_dilated.py
  Metadata:
    Results Source: Table 13
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.1
- Name: cyclemlp_b2_random1
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_random1.py
  Metadata:
    Results Source: Table 13
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 80.4
- Name: cyclemlp_b2_random2
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_random2.py
  Metadata:
    Results Source: Table 13
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 80.2
- Name: cyclemlp_b2_random3
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_random3.py
  Metadata:
    Results Source: Table 13
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 80.4
- Name: cyclemlp_b2_conv_100e
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_conv_100e.py
  Metadata:
    Results Source: Table 14
    Parameters: 34273608
    FLOPs: 5089624064
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 75.0
- Name: cyclemlp_b2_step3_100e
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_step3_100e.py
  Metadata:
    Results Source: Table 14
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 76.1
- Name: cyclemlp_b2_step7x2
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_step7x2.py
  Metadata:
    Results Source: Table 15
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.5
- Name: cyclemlp_b2_step7x3
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_step7x3.py
  Metadata:
    Results Source: Table 15
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.4
- Name: cyclemlp_b2_step4x4
  In Collection: CycleMLP
  Config: configs/cls/ablations/cyclemlp_b2_step4x4.py
  Metadata:
    Results Source: Table 15
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.5
- Name: t2t_vit_c_14
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_c_14.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 21346344
    FLOPs: 4586251776
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 80.8
- Name: t2t_vit_wide
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_wide.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 25000910
    FLOPs: 5229223936
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 77.9
- Name: t2t_vit_resnext
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_resnext.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 21465806
    FLOPs: 4783343104
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.5
- Name: t2t_vit_se
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_se.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 21723854
    FLOPs: 4783601152
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.6
- Name: t2t_vit_dense
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_dense.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 23617750
    FLOPs: 5275982528
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 80.6
- Name: t2t_vit_ghost
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_ghost.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 16173518
    FLOPs: 3797195776
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 79.5
- Name: vit_s16
  In Collection: T2T-ViT
  Config: configs/cls/ablations/vit_s16.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 48754408
    FLOPs: 9888884736
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 78.1
- Name: vit_deep_narrow
  In Collection: T2T-ViT
  Config: configs/cls/ablations/vit_deep_narrow.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 24405352
    FLOPs: 5182884864
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 79.0
- Name: vit_shallow_wide
  In Collection: T2T-ViT
  Config: configs/cls/ablations/vit_shallow_wide.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 48193512
    FLOPs: 9562144768
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 69.9
- Name: vit_dense
  In Collection: T2T-ViT
  Config: configs/cls/ablations/vit_dense.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 38684856
    FLOPs: 8060535936
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 76.8
- Name: vit_se
  In Collection: T2T-ViT
  Config: configs/cls/ablations/vit_se.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 49344232
    FLOPs: 9889474560
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 78.4
- Name: vit_resnext
  In Collection: T2T-ViT
  Config: configs/cls/ablations/vit_resnext.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 48754408
    FLOPs: 9888884736
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 78.0
- Name: vit_ghost
  In Collection: T2T-ViT
  Config: configs/cls/ablations/vit_ghost.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 32248552
    FLOPs: 6635415552
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 73.7
- Name: t2t_vit_14_no_mixup
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_14_no_mixup.py
  Metadata:
    Results Source: appendix, Table 2
    Parameters: 21465806
    FLOPs: 4783343104
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.2
- Name: t2t_vit_14_no_cutmix
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_14_no_cutmix.py
  Metadata:
    Results Source: appendix, Table 2
    Parameters: 21465806
    FLOPs: 4783343104
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 80.6
- Name: t2t_vit_14_no_randaugment
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_14_no_randaugment.py
  Metadata:
    Results Source: appendix, Table 2
    Parameters: 21465806
    FLOPs: 4783343104
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 80.9
- Name: t2t_vit_14_no_erasing
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_14_no_erasing.py
  Metadata:
    Results Source: appendix, Table 2
    Parameters: 21465806
    FLOPs: 4783343104
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.0
- Name: t2t_vit_14_no_smoothing
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_14_no_smoothing.py
  Metadata:
    Results Source: appendix, Table 2
    Parameters: 21465806
    FLOPs: 4783343104
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.3
- Name: t2t_vit_14_no_drop_path
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_14_no_drop_path.py
  Metadata:
    Results Source: appendix, Table 2
    Parameters: 21465806
    FLOPs: 4783343104
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.2
- Name: t2t_vit_14_no_ema
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_14_no_ema.py
  Metadata:
    Results Source: appendix, Table 2
    Parameters: 21465806
    FLOPs: 4783343104
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.4
- Name: t2t_vit_14_kernels_10_6_6
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_14_kernels_10_6_6.py
  Metadata:
    Parameters: 22494272
    FLOPs: 5265634816
    Counted At: 224x224
- Name: t2t_vit_14_kernels_7_5_5
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_14_kernels_7_5_5.py
  Metadata:
    Parameters: 22057678
    FLOPs: 5014554112
    Counted At: 224x224
- Name: t2t_vit_14_strides_4_4_1
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_14_strides_4_4_1.py
  Metadata:
    Parameters: 21465806
    FLOPs: 4706272768
    Counted At: 224x224
- Name: t2t_vit_14_strides_4_1_4
  In Collection: T2T-ViT
  Config: configs/cls/ablations/t2t_vit_14_strides_4_1_4.py
  Metadata:
    Parameters: 21465806
    FLOPs: 5091624448
    Counted At: 224x224
