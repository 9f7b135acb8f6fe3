# For `mmdicattn demo`, which fills in the data folders and the class names.
_base_ = ['./segmenter_dicattn_camvid.py']

model = dict(
    data_preprocessor=dict(size=(64, 64)),
    backbone=dict(img_size=64, patch_size=4, embed_dims=48, num_layers=3),
    decode_head=dict(in_channels=48, channels=48, num_classes=5),
    test_cfg=dict(_delete_=True, mode='whole'),
)
train_dataloader, val_dataloader, test_dataloader = [
    dict(
        num_workers=0,
        dataset=dict(
            type='BaseSegDataset',
            img_suffix='.png',
            data_prefix=dict(img_path='images', seg_map_path='labels'),
            pipeline=[
                dict(type='LoadImageFromFile'),
                dict(type='LoadAnnotations'),
                dict(type='PackSegInputs'),
            ],
        ),
    )
    for _ in range(3)
]
optim_wrapper = dict(optimizer=dict(lr=8e-3))
train_cfg = dict(max_iters=800)
