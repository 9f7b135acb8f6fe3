_base_ = ['./pointnet2_scanobjectnn-objonly.py']

train_dataloader = dict(dataset=dict(variant='OBJ_BG'))
val_dataloader = test_dataloader = train_dataloader
