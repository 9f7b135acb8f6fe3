_base_ = ['./runtime.py']

default_scope = 'mmseg'
custom_imports = dict(imports=['mmdicattn.seg'])

val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
# collect_device='gpu' gathers results through the process group, on CPUs too,
# so the nodes need no shared disk.
val_evaluator = dict(
    type='mmdicattn.IoUMetric',
    iou_metrics=['mIoU'],
    score_absent=True,  # As in mmseg, so that published scores compare.
    collect_device='gpu',
)
test_evaluator = val_evaluator
tta_model = dict(type='mmdicattn.SegTTAModel')

default_hooks = dict(
    logger=dict(type='LoggerHook', interval=50, log_metric_by_epoch=False),
    checkpoint=dict(
        type='CheckpointHook',
        by_epoch=False,
        max_keep_ckpts=3,
        greater_keys=['mIoU', 'mPA', 'Acc', 'mDice', 'mFscore'],
    ),
    visualization=dict(type='SegVisualizationHook', interval=1),
    mean_pixel_accuracy=dict(type='mmdicattn.MeanPixelAccuracyHook'),
)
log_processor = dict(by_epoch=False)
visualizer = dict(
    type='SegLocalVisualizer',
    name='visualizer',
    vis_backends=[dict(type='LocalVisBackend')],
)
