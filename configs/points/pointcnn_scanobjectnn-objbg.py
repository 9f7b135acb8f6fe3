_base_ = ['./pointcnn_scanobjectnn-objonly.py']

train_dataloader = dict(dataset=dict(variant='OBJ_BG'))
val_dataloader = test_dataloader = train_dataloader
