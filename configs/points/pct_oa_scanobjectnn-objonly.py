_base_ = ['../_base_/points/pct.py', '../_base_/datasets/scanobjectnn.py']

model = dict(
    head=dict(num_classes=15, loss=dict(label_smooth_val=0.2 * 15 / 14))
)
