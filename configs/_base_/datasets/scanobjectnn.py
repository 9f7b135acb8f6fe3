_base_ = ['./modelnet40.py']

train_dataloader = dict(
    dataset=dict(
        type='mmdicattn.ScanObjectNN',
        data_root='data/ScanObjectNN',
        variant='OBJ_ONLY',
    )
)
val_dataloader = test_dataloader = train_dataloader
