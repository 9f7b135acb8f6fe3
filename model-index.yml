# `make results` writes this from docs/records.jsonl.
Collections:
- Name: Dic-Attn
  Paper:
    Title: Learning Dictionary for Visual Attention
  README: README.md
Models:
- Name: segmenter_sa_camvid
  In Collection: Dic-Attn
  Config: configs/segmenter_sa_camvid.py
  Metadata:
    Parameters: 343403
    Training Data: CamVid (re-encoded copy)
    Batch Size: 8
    Learning Rate: 0.004
    Seeds:
    - 0
    - 1
    - 2
    Training Resources: Intel(R) Xeon(R) Processor @ 2.00GHz, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid
    Metrics:
      mIoU: 31.72
      mPA: 41.13
- Name: segmenter_dicattn_camvid
  In Collection: Dic-Attn
  Config: configs/segmenter_dicattn_camvid.py
  Metadata:
    Parameters: 268527
    Training Data: CamVid (re-encoded copy)
    Batch Size: 8
    Learning Rate: 0.004
    Seeds:
    - 0
    - 1
    - 2
    Training Resources: Intel(R) Xeon(R) Processor @ 2.00GHz, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid
    Metrics:
      mIoU: 35.48
      mPA: 44.13
- Name: pct-small_oa_modelnet40
  In Collection: Dic-Attn
  Config: configs/points/pct-small_oa_modelnet40.py
  Metadata:
    Parameters: 244120
    Training Data: ModelNet40 (re-encoded copy)
    Batch Size: 32
    Learning Rate: 0.002
    Seeds:
    - 0
    - 1
    - 2
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: 3D Point Cloud Classification
    Dataset: ModelNet40
    Metrics:
      Top-1: 85.52
      Mean class: 78.6
- Name: pct-small_dicattn_modelnet40
  In Collection: Dic-Attn
  Config: configs/points/pct-small_dicattn_modelnet40.py
  Metadata:
    Parameters: 256412
    Training Data: ModelNet40 (re-encoded copy)
    Batch Size: 32
    Learning Rate: 0.008
    Seeds:
    - 0
    - 1
    - 2
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: 3D Point Cloud Classification
    Dataset: ModelNet40
    Metrics:
      Top-1: 85.63
      Mean class: 78.89
- Name: pyramid_dicattn_camvid
  In Collection: Dic-Attn
  Config: configs/pyramid_dicattn_camvid.py
  Metadata:
    Parameters: 475199
    Training Data: CamVid (re-encoded copy)
    Batch Size: 4
    Learning Rate: 0.003
    Seeds:
    - 0
    - 1
    - 2
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid
    Metrics:
      mIoU: 45.83
      mPA: 59.72
      Training (s): 366.9
      Inference (ms): 20.13
- Name: pyramid_conv_camvid
  In Collection: Dic-Attn
  Config: configs/pyramid_conv_camvid.py
  Metadata:
    Parameters: 479675
    Training Data: CamVid (re-encoded copy)
    Batch Size: 4
    Learning Rate: 0.01
    Seeds:
    - 0
    - 1
    - 2
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid
    Metrics:
      mIoU: 46.07
      mPA: 59.03
      Training (s): 325.63
      Inference (ms): 20.86
- Name: vit_dicattn_camvid
  In Collection: Dic-Attn
  Config: configs/frontier/vit_dicattn_camvid.py
  Metadata:
    Parameters: 293487
    Training Data: CamVid (re-encoded copy)
    Batch Size: 4
    Learning Rate: 0.003
    Seeds:
    - 0
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid
    Metrics:
      mIoU: 39.16
      mPA: 54.1
      Training (s): 289.69
      Inference (ms): 25.95
- Name: segformer-b0_camvid
  In Collection: Dic-Attn
  Config: configs/frontier/segformer-b0_camvid.py
  Metadata:
    Parameters: 3717995
    Training Data: CamVid (re-encoded copy)
    Batch Size: 4
    Learning Rate: 0.003
    Seeds:
    - 0
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid
    Metrics:
      mIoU: 37.12
      mPA: 49.43
      Training (s): 488.01
      Inference (ms): 82.13
