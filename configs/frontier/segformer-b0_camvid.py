_base_ = [
    '../_base_/models/segformer-b0.py',
    '../_base_/datasets/camvid-wide.py',
    '../_base_/frontier.py',
]

model = _base_.model_for_data
