# All of Eq. 2: dictionaries fitted to the data, and the incoherence penalty.
_base_ = ['./segmenter_dicattn_camvid.py']

# Fitted atoms are more alike than random ones, so the coder needs more steps.
model = dict(backbone=dict(attn_cfg=dict(steps=8)))
custom_hooks = [
    dict(type='mmdicattn.DictionaryFitHook'),
    dict(type='mmdicattn.IncoherenceHook', weight=1e-4),
]