- Name: segnext-t_camvid
  In Collection: Dic-Attn
  Config: configs/frontier/segnext-t_camvid.py
  Metadata:
    Parameters: 4227691
    Training Data: CamVid (re-encoded copy)
    Batch Size: 4
    Learning Rate: 0.003
    Seeds:
    - 0
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid
    Metrics:
      mIoU: 37.7
      mPA: 49.96
      Training (s): 627.94
      Inference (ms): 104.66
- Name: cgnet_camvid
  In Collection: Dic-Attn
  Config: configs/frontier/cgnet_camvid.py
  Metadata:
    Parameters: 494269
    Training Data: CamVid (re-encoded copy)
    Batch Size: 4
    Learning Rate: 0.01
    Seeds:
    - 0
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid
    Metrics:
      mIoU: 39.52
      mPA: 51.81
      Training (s): 433.48
      Inference (ms): 48.61
- Name: pyramid_dicattn_dubai
  In Collection: Dic-Attn
  Config: configs/pyramid_dicattn_dubai.py
  Metadata:
    Parameters: 475001
    Training Data: Dubai (re-encoded copy)
    Batch Size: 4
    Learning Rate: 0.003
    Seeds:
    - 0
    - 1
    - 2
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: Dubai
    Metrics:
      mIoU: 63.42
      mPA: 78.0
      Training (s): 334.51
      Inference (ms): 240.4
- Name: pyramid_conv_dubai
  In Collection: Dic-Attn
  Config: configs/pyramid_conv_dubai.py
  Metadata:
    Parameters: 479477
    Training Data: Dubai (re-encoded copy)
    Batch Size: 4
    Learning Rate: 0.01
    Seeds:
    - 0
    - 1
    - 2
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: Dubai
    Metrics:
      mIoU: 63.03
      mPA: 77.27
      Training (s): 309.14
      Inference (ms): 225.26
- Name: vit_dicattn_dubai
  In Collection: Dic-Attn
  Config: configs/frontier/vit_dicattn_dubai.py
  Metadata:
    Parameters: 292905
    Training Data: Dubai (re-encoded copy)
    Batch Size: 4
    Learning Rate: 0.003
    Seeds:
    - 0
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: Dubai
    Metrics:
      mIoU: 61.53
      mPA: 75.55
      Training (s): 260.37
      Inference (ms): 210.19
- Name: segformer-b0_dubai
  In Collection: Dic-Attn
  Config: configs/frontier/segformer-b0_dubai.py
  Metadata:
    Parameters: 3716453
    Training Data: Dubai (re-encoded copy)
    Batch Size: 4
    Learning Rate: 0.003
    Seeds:
    - 0
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: Dubai
    Metrics:
      mIoU: 58.79
      mPA: 73.48
      Training (s): 491.69
      Inference (ms): 935.52
- Name: segnext-t_dubai
  In Collection: Dic-Attn
  Config: configs/frontier/segnext-t_dubai.py
  Metadata:
    Parameters: 4226149
    Training Data: Dubai (re-encoded copy)
    Batch Size: 4
    Learning Rate: 0.003
    Seeds:
    - 0
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: Dubai
    Metrics:
      mIoU: 58.11
      mPA: 73.51
      Training (s): 518.13
      Inference (ms): 934.13
- Name: cgnet_dubai
  In Collection: Dic-Attn
  Config: configs/frontier/cgnet_dubai.py
  Metadata:
    Parameters: 492727
    Training Data: Dubai (re-encoded copy)
    Batch Size: 4
    Learning Rate: 0.01
    Seeds:
    - 0
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: Dubai
    Metrics:
      mIoU: 55.7
      mPA: 70.78
      Training (s): 317.83
      Inference (ms): 579.3
- Name: pyramid-full_dicattn_camvid
  In Collection: Dic-Attn
  Config: configs/pyramid-full_dicattn_camvid.py
  Metadata:
    Parameters: 475199
    Training Data: CamVid (re-encoded copy)
    Batch Size: 4
    Learning Rate: 0.003
    Seeds:
    - 0
    Training Resources: AMD EPYC, 1 thread
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid
    Metrics:
      mIoU: 56.31
      mPA: 72.84
      Training (s): 4223.6
      Inference (ms): 37.28
