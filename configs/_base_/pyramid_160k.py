# A training from scratch, for GPUs. It has not been tuned.
_base_ = ['./runtime_seg.py']

optim_wrapper = dict(optimizer=dict(lr=1e-3))
# The warm-up and the decay multiply. The decay sets no `end`, so that it
# follows max_iters.
param_scheduler = [
    dict(type='LinearLR', start_factor=1e-3, end=1500, by_epoch=False),
    dict(type='PolyLR', power=1.0, by_epoch=False),
]
train_cfg = dict(
    type='IterBasedTrainLoop', max_iters=160_000, val_interval=16_000
)
tta_model = dict(type='mmdicattn.SegTTAModel')
default_hooks = dict(checkpoint=dict(interval=4000))
