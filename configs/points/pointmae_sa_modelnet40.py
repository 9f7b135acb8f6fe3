_base_ = ['../_base_/points/pointmae.py', '../_base_/datasets/modelnet40.py']

# Point-MAE's recipe drops no points.
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='mmdicattn.SamplePoints', num_points=1024),
            dict(type='mmdicattn.NormalizePoints'),
            dict(type='mmdicattn.RandomScaleShift'),
            dict(type='PackInputs', input_key='points'),
        ]
    )
)
