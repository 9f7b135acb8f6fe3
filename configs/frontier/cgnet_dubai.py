_base_ = [
    '../_base_/models/cgnet.py',
    '../_base_/datasets/dubai.py',
    '../_base_/frontier.py',
]

model = _base_.model_for_data
