# The training that every model of `reproduce frontier` gets, on one CPU core.
_base_ = ['./runtime_seg.py']

optim_wrapper = dict(optimizer=dict(lr=3e-3, fused=True))
# The warm-up and the decay multiply. The decay sets no `end`, so that it
# follows max_iters.
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, end=100, by_epoch=False),
    dict(type='PolyLR', power=1.0, by_epoch=False),
]
train_cfg = dict(type='IterBasedTrainLoop', max_iters=800, val_interval=1000)
default_hooks = dict(
    checkpoint=dict(interval=400), timing=dict(type='mmdicattn.TimingHook')
)
