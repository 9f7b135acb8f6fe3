# Segmenter-T with the linear head in place of the mask decoder.
_base_ = ['./segmenter_dicattn_ade20k.py']

model = dict(
    decode_head=dict(
        _delete_=True,
        type='mmdicattn.FCNHead',
        in_channels=192,
        channels=192,
        num_convs=0,
        concat_input=False,
        dropout_ratio=0.0,
        num_classes=150,
        loss_decode=dict(type='CrossEntropyLoss'),
    )
)
