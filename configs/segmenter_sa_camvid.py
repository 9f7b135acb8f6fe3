_base_ = ['./segmenter_dicattn_camvid.py']

model = dict(
    backbone=dict(
        attn_cfg=dict(
            _delete_=True, type='mmdicattn.SelfAttention', num_heads=3
        )
    )
)
