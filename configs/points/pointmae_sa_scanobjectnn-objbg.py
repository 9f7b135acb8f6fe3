_base_ = ['./pointmae_sa_scanobjectnn-objonly.py']

train_dataloader = dict(dataset=dict(variant='OBJ_BG'))
val_dataloader = test_dataloader = train_dataloader
