# The smallest pyramid, for under ten minutes of one CPU core.
_base_ = [
    './_base_/models/pyramid-xs.py',
    './_base_/datasets/dubai.py',
    './_base_/frontier.py',
]

model = _base_.model_for_data
train_cfg = dict(max_iters=2800)
